"""The build refuses an include or a link that goes against the layers of docs/architecture.md."""

import contextlib
import os
import shutil

import pytest

from support import ROOT


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """A copy of the sources, which each test spoils in one place and mends again."""
    tree = tmp_path_factory.mktemp("tree")
    for folder in "base", "proto", "server", "client", "cmake":
        shutil.copytree(ROOT / folder, tree / folder)
    shutil.copy(ROOT / "CMakeLists.txt", tree)
    return tree


@contextlib.contextmanager
def appended(path, line):
    before = path.read_text()
    path.write_text(f"{before}{line}\n")
    try:
        yield
    finally:
        path.write_text(before)


def configure(processes, tree, code=0):
    options = [f"-DMUSTER_{part}=OFF" for part in ("TESTS", "PYTHON", "INSTALL")]
    return processes.run("cmake", "-GNinja", "-S", tree, "-B", tree / "build", *options, code=code)


def check_includes(processes, tree, code):
    return processes.run("cmake", "-P", tree / "cmake/layers/includes.cmake", code=code)


WRONG_INCLUDES = [
    ("server/core/job.c", "<sys/socket.h>", "core may not use system"),
    ("server/core/job.h", "<stdio.h>", "core may not use system"),
    ("server/core/keys/keys.c", "<time.h>", "core may not use system"),
    ("server/core/call.c", "<event2/event.h>", "core may not use libevent"),
    ("server/core/timer.c", '"base/clock.h"', "core may not use base_system"),
    ("server/core/core.c", '"proto/stream.h"', "core may not use proto"),
    ("server/core/core.h", '"server/net/server.h"', "core_api may not use net"),
    # Through these, the core would get the header at second hand.
    ("base/list.h", "<unistd.h>", "base may not use system"),
    ("proto/message.h", '"address.h"', "messages may not use proto"),
    ("server/net/native.c", '"server/core/job.h"', "net may not use core"),
    ("server/main.c", '"client/link/link.h"', "musterd may not use link"),
    ("server/options.c", "<muster/muster.h>", "musterd may not use api"),
    ("client/run/main.c", '"../../server/core/core.h"', "run may not use core_api"),
    ("client/sdk/keys.c", "<server/core/records/records.pb-c.h>", "sdk may not use core"),
    ("client/sdk/world.c", "<sqlite3.h>", "sdk may not use sqlite"),
    ("client/link/link.c", '"proto/json.h"', "link may not use json"),
    ("client/backends/nccl.c", '"proto/muster.pb-c.h"', "backends may not use messages"),
    ("client/backends/ucc.c", '"link/link.h"', "backends may not use link"),
    ("proto/stream.c", '"tests/unit/rig.h"', "proto may not use none"),
]


def test_each_wrong_include_is_named(processes, tree):
    with contextlib.ExitStack() as spoilt:
        for file, header, _ in WRONG_INCLUDES:
            spoilt.enter_context(appended(tree / file, f"#  include {header} /* Handy. */"))
        said = check_includes(processes, tree, code=1).err
    assert sorted(line.strip() for line in said.splitlines() if ": includes " in line) == sorted(
        f"{file}: includes {header}, but {rule}" for file, header, rule in WRONG_INCLUDES
    )


def test_a_new_folder_must_be_given_its_layer(processes, tree):
    (tree / "client/extra").mkdir()
    (tree / "client/extra/extra.c").touch()
    try:
        assert "client/extra/extra.c: no layer holds it" in check_includes(processes, tree, 1).err
    finally:
        shutil.rmtree(tree / "client/extra")


def test_a_wrong_include_stops_a_build_that_had_passed(processes, tree):
    configure(processes, tree)
    build = "cmake", "--build", tree / "build", "--target"
    processes.run(*build, "muster_layers")
    later = (tree / "build/layers.checked").stat().st_mtime + 1  # File times are coarse.
    with appended(tree / "server/core/job.c", "#include <time.h>"):
        os.utime(tree / "server/core/job.c", (later, later))
        said = processes.run(*build, "musterd", code=1).out
    assert "server/core/job.c: includes <time.h>, but core may not use system" in said
    assert "Building C object" not in said


@pytest.mark.parametrize(
    ("folder", "line", "words"),
    [
        (
            "server/core",
            "target_link_libraries(muster_core PRIVATE muster_proto)",
            "muster_core links PkgConfig::muster_sdk_needs, but the core links only",
        ),
        (
            "server/journal",
            "target_link_libraries(muster_journal PRIVATE muster_link)",
            "but the server never uses the client",
        ),
        (
            "client/storectl",
            "target_sources(storectl PRIVATE ../../server/capacity.c)",
            "storectl links server/capacity.c, but the client never uses the server",
        ),
        (
            "client",
            "target_link_libraries(muster_sdk PRIVATE PkgConfig::sqlite)",
            "muster links PkgConfig::sqlite, but libmuster links only",
        ),
    ],
    ids=["core", "server", "client", "libmuster"],
)
def test_a_wrong_link_stops_cmake(processes, tree, folder, line, words):
    with appended(tree / folder / "CMakeLists.txt", line):
        assert words in configure(processes, tree, code=1).err
