"""The manual's pages, taken apart."""

import re
import textwrap
from dataclasses import dataclass

from support.paths import ROOT

PAGES = sorted(
    str(path.relative_to(ROOT)) for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
)
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    text: str


def read(page):
    return (ROOT / page).read_text()


def prose(page):
    """The page without its fenced blocks."""
    return FENCED.sub("", read(page))


def blocks(page):
    found = FENCED.findall(read(page))
    return [Block(page, language, textwrap.dedent(text)) for language, text in found]


def block(page, words):
    """The one block of the page that has these words."""
    found = [each for each in blocks(page) if words in each.text]
    assert len(found) == 1, f"{page} has {len(found)} blocks with {words!r}"
    return found[0]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
