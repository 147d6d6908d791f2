"""The wheels, on the oldest Python and glibc that they serve. `./dev campaign wheels` runs this.

Whatever is built for aarch64 runs under qemu-user.
"""

import re
import signal
import sys
import venv
import zipfile

import pytest

from support import ROOT, wait_until
from support.installed import wheel_for
from support.oldest import OldestSystem, emulating_arm
from support.trainers import BUILD_PATIENCE, RIGHT

ARCHES = "x86_64", "aarch64"
PROGRAMS = "musterd", "muster-run", "storectl"
GLIBC = {f"lib{name}" for name in ("c", "dl", "m", "pthread")}
ARM_BUILD = ROOT / "build/wheel-aarch64"

TELL_VERSIONS = (
    "import os, sys; print(os.confstr('CS_GNU_LIBC_VERSION'), os.uname().machine, sys.version)"
)


@pytest.mark.parametrize("arch", ARCHES)
def test_the_wheel_is_small_and_has_its_licences(arch):
    wheel = wheel_for(arch)
    assert wheel.name.endswith(f"-cp310-abi3-manylinux_2_28_{arch}.whl")
    assert wheel.stat().st_size < 8 << 20
    names = zipfile.ZipFile(wheel).namelist()
    bundled = {match[1] for name in names if (match := re.search(r"\.libs/lib([a-z]+)", name))}
    assert bundled == {"crypto", "event", "hwloc", "jansson", "protobuf", "sqlite", "ssl"}
    licences = {name.rpartition("/licenses/")[2] for name in names}
    assert licences >= {"hwloc", "jansson", "libevent", "openssl", "protobuf-c"}


@pytest.mark.parametrize("arch", ARCHES)
def test_the_wheel_loads_nothing_from_a_folder_of_its_maker(processes, tmp_path, arch):
    zipfile.ZipFile(wheel_for(arch)).extractall(tmp_path)
    binaries = *tmp_path.glob("muster/bin/*"), *tmp_path.rglob("*.so.*"), *tmp_path.glob("*/*.so")
    paths = re.findall(r"path: \[(.*)\]", processes.run("readelf", "--dynamic", *binaries).out)
    assert {folder.split("/")[0] for path in paths for folder in path.split(":")} == {"$ORIGIN"}
    (libcrypto,) = tmp_path.glob("*.libs/libcrypto*")
    folders = re.findall(rb'(?:OPENSSL|ENGINES|MODULES)DIR: "(/\w+)', libcrypto.read_bytes())
    assert folders == [b"/usr"] * 3


@pytest.mark.parametrize("arch", ARCHES)
def test_the_wheel_installs_and_runs_the_main_job_on_the_oldest_system(processes, tmp_path, arch):
    system = OldestSystem(processes, arch, tmp_path)
    assert system.run("python", "-c", TELL_VERSIONS).out.startswith(f"glibc 2.28 {arch} 3.10.")
    job = system.run("muster-run", "--nproc-per-node=8", ROOT / "examples/estimate_pi.py")
    assert re.search(RIGHT, job.out)


def test_pytorch_trains_and_restarts_warm_on_the_oldest_system(processes, tmp_path):
    system = OldestSystem(processes, "x86_64", tmp_path)
    flags = "--nproc-per-node=2", "--max-restarts=1", "--warm", "--rdzv-id=job"
    store = "unix:" + str(tmp_path / "store")
    system.start("musterd", f"--listen={store}").wait_for_output("listening on")
    system.env["MUSTER_ADDR"] = store
    job = system.start("muster-run", *flags, ROOT / "tests/frameworks/jobs/restarted.py", "ddp")
    job.wait_for_output(r"(?s)^trained$.*^trained$", BUILD_PATIENCE)
    wait_until(
        lambda: "warm" in system.run("storectl", "members", "--job=job").out, "standbys", 300
    )
    (tmp_path / "fail").touch()
    job.finish(0, BUILD_PATIENCE)
    # A cold worker imports about a thousand modules.
    imports = re.findall(r"^result imports \d: (\d+)$", job.out, re.MULTILINE)
    assert [int(count) < 50 for count in imports] == [True, True]


def test_the_arm_build_passes_the_unit_tests(processes):
    ctest = "ctest", "--test-dir", ARM_BUILD, "--label-regex", "unit", "--no-tests=error"
    processes.run(*ctest, "--output-on-failure", "-j2", timeout=BUILD_PATIENCE)


def test_the_arm_build_runs_the_demo(processes):
    command = *emulating_arm(), ROOT / "scripts/demo", ARM_BUILD
    demo = processes.run(*command, env={"MUSTER_BACKEND": "store"}, timeout=BUILD_PATIENCE)
    assert re.search(RIGHT, demo.out)


def test_the_wheel_needs_nothing_but_python_and_libc(trainers):
    folder, home, wheel = trainers.folder, trainers.folder / "venv", wheel_for("x86_64")
    venv.create(home)
    pip = sys.executable, "-m", "pip", "--python", home / "bin/python"
    trainers.call(*pip, "install", "--no-index", wheel)
    (package,) = home.glob("lib/python*/site-packages/muster")
    assert (package / "py.typed").is_file()
    assert (package / "_native.pyi").is_file()
    binaries = *package.glob("bin/*"), *package.glob("*.so"), package / "lib/libmuster.so.1"
    loaded = re.findall(r"(\S+) => (\S+)", trainers.call("ldd", *binaries).out)
    assert {name.split(".")[0] for name, path in loaded if not path.startswith(str(home))} <= GLIBC

    for name in PROGRAMS:
        assert wheel.name.split("-")[1] in trainers.call(home / "bin" / name, "--version").out
    refusal = trainers.call(home / "bin/musterd", "--etcd=http://127.0.0.1:1", code=None)
    assert refusal.returncode != 0
    assert "libcurl" in refusal.err
    # Python ignores these two, and the script in bin must not hand that down.
    ignored = trainers.call(home / "bin/muster-run", "grep", "SigIgn", "/proc/self/status").out
    assert not int(ignored.split()[1], 16) & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)

    # As pipx does it: only a link to the launcher is in reach.
    (folder / "link").symlink_to(home / "bin/muster-run")
    trainers.run(folder / "link", "estimate_pi.py")
    trainers.configure(f"-DCMAKE_PREFIX_PATH={package}")
    for trainer in trainers.build():
        trainers.run(home / "bin/muster-run", trainer)
