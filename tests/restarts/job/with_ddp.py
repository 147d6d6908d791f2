"""Sums as the gradient of a model under DDP, on gloo."""

from datetime import timedelta

import torch
import torch._dynamo
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

ERRORS = (RuntimeError,)
# Gloo waits five times as long for a peer that died while connecting. The grace period is longer.
TIMEOUT = timedelta(seconds=3)


class Group:
    def __init__(self, world=None):
        self._world, self._model = world, None

    def __enter__(self):
        try:
            self._connect()
            self._model = DistributedDataParallel(torch.nn.Linear(2, 1, bias=False).double())
        except BaseException:
            self.__exit__()
            raise
        return self

    def _connect(self):
        if (world := self._world) is None:
            dist.init_process_group("gloo")
            return
        from muster.torch import Store

        dist.init_process_group(
            "gloo", store=Store(world), rank=world.rank, world_size=world.size, timeout=TIMEOUT
        )

    def __exit__(self, *_):
        self._model = None
        if dist.is_initialized():
            dist.destroy_process_group()

    def add(self, *numbers):
        self._model.zero_grad()
        self._model(torch.tensor(numbers, dtype=torch.float64)).sum().backward()
        mean = self._model.module.weight.grad[0]
        return (mean * dist.get_world_size()).round().long().tolist()
