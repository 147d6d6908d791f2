"""mpi4py and C on the newest MPICH and Open MPI, and on Intel MPI, across two hosts."""

import os
from pathlib import Path

import pytest

from support.launchers import lines
from support.mpi import compile_program, start_on_hosts, sums

JOB = Path(__file__).parent / "jobs/with_mpi4py.py"
COMPILER = {"MPICH_CC": "cc", "OMPI_CC": "cc"}


@pytest.fixture(params=["mpich", "openmpi", "intel-mpi"])
def prefix(request):
    return Path(os.environ["MUSTER_DEPS"], request.param)


def environment(prefix):
    return {"PYTHON_EXEC": prefix / "bin/python", "MPIR_CVAR_CH4_NETMOD": "ofi"}


def results(nodes):
    return [line for line in lines(*(node.finish() for node in nodes)) if line.startswith("rank ")]


def test_mpi4py_sums_and_splits(launchers, network, prefix):
    nodes = start_on_hosts(launchers, network, (3, 2), "--mpi", JOB, env=environment(prefix))
    assert results(nodes) == sums(3, 2)


def test_mpi4py_restarts_after_a_killed_rank(launchers, network, prefix):
    launchers.release("crash")
    words = "--mpi", "--max-restarts=1", JOB
    nodes = start_on_hosts(launchers, network, (2, 2), *words, env=environment(prefix))
    assert results(nodes) == sums(2, 2)
    assert "rank 3 (node1) was killed by SIGKILL" in nodes[0].err


@pytest.mark.parametrize("prefix", ["mpich", "openmpi"], indirect=True)
def test_a_c_program_needs_no_flag(launchers, network, prefix, tmp_path, monkeypatch):
    for name, value in COMPILER.items():
        monkeypatch.setenv(name, value)
    program = compile_program(prefix / "bin/mpicc", tmp_path)
    nodes = start_on_hosts(launchers, network, (3, 2), program, env=environment(prefix))
    assert results(nodes) == sums(3, 2)


@pytest.mark.parametrize("prefix", ["openmpi"], indirect=True)
def test_the_messages_that_open_mpi_gives_to_pmix_are_shown(
    launchers, prefix, tmp_path, monkeypatch
):
    monkeypatch.setenv("OMPI_CC", "cc")
    program = compile_program(prefix / "bin/mpicc", tmp_path)
    job = launchers.run("--nproc-per-node=2", program, "abort", code=7)
    assert "MPI_ABORT was invoked on rank 1" in job.err
