"""Comm, a communicator of a collective library, and the options for opening one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypedDict

from muster import _native
from muster._types import MaybeNone, Readable, Seconds, Wrapper, Writable

if TYPE_CHECKING:
    from muster._group import Group
    from muster._world import World


class CommOptions(TypedDict, total=False):
    """Keyword arguments of every call that opens a communicator. See muster_comm_config in C."""

    backend: str | None
    """One of nccl, xccl, ucc, store and auto. By default MUSTER_BACKEND, or else auto."""
    device: int | None
    nonblocking: bool
    ranks_per_id: int | None
    nccl_config: Readable | None
    """The bytes of an ncclConfig_t, such as a ctypes.Structure."""


def comm_config(
    backend: str | None = None,
    device: int | None = None,
    nonblocking: bool = False,
    ranks_per_id: int | None = None,
    nccl_config: Readable | None = None,
) -> tuple[object, ...]:
    """CommOptions in the extension's order."""
    return backend, device, nonblocking, ranks_per_id, nccl_config


class Comm(Wrapper):
    """A group made ready for a collective library. It lasts until free(), or its group's end.

    The operations work on every backend. They take host memory, such as a bytearray, an
    array.array, a NumPy array or tensor.numpy(), and copy it. Bulk traffic belongs on `native`.
    """

    group: Group
    """Ranks in arguments are ranks of this group."""
    backend: str
    device: int | None
    """None on the CPU."""

    def __init__(self, handle: _native.Handle, world: World) -> None:
        self._handle = handle
        group, self.backend, device = _native.comm_facts(handle)
        self.group = world._wrap(group)
        self.device = None if device < 0 else device

    def __repr__(self) -> str:
        return f"<muster.Comm {self.backend} on {self.group.name}>"

    @property
    def native(self) -> int | None:
        """The address that is the ncclComm_t, onecclComm_t or ucc_team_h. Muster destroys it."""
        nccl, xccl, ucc_team, _ = _native.comm_native(self._handle)
        return nccl or xccl or ucc_team or None

    @property
    def ucc_context(self) -> int | None:
        """The ucc_context_h that goes with a UCC team."""
        return _native.comm_native(self._handle)[3] or None

    def allreduce(
        self,
        data: Readable,
        op: Literal["sum", "product", "max", "min"] = "sum",
        *,
        out: Writable | None = None,
        timeout: Seconds = None,
    ) -> None:
        """Reduces int32, int64, float32 or float64 numbers into `out`, or else in place."""
        _native.comm_allreduce(self._handle, data, data if out is None else out, op, timeout)

    def broadcast(self, buffer: Writable, root: int = 0, *, timeout: Seconds = None) -> None:
        """Overwrites every member's buffer with the root's."""
        _native.comm_broadcast(self._handle, buffer, root, timeout)

    def allgather(self, data: Readable, out: Writable, *, timeout: Seconds = None) -> None:
        """Fills `out` with every member's `data`, in group order."""
        _native.comm_allgather(self._handle, data, out, timeout)

    def send(self, data: Readable, peer: int, *, timeout: Seconds = None) -> None:
        """Sends the data to `peer`, and may wait until that receives it."""
        self.batch(sends=[(data, peer)], timeout=timeout)

    def receive(self, buffer: Writable, peer: int, *, timeout: Seconds = None) -> None:
        """Fills the buffer, which has the size of what `peer` sends."""
        self.batch(receives=[(buffer, peer)], timeout=timeout)

    def batch(
        self,
        sends: Iterable[tuple[Readable, int]] = (),
        receives: Iterable[tuple[Writable, int]] = (),
        *,
        timeout: Seconds = None,
    ) -> None:
        """Runs (buffer, peer) transfers together, so that a ring or a swap cannot deadlock.

        Each peer must make its side of them in one batch too.
        """
        transfers = [(True, data, peer) for data, peer in sends]
        transfers += [(False, buffer, peer) for buffer, peer in receives]
        _native.comm_batch(self._handle, transfers, timeout)

    def check(self, *, timeout: Seconds = None) -> None:
        """Proves that the library connects the members and sums correctly. All of them call."""
        _native.comm_check(self._handle, timeout)

    def split(self, child: Group | None, *, timeout: Seconds = None) -> Comm | MaybeNone:
        """A communicator for the result of `group.split()`, by the library's own split."""
        handle = _native.comm_split(
            self._handle, lambda: (None if child is None else child._handle, timeout)
        )
        return None if handle is None else Comm(handle, self.group.world)

    def shrink(self, survivors: Group, *, timeout: Seconds = None) -> Comm:
        """A communicator for the result of `group.shrink()`. This one ends up aborted."""
        return Comm(_native.comm_shrink(self._handle, survivors._handle, timeout), self.group.world)

    def abort(self) -> None:
        """Stops the communicator's work. Call it from any thread to free one that is stuck."""
        _native.comm_abort(self._handle)

    def free(self) -> None:
        """Frees the communicator after its pending work. It may wait for the other members."""
        _native.close(self._handle)
