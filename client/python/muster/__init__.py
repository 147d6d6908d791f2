"""Rendezvous for distributed training: a binding of libmuster.

    world = muster.join()  # The address, job and rank come from the environment.
    tp = world.mesh((-1, 8), names=("dp", "tp")).group("tp")

Times are seconds. `timeout` goes by keyword, and None is the one given at joining. Any thread may
call at any time. Only Layout is constructed directly; the other objects come from calls.
"""

import importlib
from typing import TYPE_CHECKING

from muster import _native, _nvidia
from muster._comm import Comm, CommOptions
from muster._errors import Error, Mismatch, PeerLost, Timeout
from muster._group import NODE_MASTERS, Group
from muster._keys import Connection, Keys, connect
from muster._layout import Layout
from muster._mesh import Mesh
from muster._network import Level, Link, Network
from muster._world import World, join

__version__ = _native.version()

_nvidia.publish_folders()

__all__ = [
    "NODE_MASTERS",
    "Comm",
    "CommOptions",
    "Connection",
    "Error",
    "Group",
    "Keys",
    "Layout",
    "Level",
    "Link",
    "Mesh",
    "Mismatch",
    "Network",
    "PeerLost",
    "Timeout",
    "World",
    "connect",
    "join",
]

if TYPE_CHECKING:
    from muster import jax as jax
else:

    def __getattr__(name: str) -> object:
        """Loads muster.jax at its first use."""
        if name == "jax":
            return importlib.import_module("muster.jax")
        raise AttributeError(f"module 'muster' has no attribute {name!r}")
