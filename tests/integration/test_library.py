"""libmuster as a program that links it sees it."""

import re

import pytest

import muster
from support import BUILD, ROOT

INCLUDE = ROOT / "client/include"
HEADERS = sorted(INCLUDE.glob("muster/*.h"))
STRICT = "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", f"-I{INCLUDE}"
LANGUAGES = {"C11": ("cc", "-std=c11", "-xc"), "C++11": ("c++", "-std=c++11", "-xc++")}

PROGRAM = """
#include <muster/muster.h>

/* The library has functions of these names too, which must neither clash nor be replaced. */
int link_new(void) { return 1; }
int ranks_add(void) { return 2; }

int main(int argc, char **argv)
{
    muster_config config = MUSTER_CONFIG_INIT;
    muster_layout_config layout = MUSTER_LAYOUT_CONFIG_INIT;
    muster_comm_config comm = MUSTER_COMM_CONFIG_INIT;
    muster_mesh_config mesh_config = MUSTER_MESH_CONFIG_INIT;
    muster_group *world;
    muster_mesh *mesh;
    muster_error error;
    config.addr = argv[argc - 1];
    config.job = "job";
    config.world_size = 1;
    comm.backend = "store";
    mesh_config.layout = &layout;
    mesh_config.comm = &comm;
    if (muster_join(&config, &world, &error) != MUSTER_OK ||
        muster_mesh_open(world, "dp=*", &mesh_config, &mesh, &error) != MUSTER_OK) {
        return puts(error.message);
    }
    muster_print_on_master(world, stdout, "%s\\n", muster_layout_shape(muster_mesh_layout(mesh)));
    muster_leave(world);
    return 0;
}
"""


def declared():
    text = "".join(header.read_text() for header in HEADERS)
    return set(re.findall(r"^MUSTER_API [^(;]*?(\w+)\(", text, re.MULTILINE))


def symbols(processes, *arguments):
    listing = processes.run("nm", "--defined-only", "--extern-only", *arguments).out
    return set(re.findall(r"^\w+ [B-Za-z] ([^@\n]+)", listing, re.MULTILINE))  # A: a version.


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_header_compiles_alone(processes, language):
    assert len(HEADERS) > 1
    processes.run(*LANGUAGES[language], *STRICT, "-fsyntax-only", *HEADERS)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("library", ["libmuster.so", "libmuster.a"])
def test_a_program_links_and_joins(processes, store, tmp_path, language, library):
    source, binary = tmp_path / "program", tmp_path / "a.out"
    source.write_text(PROGRAM)
    libraries = ["-xnone", BUILD / "lib" / library, f"-Wl,-rpath,{BUILD / 'lib'}"]
    if library.endswith(".a"):
        libraries += processes.run(
            "pkg-config", "--libs", "libevent_core", "libprotobuf-c", "openssl"
        ).out.split()
    processes.run(*LANGUAGES[language], *STRICT, source, *libraries, "-o", binary)
    assert processes.run(binary, store.addr).out == "dp=1\n"


def test_the_libraries_export_exactly_what_the_headers_declare(processes):
    assert "muster_join" in declared()
    assert all(name.startswith("muster_") for name in declared())
    assert symbols(processes, "--dynamic", BUILD / "lib/libmuster.so") == declared()
    assert symbols(processes, BUILD / "lib/libmuster.a") == declared()


def test_the_python_extension_exports_only_its_entry(processes):
    assert symbols(processes, "--dynamic", muster._native.__file__) == {"PyInit__native"}


def test_the_shared_library_needs_no_collective_library(processes):
    dynamic = processes.run("readelf", "--dynamic", BUILD / "lib/libmuster.so").out
    needed = set(re.findall(r"\(NEEDED\).*\[lib([a-z_]+(?:-c)?)", dynamic))
    assert (
        {"event_core", "protobuf-c"}
        <= needed
        <= {"event_core", "protobuf-c", "ssl", "crypto", "c", "m", "dl", "pthread"}
    )
