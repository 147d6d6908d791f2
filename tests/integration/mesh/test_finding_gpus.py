"""Finding NCCL, its runtime and a rank's GPU, and what "auto" does without them. On stand-ins."""

import os
import pwd
import re
import shutil
import sys

import pytest

from support import BUILD, ROOT, program
from support.installed import need_sandboxes

STANDIN = BUILD / "tests/lib/libstandin_nccl.so"
DRIVERS = BUILD / "tests/lib/gpu_driver"
LIBRARIES = [f"MUSTER_{name}_LIBRARY" for name in ("NCCL", "CUDA", "XCCL", "UCC")]
MASKS = [f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "NVIDIA", "HIP", "ROCR")]
PLAIN = dict.fromkeys([*LIBRARIES, *MASKS, "MUSTER_BACKEND", "ZE_AFFINITY_MASK"])
NO_LIBRARY = PLAIN | dict.fromkeys(LIBRARIES, "/nonexistent") | {"LD_LIBRARY_PATH": DRIVERS}
RUNTIMES = {
    11: "cuda_runtime/lib/libcudart.so.11.0",
    12: "cuda_runtime/lib/libcudart.so.12",
    13: "cu13/lib/libcudart.so.13",
}
OPEN = """
import sys, muster
try:
    print(muster.join(world_size=1).comm(backend="nccl").backend)
except muster.Error as error:
    print(error)
assert "torch" not in sys.modules
"""


def put(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def put_nccl(site, cuda=12):
    banner = f"NCCL version 2.28.9+cuda{cuda}.0\0".encode()
    return put(site / "nvidia/nccl/lib/libnccl.so.2", STANDIN.read_bytes() + banner)


def put_runtime(site, cuda=12):
    return put(site / "nvidia" / RUNTIMES[cuda], STANDIN.read_bytes())


def outputs(ranks):
    return [rank.finish().out for rank in ranks]


@pytest.fixture
def open_in_python(processes, store):
    """Opens NCCL without a GPU, and gives the error, which names the files."""

    def run(*sites, before="", **env):
        path = ":".join(map(str, (*sites, BUILD / "python")))
        job = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job", "STANDIN_GPUS": 0}
        env = PLAIN | job | {"PYTHONPATH": path} | env
        return processes.python(before + OPEN, env=env).finish().out

    return run


@pytest.mark.parametrize("cuda", RUNTIMES)
def test_python_takes_pips_nccl_and_the_runtime_of_its_version(open_in_python, tmp_path, cuda):
    nccl = put_nccl(tmp_path / "a $b", cuda)
    runtimes = {major: put_runtime(tmp_path / "other", major) for major in RUNTIMES}
    said = open_in_python(tmp_path / "a $b", tmp_path / "other")
    assert f"(loaded {nccl} and {runtimes[cuda]})" in said


def test_the_copy_beside_pytorch_goes_before_all_others(open_in_python, tmp_path):
    system = put(tmp_path / "system/libnccl.so.2", STANDIN.read_bytes()).parent
    put_nccl(tmp_path / "first")
    put(tmp_path / "second/torch/__init__.py")
    files = f"{put_nccl(tmp_path / 'second')} and {put_runtime(tmp_path / 'second')}"
    assert files in open_in_python(tmp_path / "first", tmp_path / "second", LD_LIBRARY_PATH=system)


def test_a_copy_that_is_loaded_goes_before_pips(open_in_python, tmp_path):
    loaded = put(tmp_path / "system/libnccl.so.2", STANDIN.read_bytes())
    put_nccl(tmp_path)
    put_runtime(tmp_path)
    before = "import ctypes; ctypes.CDLL('libnccl.so.2')"
    said = open_in_python(tmp_path, before=before, LD_LIBRARY_PATH=loaded.parent)
    assert f"(loaded {loaded} and" in said


def test_a_named_nccl_brings_the_runtime_beside_it(open_in_python, tmp_path):
    nccl, runtime = put_nccl(tmp_path), put_runtime(tmp_path)
    found = re.search(r"\(loaded (\S+) and (\S+)\)", open_in_python(MUSTER_NCCL_LIBRARY=nccl))
    assert nccl.samefile(found[1])
    assert runtime.samefile(found[2])


def test_a_broken_copy_is_named_and_not_passed_over(open_in_python, tmp_path):
    system = put(tmp_path / "system/libnccl.so.2", STANDIN.read_bytes()).parent
    broken = put(tmp_path / "nvidia/nccl/lib/libnccl.so.2")
    assert f"cannot load NCCL ({broken}: " in open_in_python(tmp_path, LD_LIBRARY_PATH=system)


def test_pips_programs_find_it_for_the_doctor_and_for_workers_in_c(processes, store, tmp_path):
    site = tmp_path / "site"
    shutil.copytree(BUILD / "python/muster", site / "muster", symlinks=True)
    (site / "muster/bin").symlink_to(BUILD / "bin")
    nccl = put_nccl(site)
    (site / "nvidia" / RUNTIMES[12]).parent.mkdir(parents=True)
    (site / "nvidia" / RUNTIMES[12]).symlink_to(nccl)  # The stand-ins share their state.
    env = PLAIN | {"PYTHONPATH": site, "STANDIN_FOLDER": tmp_path}

    def run(name, *words):
        script = shutil.copy(ROOT / "client/python/trampoline.py", tmp_path / name)
        return processes.run(sys.executable, script, *words, env=env).out

    assert f"nccl can run, from {nccl}" in run("storectl", "--addr", store.addr, "doctor", 8)
    said = run("muster-run", "--nproc-per-node=2", "--no-python", program("mesh_ranks"), "report")
    assert "nccl on device 1" in said


@pytest.fixture
def one_gpu_each(backends):
    """Every rank sees one GPU, and all of those have the same bus id."""
    return (
        backends.standin()
        | PLAIN
        | {"LD_LIBRARY_PATH": DRIVERS, "STANDIN_GPUS": 1}
        | dict.fromkeys(LIBRARIES[:2], STANDIN)
    )


def test_virtual_local_ranks_get_a_gpu_each(processes, one_gpu_each):
    flags = "--nproc-per-node=4", "--virtual-local-rank", "--no-python"
    job = processes.run(
        program("muster-run"), *flags, program("mesh_ranks"), "report", env=one_gpu_each
    )
    assert job.out.count("nccl on device 0") == job.out.count("MUSTER_OK") == 4


@pytest.mark.parametrize(
    "place", [{}, {"LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}], ids=["slices", "containers"]
)
@pytest.mark.parametrize("gpus", [(0, 1), (1, 1)])
def test_gpus_are_told_apart_by_uuid(start_ranks, one_gpu_each, place, gpus):
    odd = {rank: {"CUDA_VISIBLE_DEVICES": gpu} for rank, gpu in enumerate(gpus)}
    for said in outputs(start_ranks(2, "report", env=one_gpu_each | place, odd=odd)):
        if gpus == (0, 1):
            assert said.startswith("nccl on device 0\nMUSTER_OK")
        else:
            assert re.search("ranks 0-1 on .* same GPU, abababab-abab-abab-abab-ababababab01", said)


@pytest.mark.parametrize(
    ("step", "env", "result"),
    [
        (2, {}, "nccl on device"),
        (2, {"MUSTER_NCCL_LIBRARY": "/nonexistent"}, "sees 2 NVIDIA GPUs, but cannot load NCCL"),
        (0, {}, "use the same GPU"),
    ],
    ids=["their own", "no library", "the same"],
)
def test_auto_stays_on_the_gpus_of_ranks_that_see_two_each(
    start_ranks, one_gpu_each, step, env, result
):
    odd = {n: {"CUDA_VISIBLE_DEVICES": f"{step * n},{step * n + 1}"} for n in range(4)}
    env = one_gpu_each | {"STANDIN_GPUS": 2} | env
    assert all(result in said for said in outputs(start_ranks(4, "report", env=env, odd=odd)))


@pytest.mark.parametrize(("second", "result"), [(1, "xccl on device 0"), (0, "use the same GPU")])
def test_so_are_intels(start_ranks, backends, second, result):
    env = backends.standin() | {"MUSTER_BACKEND": "xccl", "LD_LIBRARY_PATH": DRIVERS}
    env |= {"STANDIN_XPUS": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
    ranks = start_ranks(2, "report", env=env, odd={1: {"STANDIN_FIRST_XPU": second}})
    assert all(result in said for said in outputs(ranks))


@pytest.mark.parametrize(
    ("text", "variable", "refused"),
    [
        ("NCCL_DEBUG=WARN\nNCCL_COMM_ID=127.0.0.1:1", None, True),
        ("NCCL_COMM_ID=127.0.0.1:1\n", "", False),
        ("NCCL_COMM_ID=\nNCCL_COMM_ID=127.0.0.1:1\n", None, False),
        ("#NCCL_COMM_ID=a:1\n NCCL_COMM_ID=a:1\nNCCL_COMM_IDS=a:1\nNCCL_COMM_ID\n", None, False),
    ],
)
def test_nccl_conf_is_read_as_nccl_reads_it(
    start_ranks, backends, tmp_path, text, variable, refused
):
    env = {"NCCL_CONF_FILE": put(tmp_path / "conf", text.encode()), "NCCL_COMM_ID": variable}
    for said in outputs(start_ranks(2, "report", env=backends.standin() | env)):
        assert ("NCCL_COMM_ID would give" if refused else "MUSTER_OK") in said


@pytest.mark.parametrize("file", ["etc/nccl.conf", "home/.nccl.conf"])
def test_the_usual_places_of_nccl_conf_are_read(processes, store, backends, tmp_path, file):
    need_sandboxes()
    put(
        tmp_path / "etc/passwd",
        f"{pwd.getpwuid(os.getuid())[0]}:x:0:0::{tmp_path}/home:\n".encode(),
    )
    put(tmp_path / file, b"NCCL_COMM_ID=127.0.0.1:1\n")
    sandbox = "bwrap", "--dev-bind", "/", "/", "--bind", tmp_path / "etc", "/etc"
    doctor = program("storectl"), "--addr", store.addr, "doctor", 8
    said = processes.run(*sandbox, *doctor, env=NO_LIBRARY | backends.standin(), code=1).out
    assert "NCCL_COMM_ID would give" in said


@pytest.mark.parametrize("setting", ["NCCL_MULTI_RANK_GPU_ENABLE=1", "NCCL_HOSTID=host{}"])
def test_nccl_conf_may_let_ranks_share_a_gpu(start_ranks, one_gpu_each, tmp_path, setting):
    odd = {
        n: {"NCCL_CONF_FILE": put(tmp_path / f"{n}.conf", setting.format(n).encode())}
        for n in (0, 1)
    }
    env = one_gpu_each | {"CUDA_VISIBLE_DEVICES": 0}
    for said in outputs(start_ranks(2, "report", env=env, odd=odd)):
        assert said.startswith("nccl on device 0\nMUSTER_OK")


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"STANDIN_GPUS": 2}, "sees 2 NVIDIA GPUs, but cannot load NCCL"),
        ({"STANDIN_GPUS": 1, "CUDA_VISIBLE_DEVICES": 3}, "1 NVIDIA GPU, but cannot load NCCL"),
        ({"STANDIN_GPUS": 1, "NVIDIA_VISIBLE_DEVICES": 3}, "1 NVIDIA GPU, but cannot load NCCL"),
        ({"STANDIN_GPUS": 2, "MUSTER_NCCL_LIBRARY": STANDIN}, "cannot load the CUDA runtime"),
        ({"STANDIN_CUDA_ERROR": 803}, "cuInit() of libcuda.so.1 gave error 803"),
        ({"STANDIN_XPUS": 2}, "sees 2 Intel GPUs, but cannot load oneCCL"),
        (
            {"STANDIN_XPUS": 2, "MUSTER_XCCL_LIBRARY": STANDIN, "CCL_PLUGIN": "ONECCL_LEGACY_CPU"},
            "their library is set to use the CPU",
        ),
    ],
)
def test_auto_does_not_leave_gpus_for_the_cpu(start_ranks, env, cause):
    reports = outputs(start_ranks(2, "report", env=NO_LIBRARY | env))
    assert any(said.startswith("MUSTER_UNSUPPORTED") for said in reports)
    assert all(cause in said and "set MUSTER_BACKEND" in said for said in reports)


def test_auto_knows_amds_gpus_by_the_versioned_name_of_their_runtime(start_ranks, tmp_path):
    shutil.copy(DRIVERS / "libcuda.so.1", tmp_path / "libamdhip64.so.7")
    env = NO_LIBRARY | {"LD_LIBRARY_PATH": f"{tmp_path}:{DRIVERS}", "STANDIN_CUDA_ERROR": 100}
    for said in outputs(start_ranks(2, "report", env=env | {"STANDIN_GPUS": 2})):
        assert "sees 2 AMD GPUs, but Muster has no backend for RCCL" in said


@pytest.mark.parametrize(
    "env",
    [
        {"STANDIN_CUDA_ERROR": 100},
        {"STANDIN_GPUS": 1, "NVIDIA_VISIBLE_DEVICES": "all"},
        {"STANDIN_CUDA_ERROR": 803, "CUDA_VISIBLE_DEVICES": ""},
        {"STANDIN_XPUS": 0, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1},
        {"STANDIN_GPUS": 2, "MUSTER_BACKEND": "store"},
    ],
    ids=["no device", "too few", "hidden", "integrated graphics", "asked for"],
)
def test_the_cpu_serves_where_no_gpu_is_due(start_ranks, env):
    for said in outputs(start_ranks(2, "report", env=NO_LIBRARY | env)):
        assert said.startswith("store on device -1\nMUSTER_OK")
