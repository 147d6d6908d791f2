"""Sums through the store."""

import contextlib

import numpy as np

import muster

ERRORS = ()


class Group(contextlib.nullcontext):
    def __init__(self, world=None):
        super().__init__(self)
        self._world = world or muster.join()

    def add(self, *numbers):
        shares = self._world.allgather(np.array(numbers, np.int64).tobytes())
        return sum(np.frombuffer(share, np.int64) for share in shares).tolist()
