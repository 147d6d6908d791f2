"""A worker that passes no settings takes them from whoever started it."""

import os
import shutil
import socket
import sys

import pytest

import muster
from support import PATIENCE

# Innermost first. Each gives another rank and size, so a test can tell which one was heard.
LAUNCHERS = {
    "torchcomms": ("TORCHCOMM_RANK=0 TORCHCOMM_SIZE=2", (0, 2)),
    "torchrun": ("RANK=1 WORLD_SIZE=3", (1, 3)),
    "Open MPI": ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4", (2, 4)),
    "PMI": ("PMI_RANK=3 PMI_SIZE=5", (3, 5)),
    "PALS": ("PALS_RANKID=4 PALS_SIZE=6", (4, 6)),
    "Slurm": ("SLURM_PROCID=5 SLURM_NTASKS=7 SLURM_STEP_ID=0", (5, 7)),
}
ALL_LAUNCHERS = " ".join(variables for variables, _ in LAUNCHERS.values())


@pytest.fixture
def given(store, monkeypatch):
    """Sets variables from words like NAME=value, on top of the store's address and a job."""

    def given(words):
        for word in words.split():
            monkeypatch.setenv(*word.split("=", 1))

    given(f"MUSTER_ADDR={store.addr} MUSTER_JOB=job MUSTER_TIMEOUT={PATIENCE}")
    return given


def claimed_place(**settings):
    """The rank and world size that a lone worker asks for, read from who it says is missing."""
    with pytest.raises(muster.Timeout) as caught:
        muster.join(timeout=0, **settings)
    size = caught.value.rank_count + 1
    (rank,) = set(range(size)) - set(caught.value.ranks)
    return rank, size


def join_alone(**settings):
    world = muster.join(**settings)
    world.leave()
    return world


@pytest.mark.parametrize("innermost", LAUNCHERS)
def test_the_innermost_launcher_gives_the_rank(given, innermost):
    names = list(LAUNCHERS)
    for name in names[names.index(innermost) :]:
        given(LAUNCHERS[name][0])
    assert claimed_place() == LAUNCHERS[innermost][1]


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ("RANK=0 PMI_RANK=1 PMI_SIZE=2", (1, 2)),  # Half a pair does not count.
        ("RANK= WORLD_SIZE= PMI_RANK=1 PMI_SIZE=2", (1, 2)),
        ("PALS_RANKID=2 PMI_SIZE=3", (2, 3)),
        ("PALS_RANKID=2 WORLD_SIZE=4", (2, 4)),
        ("SLURM_PROCID=1 SLURM_NTASKS=64 SLURM_STEP_NUM_TASKS=2 SLURM_STEPID=3", (1, 2)),
        (f"{ALL_LAUNCHERS} MUSTER_RANK_SOURCE=mpi", (2, 4)),
        (f"{ALL_LAUNCHERS} MUSTER_RANK_SOURCE=slurm", (5, 7)),
    ],
)
def test_mixed_variables(given, variables, place):
    given(variables)
    assert claimed_place() == place


@pytest.mark.parametrize("step", ["", "SLURM_STEP_ID=4294967290", "SLURM_STEP_ID=-5"])
def test_slurm_is_not_trusted_in_a_batch_script_or_shell(given, step):
    given(f"SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_NTASKS=64 {step}")
    with pytest.raises(muster.Error, match="world size is unknown"):
        muster.join()


def test_settings_outrank_the_environment(given):
    given("RANK=1 WORLD_SIZE=3 MUSTER_HOST=theirs")
    assert claimed_place(rank=2) == (2, 3)
    assert claimed_place(rank=0, world_size=5) == (0, 5)
    world = join_alone(job="mine", host="here", world_size=1)
    assert (world.job, world.host, world.rank) == ("mine", "here", 0)


def test_threads_multiply_the_launchers_ranks(given):
    given("RANK=1 WORLD_SIZE=3")
    assert claimed_place(threads=2, thread=1) == (3, 6)


@pytest.mark.parametrize(
    "variables",
    [
        "RANK=0 WORLD_SIZE=1 LOCAL_RANK=3",
        "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_LOCAL_RANK=3 LOCAL_RANK=9",
        "PMI_RANK=0 PMI_SIZE=1 MPI_LOCALRANKID=3",
        "PALS_RANKID=0 PALS_SIZE=1 PALS_LOCAL_RANKID=3",
        "SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_STEP_ID=0 SLURM_LOCALID=3",
    ],
)
def test_the_local_rank_comes_from_the_same_launcher(given, variables):
    given(variables)
    assert join_alone().local_rank == 3


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ("MUSTER_JOB=named TORCHELASTIC_RUN_ID=run SLURM_JOB_ID=7", "named"),
        ("TORCHELASTIC_RUN_ID=run SLURM_JOB_ID=7", "run"),
        ("TORCHELASTIC_RUN_ID=none SLURM_JOB_ID=7", "slurm-7"),
        ("PBS_JOBID=7.head MASTER_ADDR=n1 MASTER_PORT=29500", "pbs-7.head"),
        ("MASTER_ADDR=n1 MASTER_PORT=29500", "n1:29500"),
        ("MASTER_ADDR=localhost MASTER_PORT=29500", f"{socket.gethostname()}:29500"),
    ],
)
def test_the_jobs_name(given, variables, job):
    given(f"WORLD_SIZE=1 MUSTER_JOB= {variables}")
    assert join_alone().job == job


def test_a_requeued_slurm_job_takes_over_from_the_old_one(given):
    given("SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_STEP_ID=4")
    old = muster.join()
    given("SLURM_RESTART_COUNT=1 SLURM_STEP_ID=0")
    assert join_alone().generation == old.generation + 1
    with pytest.raises(muster.Error) as caught:
        old.set("late", "write")
    old.leave()
    assert caught.value.status == "STALE"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ("RANK=4 WORLD_SIZE=4", 'RANK: "4" is out of range; give a number from 0 to 3'),
        ("RANK=first WORLD_SIZE=4", 'RANK: "first" is not a whole number'),
        ("PMI_RANK=0 PMI_SIZE=0", "PMI_SIZE: "),
        ("WORLD_SIZE=1 MUSTER_LEASE=long", 'MUSTER_LEASE: "long" is not a duration'),
        ("WORLD_SIZE=1 MUSTER_TIMEOUT=-1", "MUSTER_TIMEOUT: "),
        ("WORLD_SIZE=1 MUSTER_ATTEMPT=x", "MUSTER_ATTEMPT: "),
        ("WORLD_SIZE=1 MUSTER_RANK_SOURCE=lsf", 'MUSTER_RANK_SOURCE is "lsf"'),
        ("WORLD_SIZE=1 MUSTER_ADDR=127.0.0.1:port", '"127.0.0.1:port" is not an address'),
        ("WORLD_SIZE=1 MUSTER_JOB=", "set MUSTER_JOB"),
    ],
)
def test_a_bad_variable_is_named(given, store, variables, words):
    given(variables)
    with pytest.raises(muster.Error) as caught:
        muster.join()
    assert words in str(caught.value)
    assert store.status()["jobs"] == []


def test_two_real_mpiruns_form_a_world_each(store, processes):
    if not shutil.which("mpirun"):
        pytest.skip("mpirun is not installed")
    source = (
        "import muster, os; world = muster.join(); world.barrier();"
        "assert world.rank == int(os.environ['OMPI_COMM_WORLD_RANK']) == world.local_rank;"
        "world.print_on_master(world.job, world.size, world.generation)"
    )
    flags = ["--oversubscribe", "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo"]
    flags += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    jobs = []
    for size in 2, 3:  # One after the other: they race to make Open MPI's session folder.
        command = "mpirun", *flags, "-n", size, sys.executable, "-c", source
        jobs.append(processes.run(*command, env={"MUSTER_ADDR": store.addr}).out.split())
    assert [job[1:] for job in jobs] == [["2", "1"], ["3", "1"]]
    assert jobs[0][0] != jobs[1][0]
