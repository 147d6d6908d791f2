"""Each way of installing Muster, as far as CI has time for. The long_*.py go further."""

import os
import re
import shutil

import pytest

import muster
from support import BUILD, ROOT

PROGRAMS = "musterd", "muster-run", "storectl"


@pytest.fixture
def prefix(processes, tmp_path):
    """What cmake --install made, moved somewhere else."""
    processes.run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    return (tmp_path / "first").rename(tmp_path / "moved")


def needed(trainers, binary):
    return re.findall(r"\(NEEDED\).*\[(.*)\]", trainers.call("readelf", "-d", binary).out)


def test_trainers_build_against_the_cmake_package(trainers, prefix):
    trainers.configure(f"-DCMAKE_PREFIX_PATH={prefix}")
    built = trainers.build()
    assert ["libmuster.so.1" in needed(trainers, each) for each in built] == [True, False] * 2
    for trainer in built:
        trainers.run(prefix / "bin/muster-run", trainer)


def test_only_the_static_library_needs_other_packages(trainers, prefix):
    trainers.configure(f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON")
    assert [each.name for each in trainers.build()] == ["c_muster", "cpp_muster"]

    lists = trainers.folder / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("OPTIONAL_COMPONENTS", "COMPONENTS"))
    assert "needs pkg-config to find" in trainers.configure(code=1).err


@pytest.mark.parametrize("static", [False, True])
def test_a_trainer_builds_with_pkg_config(trainers, prefix, static):
    (folder,) = prefix.glob("lib*/pkgconfig")
    query = "pkg-config", "--cflags", "--libs", *["--static"] * static, "muster >= 1"
    flags = trainers.call(*query, env={"PKG_CONFIG_PATH": folder}).out.split()
    trainers.call("cc", "demo.c", *["-static"] * static, *flags, f"-Wl,-rpath,{folder.parent}")
    assert (needed(trainers, "a.out") == []) == static
    trainers.run(prefix / "bin/muster-run", "./a.out")


def test_the_unit_starts_the_musterd_that_was_installed_with_it(prefix):
    unit = (prefix / "lib/systemd/system/musterd.service").read_text()
    assert f"\nExecStart={prefix.parent}/first/bin/musterd\n" in unit


def test_the_debian_package_has_every_part_and_runs_a_job(trainers):
    folder = trainers.folder
    trainers.call(
        "cpack", "--config", BUILD / "CPackConfig.cmake", "-D", "CPACK_DEBIAN_COMPRESSION_TYPE=gzip"
    )
    (deb,) = folder.glob(f"muster_{muster.__version__}_*.deb")
    depends = trainers.call("dpkg-deb", "--field", deb, "Depends").out
    for library in "c6", "curl4", "event-core", "hwloc", "protobuf-c", "sqlite3", "ssl", "systemd":
        assert f"lib{library}" in depends

    trainers.call("dpkg-deb", "--extract", deb, "root")
    usr = folder / "root/usr"
    assert (folder / "root/etc/default/musterd").is_file()
    assert "=/usr/bin/musterd\n" in (usr / "lib/systemd/system/musterd.service").read_text()
    for name in PROGRAMS:
        assert list(usr.glob(f"share/man/man?/{name}.?.gz"))
        assert (usr / "share/bash-completion/completions" / name).is_file()
        assert (usr / "share/zsh/vendor-completions" / f"_{name}").is_file()
    trainers.configure(f"-DCMAKE_PREFIX_PATH={usr}")
    trainers.run(usr / "bin/muster-run", trainers.build()[0])


def test_dev_says_so_before_sudo_and_only_then_uses_it(processes, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("becoming another user takes root")
    (tmp_path / "sudo").write_text('#!/bin/sh\necho "stand-in sudo $*" >&2\n')
    (tmp_path / "sudo").chmod(0o755)
    shutil.copy(ROOT / "scripts/setup.sh", tmp_path)
    tmp_path.chmod(0o755)

    def as_nobody(call):
        nobody = "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"
        script = f"PATH=.:$PATH; source ./setup.sh; {call}"
        return processes.run(*nobody, "bash", "-c", script, cwd=tmp_path).err.splitlines()

    assert as_nobody("need_compiler") == []
    notice, *commands = as_nobody("need no-such-command:some-package")
    assert notice == "dev: using sudo to install with apt: some-package"
    assert re.fullmatch("stand-in sudo .* install .* some-package", commands[-1])
