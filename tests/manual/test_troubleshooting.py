"""The messages that docs/troubleshooting.md quotes exist."""

import re

from support import ROOT
from support.manual import read


def strings_in(path):
    """The string literals of a C file, joined as the compiler does."""
    literal = r'"((?:[^"\\\n]|\\.)*)"'
    return re.findall(literal, re.sub(r'"\s*\n\s*"', "", path.read_text()))


def test_every_quote_is_in_the_source():
    ours = read("docs/troubleshooting.md").partition("## Messages of other programs")[0]
    quotes = re.findall(r"^\| `([^`]+)` \|", ours, re.MULTILINE)
    sources = [
        path for part in ("client", "proto", "server") for path in (ROOT / part).rglob("*.c")
    ]
    strings = "\n".join(string for path in sources for string in strings_in(path))
    assert quotes
    assert [q for q in quotes if not all(part.strip() in strings for part in q.split("…"))] == []
