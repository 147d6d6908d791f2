"""Counting CPUs and GPUs, with stand-ins for the drivers and for /sys/fs/cgroup."""

import os
import shutil
import signal
import sys

import pytest

from support import BUILD
from support.launchers import lines, said

DRIVERS = BUILD / "tests/lib/gpu_driver"
TWO_GPUS = {"LD_LIBRARY_PATH": DRIVERS, "STANDIN_GPUS": 2, "CUDA_VISIBLE_DEVICES": None}


def workers(launchers, word, **options):
    return len(lines(launchers.run(f"--nproc-per-node={word}", "echo", "x", **options)))


def legacy(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": 1000}


@pytest.mark.parametrize("word", ["cpu", "auto"])
@pytest.mark.parametrize(
    ("groups", "files", "most"),
    [
        pytest.param("0::/", {"cpu.max": "500 1000"}, 1, id="container"),
        pytest.param("0::/", {"cpu.max": "1001 1000"}, 2, id="rounded up"),
        pytest.param("0::/", {"cpu.max": "max 1000"}, 1024, id="none"),
        pytest.param("0::/a/b", {"a/b/cpu.max": "8 1", "a/cpu.max": "1 1"}, 1, id="parent"),
        pytest.param("3:cpu,cpuacct:/a/b", legacy("a/b", -1) | legacy("a", 1000), 1, id="v1"),
        pytest.param("4:cpuset:/a\n3:cpu:/b", legacy("a", 1000), 1024, id="v1, another's"),
    ],
)
def test_the_cpu_quota_limits_the_workers(launchers, tmp_path, word, groups, files, most):
    for name, text in ({"groups": groups} | files).items():
        path = tmp_path / "cgroup" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    mounts = "mount --bind cgroup /sys/fs/cgroup && mount --bind cgroup/groups /proc/$$/cgroup"
    via = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh"]
    count = workers(launchers, word, via=via, env=TWO_GPUS | {"STANDIN_GPUS": 0})
    assert count == min(most, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize(
    ("word", "env", "cause"),
    [
        ("auto", {"STANDIN_CUDA_ERROR": 803}, "cuInit() of libcuda.so.1 gave error 803"),
        ("gpu", {"STANDIN_CUDA_ERROR": 999}, "cuInit() of libcuda.so.1 gave error 999"),
        ("auto", {"STANDIN_CUDA_ERROR": 3, "STANDIN_XPUS": 0}, "gave error 3"),
        ("auto", {"STANDIN_CUDA_ERROR": -signal.SIGKILL}, "libcuda.so.1 crashed (Killed)"),
        ("auto", {"STANDIN_GPUS": 0, "STANDIN_ZE_ERROR": "0x70000001"}, "gave error 0x70000001"),
    ],
)
def test_a_driver_that_fails_is_an_error(launchers, word, env, cause):
    run = launchers.run(f"--nproc-per-node={word}", "true", env=TWO_GPUS | env, code=2)
    assert f"{cause}; see what nvidia-smi" in run.err


def test_a_driver_that_cannot_be_loaded_is_an_error(launchers):
    launchers.write("libcuda.so.1", "")
    env = {"LD_LIBRARY_PATH": launchers.folder}
    run = launchers.run("--nproc-per-node=auto", "true", env=env, code=2)
    assert "libcuda.so.1 cannot be loaded" in run.err


@pytest.mark.parametrize("answer", [pytest.param(100, id="no device"), pytest.param(34, id="stub")])
def test_a_driver_without_devices_is_no_error(launchers, answer):
    env = TWO_GPUS | {"STANDIN_CUDA_ERROR": answer, "STANDIN_GPUS": 60}
    assert workers(launchers, "auto", env=env) == workers(launchers, "cpu")


@pytest.mark.parametrize("version", ["", ".6", ".7"])
def test_rocm_is_found_by_any_name_even_beside_a_failing_cuda(launchers, version):
    shutil.copy(DRIVERS / "libcuda.so.1", launchers.folder / f"libamdhip64.so{version}")
    env = {"LD_LIBRARY_PATH": f"{launchers.folder}:{DRIVERS}", "STANDIN_CUDA_ERROR": 803}
    assert workers(launchers, "gpu", env=env | {"STANDIN_GPUS": 3}) == 3


@pytest.mark.parametrize(
    "file", ["torch/lib/libamdhip64.so", "_rocm_sdk_core/lib/libamdhip64.so.7"]
)
def test_rocm_is_found_in_a_wheel(launchers, file):
    site = launchers.folder
    for name in (file, "torch/__init__.py"):
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(DRIVERS / "libcuda.so.1", site / name)
    # Pip's muster-run does what this import does.
    via = [sys.executable, "-c", "import muster, os, sys; os.execv(sys.argv[1], sys.argv[1:])"]
    env = {"PYTHONPATH": f"{site}:{BUILD / 'python'}", "STANDIN_CUDA_ERROR": 100, "STANDIN_GPUS": 3}
    assert workers(launchers, "gpu", via=via, env=TWO_GPUS | env) == 3


@pytest.mark.parametrize(
    ("library", "gpus", "warns"),
    [("libcuda.so.1", 0, True), ("libcuda.so.1", 1, False), ("libamdhip64.so", 0, False)],
)
def test_amd_gpus_that_cannot_be_counted_get_a_warning(launchers, library, gpus, warns):
    shutil.copy(DRIVERS / "libcuda.so.1", launchers.folder / library)
    mounts = (
        "mkdir dev && touch dev/kfd dev/null && mount --bind /dev/null dev/null"
        " && mount --rbind dev /dev"
    )
    via = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh"]
    env = TWO_GPUS | {"LD_LIBRARY_PATH": launchers.folder, "STANDIN_GPUS": gpus}
    run = launchers.run("--nproc-per-node=auto", "true", via=via, env=env)
    assert ("finds no libamdhip64.so" in run.err) == warns


def warnings_of_two(launchers, *flags, first, second):
    """What two launchers warn of when they run at once on one host."""
    runs = [
        launchers.start(*flags, script="echo ready; await go", host=str(launchers.folder), env=env)
        for env in (first, second)
    ]
    for run in runs:
        run.wait_for_output("ready")
    launchers.release("go")
    return [line for run in runs for line in said(run.finish()) if line.startswith("warning")]


@pytest.mark.parametrize(
    ("flags", "env", "masks", "told"),
    [
        ("--nproc-per-node=gpu", TWO_GPUS, (None, None), True),
        ("--nproc-per-node=auto", TWO_GPUS, ("0,1", "1,2"), True),
        ("--nproc-per-node=gpu", TWO_GPUS, ("0,1", "2,3"), False),
        ("--nproc-per-node=2", TWO_GPUS, (None, None), False),
        ("--nnodes=2", TWO_GPUS, (None, None), True),
        ("--nnodes=2", TWO_GPUS, ("0", "1"), False),
        ("--nnodes=2", TWO_GPUS | {"STANDIN_GPUS": 0}, (None, None), False),
    ],
)
def test_launchers_that_would_share_gpus_are_told(launchers, store, flags, env, masks, told):
    where = (f"--rdzv-endpoint={store.addr}", "--rdzv-id=job") if "nnodes" in flags else ()
    first, second = (env | {"CUDA_VISIBLE_DEVICES": mask} for mask in masks)
    warnings = warnings_of_two(launchers, flags, *where, first=first, second=second)
    assert any("its own CUDA_VISIBLE_DEVICES" in line for line in warnings) == told


@pytest.mark.parametrize(
    ("flag", "masks", "told"),
    [
        ("--nnodes=2", (None, None), True),
        ("--nnodes=2", ("0", "1"), False),
        ("--per-task", (None, None), False),
    ],
)
def test_slurm_s_tasks_on_one_host_are_told_of_per_task(launchers, store, flag, masks, told):
    step = {"SLURM_JOB_ID": launchers.slurm_job_id, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_NODES": 1}
    first, second = (
        step
        | {"SLURM_STEP_NUM_TASKS": 2, "SLURM_NTASKS": 2, "SLURM_PROCID": task}
        | {"SLURM_LOCALID": task, "CUDA_VISIBLE_DEVICES": mask}
        for task, mask in enumerate(masks)
    )
    where = f"--rdzv-endpoint={store.addr}"
    warnings = warnings_of_two(launchers, flag, where, first=first, second=second)
    assert ["--per-task" in line for line in warnings] == [True] * told
