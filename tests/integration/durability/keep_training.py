"""Ordinary DDP training that makes a new group at each step. It knows nothing of Muster.

Usage: keep_training.py STEPS. Before each step it says so, and waits for the file goSTEP.
"""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs = torch.randn(64, 8).chunk(size)[rank]

for step in range(int(sys.argv[1])):
    print(f"before step {step}\n", end="", flush=True)
    while not Path(f"go{step}").exists():
        time.sleep(0.01)
    for _ in range(5):
        loss = (model(inputs) - inputs.sum(dim=1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"trained in step {step}\n", end="", flush=True)
    total = loss.detach()
    dist.all_reduce(total, group=dist.new_group(range(size)))
    print(f"loss {total.item() / size:.6f}\n", end="", flush=True)
dist.destroy_process_group()
