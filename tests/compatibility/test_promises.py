"""No name that the user docs of an earlier release showed has gone, or changed its meaning."""

import pytest

from compatibility import promises
from support.releases import each_release


@each_release
def test_every_promise_is_kept_of(release, processes, start_store, tmp_path):
    before = set((release / "promises.txt").read_text().splitlines())
    assert {line.partition(":")[0] for line in before} == {"c", "wire", "python", "flag", "output"}
    assert promises.broken(before, promises.gather(processes, start_store, tmp_path)) == []


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda key, timeout=None, more=0: 0, True),
        (lambda key=b"", timeout=None: 0, True),
        (lambda key: 0, False),
        (lambda name, timeout=None: 0, False),
        (lambda key, more=0, timeout=None: 0, False),
        (lambda key, *, timeout=None: 0, False),
        (lambda key, timeout=1: 0, False),
        (lambda key, timeout=None, *, more: 0, False),
    ],
)
def test_the_guard_tells_additions_to_a_signature_from_changes(function, is_compatible):
    before = set(promises.of_a_function("get", lambda key, timeout=None: 0))
    now = {*promises.of_a_function("get", function), *promises.of_a_function("new", lambda key: 0)}
    assert (promises.broken(before, now) == []) == is_compatible


@pytest.mark.parametrize(
    ("line", "is_promised"),
    [
        ("flag: musterd --data-dir VALUE", True),
        ("flag: musterd --handover-fd VALUE", False),
        ("python: muster.Keys.get(key) is argument 1", True),
        ("python: muster.Keys.get(key) is a keyword", False),
        ("python: muster.Keys.get(timeout) is a keyword", True),
        ("python: muster.Keys.__eq__", False),
        ("output: muster_jobs{state}", True),
        ("output: muster_other gauge", False),
        ("c: muster_join", True),
    ],
)
def test_only_what_the_user_docs_show_is_recorded(line, is_promised):
    pages = {
        "guide.md": "Give `--data-dir` a key. `muster_jobs`\n```python\nw.get(k, timeout=1)\n```",
        "architecture.md": "`--handover-fd`",
    }
    assert promises.is_shown(line, promises.code_words(pages)) == is_promised
