"""Rendezvous for distributed training: a binding of libmuster.

    world = muster.join()  # The address, job and rank come from the environment.
    tp = world.mesh((-1, 8), names=("dp", "tp")).group("tp")

Only Layout is constructed directly; the other objects come from calls. The C headers give each
call's rules in full.

Arguments
    Times are seconds, which may be math.inf, a timedelta, or text such as "1m30s". A `timeout` of
    None is the one given at joining. Keys and values are bytes or any contiguous buffer, and a
    str is taken as UTF-8. Results are bytes.

Errors
    A wrong type raises TypeError, and any other failure raises Error or a subclass. If one member
    passes a bad argument to a collective, the others fail at once with status "PEER_FAILED". They
    time out instead if it is unclear whom to tell (a bad `name`, or a `peer` or `ranks` that names
    nobody), and after a bad argument to Mesh.check() or to an operation on a Comm's data.

Threads and signals
    Any thread may call at any time, and waits release the GIL. Signal handlers run during a wait
    of the main thread, within about 0.1 s, and may use Muster. If one raises, as on Ctrl-C, the
    wait ends, and a collective fails for the other members too.

Lifetime
    leave(), free() and close() end other threads' waits on the object with an Error, and any later
    use raises one too. A group from a split, an unnamed mesh or a connection is freed with its last
    reference, unless it has a communicator. Worlds, communicators and named objects stay. In a
    forked child, calls on the parent's objects fail and freeing them does nothing, but the child
    may join for itself.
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
