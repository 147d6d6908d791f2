import ctypes
import re
import sys
import venv

import muster
from support import ROOT


def test_pip_installs_the_package_the_library_and_the_programs(processes, tmp_path):
    home = tmp_path / "venv"
    venv.create(home)
    python = home / "bin/python"
    alone = {"PYTHONPATH": None}

    # Building without isolation keeps the test off the network, and -O0 keeps it short.
    pip = sys.executable, "-m", "pip"
    build = "wheel", "--no-build-isolation", "--no-index", "--no-deps", "-Ccmake.build-type=None"
    processes.run(*pip, *build, "--wheel-dir", tmp_path, ROOT, env=alone, timeout=600)
    (wheel,) = tmp_path.glob("muster_rendezvous-*-cp311-abi3-*.whl")
    processes.run(*pip, "--python", python, "install", "--no-index", wheel, env=alone)

    for name in "musterd", "storectl", "muster-run":
        assert muster.__version__ in processes.run(home / "bin" / name, "--version").out
    assert (home / "include/muster/muster.h").is_file()
    assert ctypes.CDLL(home / "lib/libmuster.so").muster_version
    (package,) = home.glob("lib/python*/site-packages/muster")
    assert (package / "py.typed").is_file()
    assert (package / "_native.pyi").is_file()

    launch = home / "bin/muster-run", "--nproc-per-node=2", ROOT / "examples/estimate_pi.py"
    job = processes.run(*launch, env={**alone, "PATH": home / "bin"})
    assert "pi is about 3.1415" in job.out


def test_the_stub_lists_exactly_the_extensions_functions():
    stub = (ROOT / "client/python/muster/_native.pyi").read_text()
    functions = {name for name in dir(muster._native) if not name.startswith("_")}
    assert set(re.findall(r"^def (\w+)", stub, re.MULTILINE)) == functions
