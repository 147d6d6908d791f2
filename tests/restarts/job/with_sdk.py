"""Sums through the store."""

import contextlib
import json

import muster

ERRORS = ()


class Group(contextlib.nullcontext):
    def __init__(self, world=None):
        super().__init__(self)
        self._world = world or muster.join()

    def add(self, *numbers):
        shares = self._world.allgather(json.dumps(numbers))
        return [sum(column) for column in zip(*map(json.loads, shares), strict=True)]
