"""Whatever the manual links to or names exists."""

import functools
import re
import subprocess

import pytest

from support import ROOT, program
from support.manual import PAGES, anchors, prose, read

FOLDERS = "base", "client", "cmake", "deploy", "examples", "proto", "scripts", "server", "tests"
PROGRAMS = "musterd", "muster-run", "storectl", "muster-bench"
OTHER_PROGRAMS_FLAGS = {
    "cmake": "--install --prefix",
    "docker": "--env-file",
    "etcd": "--auto-compaction-retention",
    "helm": "--set-string",
    "sbatch": "--gpus-per-node --no-kill --signal",
    "torchrun": "--event-log-handler --exit-barrier-timeout --logs-specs --monitor-interval "
    "--print-completion --start-method",
}

each_page = pytest.mark.parametrize("page", PAGES)


@functools.cache
def source(*folders):
    files = (path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file())
    return "\n".join(path.read_text(errors="replace") for path in files if path.suffix != ".pyc")


@functools.cache
def flags():
    helps = (subprocess.check_output([program(name), "--help"], text=True) for name in PROGRAMS)
    return set(re.findall(r"--[a-z][a-z-]*", " ".join((*helps, *OTHER_PROGRAMS_FLAGS.values()))))


def links(page):
    return re.findall(r"\]\(([^)]+)\)", prose(page))


@each_page
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if "://" not in link and not leads_somewhere(link)] == []


@each_page
def test_paths_exist(page):
    paths = re.findall(rf"`((?:{'|'.join(FOLDERS)})/[a-z0-9_./-]*)`", prose(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


@each_page
def test_flags_are_in_some_help(page):
    text = re.sub(r"`\./dev [^`]*`", "", prose(page))
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text)) - flags() == set()


@each_page
def test_functions_are_in_the_public_headers(page):
    named = set(re.findall(r"\b(muster_\w+\()\)", prose(page))) - {"muster_test("}
    assert [name for name in named if name not in source("client/include")] == []


@each_page
def test_variables_constants_and_metrics_are_in_the_source(page):
    known = source("client", "proto", "server", "cmake", "scripts") + read("CMakeLists.txt")
    named = set(re.findall(r"\b(?:MUSTER|muster)_\w+", read(page))) - {"muster_test"}
    # CMake puts these together from the names of the libraries.
    named = {name.removeprefix("MUSTER_WITH_") for name in named}
    assert [name for name in named if name not in known] == []


def test_the_members_of_python_classes_exist(worlds):
    rows = re.findall(r"^\| `(\w+)` \| (`\w+`.*) \|$", prose("docs/python.md"), re.M)
    assert rows
    (world,) = worlds(1)
    mesh = world.mesh("dp=1")
    instances = {"Keys": world.job_keys, "Group": mesh.group("dp"), "World": world, "Mesh": mesh}
    instances |= {"Layout": mesh.layout, "Comm": world.comm(backend="store")}
    instances |= {"Network": world.profile(backend="store")}
    for owner, members in rows:
        assert set(re.findall(r"\w+", members)) - set(dir(instances[owner])) == set()


def test_pages_that_the_source_names_exist():
    assert set(re.findall(r"\bdocs/[\w-]+\.md", source(*FOLDERS))) - set(PAGES) == set()
