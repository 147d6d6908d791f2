"""Our wheel and NVIDIA's, alone in an environment. `./dev campaign nccl` runs this."""

import platform
import re
import sys
import venv

import pytest

from support import BUILD, ROOT, program
from support.installed import installed, wheel_for

OPEN = """
import importlib.util, muster
assert importlib.util.find_spec("torch") is None
try:
    muster.join().comm(backend="nccl")
except muster.Error as error:
    print(error)
"""
# Without a device, it makes no difference whether the machine has one.
ALONE = {"CUDA_VISIBLE_DEVICES": "", "MUSTER_BACKEND": "nccl"} | dict.fromkeys(
    ("PYTHONPATH", "PYTHON_EXEC", "LD_LIBRARY_PATH", "MUSTER_NCCL_LIBRARY", "MUSTER_CUDA_LIBRARY")
)


@pytest.mark.parametrize(("wheels", "cuda"), [("oldest-nccl", "11.0"), ("newest-nccl", "13")])
def test_pips_nccl_is_found_and_agrees_with_our_declarations(
    processes, store, tmp_path, wheels, cuda
):
    home = tmp_path / "venv"
    venv.create(home)
    ours = wheel_for(platform.machine())
    pip = sys.executable, "-m", "pip", "--python", home / "bin/python", "install"
    theirs = installed(wheels).glob("*.whl")
    processes.run(*pip, "--no-index", "--no-deps", ours, *theirs, env=ALONE, timeout=600)
    (nvidia,) = home.glob("lib/python*/site-packages/nvidia")

    folders = ROOT, ROOT / "client", ROOT / "client/include", BUILD / "generated"
    flags = [f"-I{folder}" for folder in folders]
    flags += [f"-isystem{folder}" for folder in nvidia.glob("*/include")]
    source = ROOT / "tests/integration/mesh/abi_nccl.c"
    headers = processes.run(
        "cc", "-D_GNU_SOURCE", "-Wall", "-Werror", "-fsyntax-only", "-H", *flags, source
    )
    assert f"{nvidia}/nccl/include/nccl.h" in headers.err

    def run(name, *words, code=0, **env):
        return processes.run(home / "bin" / name, *words, env=ALONE | env, code=code).out

    job = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job", "RANK": 0, "WORLD_SIZE": 1}
    for said in (
        run("storectl", "--addr", store.addr, "doctor", 8, code=1),
        run("python", "-c", OPEN, **job),
        run("muster-run", "--nproc-per-node=2", "--no-python", program("mesh_ranks"), "report"),
    ):
        found = re.search(r"CUDA finds none .*\(loaded (\S+) and (\S+)\)", said)
        assert found, said
        assert found[1] == f"{nvidia}/nccl/lib/libnccl.so.2"
        assert re.fullmatch(rf"{re.escape(str(nvidia))}/.*/libcudart\.so\.{cuda}", found[2])
