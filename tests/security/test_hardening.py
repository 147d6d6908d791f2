"""The protections that SECURITY.md promises, read from what was built."""

import re

import pytest

from support import BUILD

PROGRAMS = ["bin/musterd", "bin/muster-run", "bin/storectl"]


@pytest.mark.parametrize("pattern", [*PROGRAMS, "lib/libmuster.so", "python/muster/_native*.so"])
def test_the_binary_is_hardened(processes, pattern):
    path, *_ = BUILD.glob(pattern)
    facts = processes.run("readelf", "--wide", "-hld", "--dyn-syms", path, env={"LC_ALL": "C"}).out
    assert re.search(r"Type:\s+DYN", facts)
    assert pattern not in PROGRAMS or re.search(r"FLAGS_1.* PIE", facts)
    assert "GNU_RELRO" in facts and "BIND_NOW" in facts
    assert re.findall(r"GNU_STACK(?:\s+0x\w+){5} (\w+)", facts) == ["RW"]
    assert not re.search(r"LOAD.* RWE|TEXTREL", facts)
    assert "__stack_chk_fail" in facts
    assert re.search(r"__\w*printf_chk", facts)  # _FORTIFY_SOURCE
    assert "__assert_fail" in facts or pattern not in PROGRAMS[:1]

    # Each unit's debugging record has the flags that it was compiled with.
    strings = processes.run("readelf", "--string-dump=.debug_str", path).out
    for flags in re.findall(r"GNU C11 .*", strings):
        assert "-fstack-protector-strong" in flags and "-fstack-clash-protection" in flags
