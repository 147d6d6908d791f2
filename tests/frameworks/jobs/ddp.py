"""DDP whose second rank is killed halfway, and which then resumes from its checkpoint."""

import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist
import toy

CHECKPOINT = Path("checkpoint.pt")
STEPS, FATAL_STEP = 8, 4

dist.init_process_group("gloo")
rank = dist.get_rank()
model = toy.model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
first = 0
if CHECKPOINT.exists():
    first, weights, momenta = torch.load(CHECKPOINT)
    model.load_state_dict(weights)
    optimizer.load_state_dict(momenta)
ddp = torch.nn.parallel.DistributedDataParallel(model)

for step in range(first, STEPS):
    if (first, step, rank) == (0, FATAL_STEP, 1):
        os.kill(os.getpid(), signal.SIGKILL)
    optimizer.zero_grad()
    loss = toy.loss(ddp, step, rank)
    loss.backward()
    optimizer.step()
    if rank == 0:
        torch.save((step + 1, model.state_dict(), optimizer.state_dict()), CHECKPOINT)
    dist.barrier()

toy.report("ddp", f"from step {first}", loss.item(), toy.checksum(model))
dist.destroy_process_group()
