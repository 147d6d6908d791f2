"""The C examples, the demo, the GPU bundle and `storectl mesh`."""

import json
import re

import pytest

from support import BUILD, ROOT, program

BACKENDS = ["store", "ucc", pytest.param("xccl", marks=pytest.mark.oneccl), "standin"]


def launch(processes, size, name, env, **options):
    words = ("--standalone", "--no-python", "--nproc-per-node", size, program(name))
    return processes.run(program("muster-run"), *words, env=env, **options)


def losses(process):
    return [float(loss) for loss in re.findall(r"^step \d+ loss (\S+)$", process.out, re.M)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_trainers_loss_matches_a_run_in_one_process(processes, backends, backend):
    alone = losses(launch(processes, 1, "data_parallel", backends.store()))
    shared = losses(launch(processes, 3, "data_parallel", getattr(backends, backend)()))
    assert len(alone) == 30
    assert alone[-1] < alone[0] / 100
    assert shared == pytest.approx(alone, rel=1e-8)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_pipeline_passes_batches_through_every_stage(processes, backends, backend):
    output = launch(processes, 3, "pipeline", getattr(backends, backend)()).out
    assert re.findall(r"came back as (\d+)", output) == ["1012", "2012", "3012", "4012"]


@pytest.mark.gpu
def test_the_cuda_program_says_why_it_cannot_run_without_a_device(processes):
    if not (BUILD / "examples/cuda_nccl").exists():
        pytest.skip("the build found no CUDA and NCCL")
    job = launch(processes, 2, "cuda_nccl", {"CUDA_VISIBLE_DEVICES": ""}, code=1)
    assert "NCCL needs a GPU" in job.err


@pytest.mark.parametrize(
    ("backend", "said"), [("ucc", "Backend: ucc\n"), ("store", "went through the store")]
)
def test_the_demo_names_its_backend_and_shows_the_live_job(processes, backends, backend, said):
    env = {f"MUSTER_{name}_LIBRARY": "/nonexistent" for name in ("NCCL", "XCCL", "UCC")}
    env |= getattr(backends, backend)() | {"MUSTER_BACKEND": None}
    output = processes.run(ROOT / "scripts/demo", env=env).out
    assert said in output
    assert len(re.findall(r"sum to \d+", output)) == 12
    assert re.search(r"(?s)\$ storectl status\n.*running.*dp=2,pp=2,tp=2", output)


def test_the_gpu_bundle_passes_on_the_standin(processes, backends):
    # The one CUDA program would use the real runtime, so the bundle is run without it.
    output = processes.run(
        "sh",
        "-c",
        'cp -r "$0" "$1" && rm -f "$1/bin/cuda_nccl" && "$1/run"',
        BUILD / "gpu",
        backends.standin()["STANDIN_FOLDER"] / "bundle",
        env=backends.standin() | {"GPUS": 2},
    ).out
    assert output.count("ok: ") == 20


def storectl(processes, *words, **options):
    return processes.run(program("storectl"), *words, **options)


def test_storectl_draws_a_mesh_without_a_store(processes):
    assert storectl(processes, "mesh", "dp=2, pp=2, tp=4").out.splitlines() == [
        "dp=2,pp=2,tp=4: 16 ranks",
        "  dp=0 pp=0 tp:  0  1  2  3",
        "  dp=0 pp=1 tp:  4  5  6  7",
        "  dp=1 pp=0 tp:  8  9 10 11",
        "  dp=1 pp=1 tp: 12 13 14 15",
        "",
        "  dp: 8 groups of 2, stride 8",
        "  pp: 8 groups of 2, stride 4",
        "  tp: 4 groups of 4, stride 1",
    ]
    assert len(storectl(processes, "mesh", "4096x256").out.splitlines()) < 40
    assert "cannot be inferred" in storectl(processes, "mesh", "dp=*", code=2).err
    assert "give a shape" in storectl(processes, "mesh", code=2).err


def test_storectl_shows_which_axes_cross_hosts(store, start_ranks, backends):
    assert "nobody" in store.ctl("mesh", "--job", "nobody", code=3).err
    assert store.job("nobody") is None

    hosts = {rank: {"MUSTER_HOST": f"n{rank // 2}"} for rank in range(4)}
    ranks = start_ranks(4, "dp=*,tp=2", "finish", env=backends.store(), odd=hosts, command="demo")
    ranks[0].wait_for_output("Backend:")
    output = store.ctl("mesh", "--job", "job").out
    assert "dp: 2 groups of 2, stride 2; crosses hosts in 2 of them" in output
    assert "tp: 2 groups of 2, stride 1; stays within a host" in output
    (mesh,) = json.loads(store.ctl("mesh", "--job", "job", "--json", "all=*").out)["meshes"]
    assert mesh["axes"] == [
        {"name": "all", "size": 4, "stride": 1, "groups": 1, "groups_across_hosts": 1}
    ]
    assert "does not fit" in store.ctl("mesh", "--job", "job", "3", code=2).err
