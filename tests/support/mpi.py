"""Real MPI libraries, and jobs of them on hosts in network namespaces."""

import shutil
import subprocess

import pytest

from support.paths import ROOT

# Open MPI and libfabric cross the bridge. Debian's MPICH uses UCX, and over UCX's TCP it often
# hangs in MPI_Finalize, under its own mpiexec too. So its data takes the hosts' common /dev/shm.
TRANSPORTS = {"UCX_TLS": "posix,self", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "eth0"}


def compile_program(compiler, folder, source=ROOT / "tests/integration/mpi/program.c"):
    if shutil.which(compiler) is None:
        pytest.skip(f"{compiler} is not installed")
    program = folder / source.stem
    subprocess.run([compiler, "-O1", source, "-o", program], check=True)
    return program


def sums(*sizes):
    """The lines of tests/integration/mpi/program.c on nodes with so many ranks."""
    world = range(sum(sizes))
    nodes = [world[sum(sizes[:i]) :][:size] for i, size in enumerate(sizes)]

    def total(ranks):
        return sum(ranks) + len(ranks)

    return sorted(
        f"rank {rank} of {len(world)}: world {total(world)} "
        f"parity {total(world[rank % 2 :: 2])} node {total(node)}"
        for node in nodes
        for rank in node
    )


def start_on_hosts(launchers, network, sizes, *words, env=None):
    """One launcher for each size, each on a host of its own."""
    hosts = [network.add_host(f"node{i}") for i in range(len(sizes))]
    line = (f"--nnodes={len(sizes)}", "--master-addr=node0")
    return [
        launchers.start(
            *(*line, f"--node-rank={i}", f"--nproc-per-node={size}", *words),
            via=via,
            env={**TRANSPORTS, **(env or {})},
        )
        for i, (size, (_, via)) in enumerate(zip(sizes, hosts, strict=True))
    ]
