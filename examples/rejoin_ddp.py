r"""DDP that goes on after a crash without a checkpoint: the new process takes a peer's state.

Rank 0 crashes once, to show it.

muster-run --nproc-per-node 4 --max-restarts 1 --restart-scope rank --shutdown-timeout 180 \
    examples/rejoin_ddp.py
"""

import gc
import os
import signal
from datetime import timedelta
from types import SimpleNamespace

import torch
import torch.distributed as dist

import muster
import muster.torch

STEPS, CRASH_STEP = 30, 10
# A node that falls silent closes no socket, so a collective must give up within the grace period.
# While it connects, gloo waits five times as long.
TIMEOUT = timedelta(seconds=30)

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
progress = SimpleNamespace(step=0)


def catch_up(world: muster.World, steps: list[int]) -> None:
    """A loss can leave survivors a step apart, so all follow the rank that got furthest."""
    state = [model.state_dict(), optimizer.state_dict()]
    dist.broadcast_object_list(state, src=steps.index(max(steps)))
    model.load_state_dict(state[0])
    optimizer.load_state_dict(state[1])
    progress.step = max(steps)
    if world.rank in world.replaced:
        print(f"rank {world.rank} is new, and goes on from step {progress.step}", flush=True)


def train(world: muster.World) -> None:
    # This also waits for new ranks to start.
    steps = [int(each) for each in world.allgather(str(progress.step))]
    dist.init_process_group(
        "gloo",
        store=muster.torch.Store(world),
        rank=world.rank,
        world_size=world.size,
        timeout=TIMEOUT,
    )
    catch_up(world, steps)
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    while progress.step < STEPS:
        if (progress.step, world.rank, world.generation) == (CRASH_STEP, 0, 1):
            os.kill(os.getpid(), signal.SIGKILL)
        batch = torch.Generator().manual_seed(progress.step * world.size + world.rank)
        inputs = torch.randn(16, 4, generator=batch)
        optimizer.zero_grad()
        (ddp(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()
        progress.step += 1


world = muster.join()
while progress.step < STEPS:
    try:
        train(world)
    except (RuntimeError, muster.PeerLost) as error:
        print(f"rank {world.rank} was interrupted: {error}", flush=True)
    # Gloo closes its sockets once nothing holds the group, which frees ranks that still wait in it.
    if dist.is_initialized():
        dist.destroy_process_group()
    gc.collect()
    if progress.step < STEPS:
        world = world.rejoin()

world.print_on_master(f"the weights are {model.weight.tolist()[0]}")
world.leave()
