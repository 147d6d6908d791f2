"""An ordinary mpi4py program. It prints what tests/integration/mpi/program.c does."""

import os
import signal
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
world.Barrier()
if world.rank == world.size - 1 and os.path.exists("crash"):
    os.remove("crash")
    os.kill(os.getpid(), signal.SIGKILL)
comms = world, world.Split(world.rank % 2), world.Split_type(MPI.COMM_TYPE_SHARED)
everyone, parity, node = (comm.allreduce(world.rank + 1) for comm in comms)
sums = f"world {everyone} parity {parity} node {node}"
sys.stdout.write(f"rank {world.rank} of {world.size}: {sums}\n")
