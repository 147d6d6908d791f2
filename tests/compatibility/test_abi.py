"""Programs that were linked with an earlier libmuster.so run with this one."""

import re
import subprocess
from xml.etree import ElementTree

import pytest

from compatibility import abi
from support import BUILD
from support.releases import each_release

LIBRARY = BUILD / "lib/libmuster.so"


@each_release
def test_the_library_keeps_the_abi_of(release, tmp_path):
    report = abi.breaks(release / "libmuster.abi", LIBRARY, tmp_path)
    assert not report, report


@each_release
def test_a_baseline_has_every_signature_and_nothing_private(release):
    baseline = ElementTree.parse(release / "libmuster.abi").getroot()
    symbols = {f"{s.get('name')}@@{s.get('version')}" for s in baseline.iter("elf-symbol")}
    assert baseline.get("soname") == "libmuster.so.1"
    assert "muster_join@@MUSTER_1.0" in symbols
    assert {function.get("elf-symbol-id") for function in baseline.iter("function-decl")} == symbols
    fields = {struct.get("name"): len(struct) for struct in baseline.iter("class-decl")}
    assert fields["muster_config"] > 0 == fields["muster_group"]
    assert [node for node in baseline.iter() if "/" in "".join(node.attrib.values())] == []


# The guard itself is tried on a library in miniature, with one change at a time.
MINIATURE = {
    "include/muster/api.h": """
        #include <stddef.h>
        typedef enum status { OK = 0, LATE = 1, LOST = 2 } status;
        typedef struct config { size_t size; int rank; int world; char flag; } config;
        typedef struct error { status status; int count; long reserved[2]; } error;
        typedef struct group group;
        typedef struct mesh mesh;
    """,
    "api.h": "struct group { int members; };",
    "api.c": """
        #include "include/muster/api.h"
        #include "api.h"
        status join(const config *config, group *in, error *error) { return OK; }
        int wait_for(int timeout) { return timeout; }
    """,
    "exports": "FIRST { global: *; };",
    "flags": "-g -shared -fPIC -Wl,-soname,libapi.so.1,--version-script,exports api.c",
}
GROWTH = "char flag; }", "char flag; void *more; }"
HARMLESS = {
    "a new function": [("int wait_for", "void leave(void) {} int wait_for")],
    "a new status": [("LOST = 2", "LOST = 2, FULL = 3")],
    "a config that grows": [GROWTH],
    "a field in reserved room": [("long reserved[2];", "long more, reserved[1];")],
    "a private struct that changes": [("int members;", "char *name; short members;")],
}
HARMFUL = {
    "a removed function": [("int wait_for", "static int wait_for")],
    "a wider parameter": [("int timeout", "long timeout")],
    "another parameter": [("int timeout", "int timeout, int flags")],
    "another kind of handle": [("group *in", "mesh *in")],
    "another result": [("int wait_for", "double wait_for")],
    "a renumbered status": [("LOST = 2", "LOST = 3")],
    "a removed status": [(", LOST = 2", "")],
    "swapped fields": [("int rank; int world;", "int world; int rank;")],
    "a field in the middle": [("int rank;", "void *more; int rank;")],
    "a field in a config's padding": [("char flag;", "char flag; int more;")],
    "a retyped field in a config that grows": [("int world;", "float world;"), GROWTH],
    "a struct without a size that grows": [("long reserved[2];", "long more, reserved[2];")],
    "another soname": [("so.1", "so.2")],
    "another symbol version": [("FIRST", "SECOND")],
}


def build_miniature(folder, edits=()):
    assert all(old in "".join(MINIATURE.values()) for old, _ in edits)
    (folder / "include/muster").mkdir(parents=True)
    for name, text in MINIATURE.items():
        edited = text
        for old, new in edits:
            edited = edited.replace(old, new)
        (folder / name).write_text(edited)
    subprocess.run(["cc", "@flags", "-o", "libapi.so"], cwd=folder, check=True)
    return folder / "libapi.so"


@pytest.fixture(scope="module")
def miniature_baseline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("miniature")
    abi.write(abi.describe(build_miniature(folder)), folder / "baseline")
    return folder / "baseline"


@pytest.mark.parametrize("change", HARMLESS)
def test_the_guard_passes(miniature_baseline, tmp_path, change):
    library = build_miniature(tmp_path, HARMLESS[change])
    assert abi.breaks(miniature_baseline, library, tmp_path) == ""


@pytest.mark.parametrize("change", HARMFUL)
def test_the_guard_fails(miniature_baseline, tmp_path, change):
    library = build_miniature(tmp_path, HARMFUL[change])
    # 4 is a change and 12 a removal. Other codes are abidiff's own errors.
    assert re.match("abidiff gave (4|12):", abi.breaks(miniature_baseline, library, tmp_path))
