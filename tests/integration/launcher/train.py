"""Ordinary DDP training with checkpoints, for a world of 2 or 4. It knows nothing of Muster.

Usage: train.py FOLDER [STEP]. A run from the beginning stalls at STEP, for somebody to kill it.
The ranks share each batch, so the loss does not depend on their number.
"""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

STEPS = 12


def report(text):
    print(f"{text}\n", end="")


def mean(value, *groups):
    value = value.clone()
    for group in groups:
        dist.all_reduce(value, group=group)
        value /= dist.get_world_size(group)
    return value.item()


def train(checkpoint, stall_at):
    rank, size = dist.get_rank(), dist.get_world_size()
    mesh = init_device_mesh("cpu", (size // 2, 2), mesh_dim_names=("dp", "tp"))
    ends = dist.new_group([0, size - 1])

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    model.double()
    first = 0
    if checkpoint.exists():
        first, state = torch.load(checkpoint)
        model.load_state_dict(state)
    report(f"rank {rank} starts at step {first}")
    ddp = DistributedDataParallel(model)

    for step in range(first, STEPS):
        if step == stall_at and first == 0:
            report(f"rank {rank} stalls in process {os.getpid()}")
            signal.pause()
        torch.manual_seed(step)
        inputs = torch.randn(128, 8, dtype=torch.double).chunk(size)[rank]
        loss = (ddp(inputs) - inputs.sum(dim=1, keepdim=True)).square().mean()
        model.zero_grad()
        loss.backward()
        for parameter in model.parameters():
            parameter.data -= 0.05 * parameter.grad
        if rank == 0:
            torch.save((step + 1, model.state_dict()), checkpoint)
        dist.barrier()

    overall = mean(loss.detach(), mesh.get_group("tp"), mesh.get_group("dp"))
    if rank in (0, size - 1):
        middle = mean(torch.tensor(rank / (size - 1)), ends)
        report(f"loss {overall:.6f} {middle}")
    dist.barrier()


dist.init_process_group("gloo")
train(Path(sys.argv[1]) / "checkpoint", int(sys.argv[2]) if len(sys.argv) > 2 else None)
dist.destroy_process_group()
