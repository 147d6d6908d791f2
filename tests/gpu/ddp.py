"""A DDP script as written for torchrun, which knows nothing of Muster: ddp.py nccl|gloo."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def train(model, inputs, targets):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    return list(model.parameters())


def main(backend):
    device = torch.device("cpu")
    if backend == "nccl":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group(backend)
    rank, size = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8).to(device)
    inputs, targets = torch.randn(2, size, 4, 8).to(device)
    alone = train(copy.deepcopy(model), inputs, targets)
    together = train(DistributedDataParallel(model), inputs[rank], targets[rank])
    torch.testing.assert_close(together, alone)
    print(f"rank {rank} has the weights of the whole batch")
    dist.barrier()
    dist.destroy_process_group()


main(sys.argv[1])
