"""PyTorch's Store over Muster's keys, and the muster:// init method."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from datetime import timedelta
from urllib.parse import parse_qsl, unquote, urlsplit

import torch.distributed as dist

import muster
from muster._world import after_rejoin

# A TCPStore client puts this before its keys, so a key has one name whichever way it came.
_PREFIX = "/"

# PyTorch holds only the C++ half of a store, and fails once the Python half is collected.
_open_stores: set[Store] = set()


@contextlib.contextmanager
def _torch_errors() -> Iterator[None]:
    try:
        yield
    except muster.Error as error:
        no_store = error.status in ("UNAVAILABLE", "OUTCOME_UNKNOWN")
        raise (dist.DistNetworkError if no_store else dist.DistStoreError)(str(error)) from error


def _names(keys: Sequence[str]) -> list[str]:
    return [_PREFIX + key for key in keys]


class Store(dist.Store):
    """A torch.distributed.Store on a world's keys, or on any other muster.Keys.

    A failure raises PyTorch's exception, with the muster.Error as its cause.
    """

    __module__ = "muster.torch"

    timeout: timedelta  # Inherited, but missing from PyTorch's type stubs.

    def __init__(self, keys: muster.Keys, timeout: timedelta | None = None) -> None:
        super().__init__()
        self._keys = keys
        if timeout is not None:
            self.set_timeout(timeout)
        _open_stores.add(self)

    def close(self) -> None:
        """Lets the store be collected, once no process group uses it. The keys stay open."""
        _open_stores.discard(self)

    def clone(self) -> Store:
        return self  # Threads do not hold each other up, so they have no use for a second one.

    def has_extended_api(self) -> bool:
        return True

    def _seconds(self, timeout: timedelta | None = None) -> float | None:
        # Zero is PyTorch's "no timeout", which leaves the one given at joining.
        return (self.timeout if timeout is None else timeout).total_seconds() or None

    @_torch_errors()
    def set(self, key: str, value: str | bytes) -> None:
        self._keys.set(_PREFIX + key, value)

    @_torch_errors()
    def multi_set(self, keys: Sequence[str], values: Sequence[str | bytes]) -> None:
        self._keys.multi_set(dict(zip(_names(keys), values, strict=True)))

    @_torch_errors()
    def append(self, key: str, value: str | bytes) -> None:
        self._keys.append(_PREFIX + key, value)

    @_torch_errors()
    def add(self, key: str, amount: int) -> int:
        return self._keys.add(_PREFIX + key, amount)

    @_torch_errors()
    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        """As in PyTorch, an empty `expected` also matches a missing key."""
        name = _PREFIX + key
        while True:
            if not expected:
                created, current = self._keys.compare_set(name, None, desired)
                if current is not None and (created or current):
                    return current
            _, current = self._keys.compare_set(name, expected, desired)
            if current is not None:
                return current
            if expected:
                return expected.encode() if isinstance(expected, str) else expected

    @_torch_errors()
    def delete_key(self, key: str) -> bool:
        return self._keys.delete(_PREFIX + key)

    @_torch_errors()
    def get(self, key: str) -> bytes:
        return self._keys.get(_PREFIX + key, timeout=self._seconds())

    @_torch_errors()
    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        return self._keys.multi_get(_names(keys), timeout=self._seconds())

    @_torch_errors()
    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        self._keys.wait(_names(keys), timeout=self._seconds(timeout))

    @_torch_errors()
    def check(self, keys: Sequence[str]) -> bool:
        return self._keys.check(_names(keys))

    @_torch_errors()
    def list_keys(self) -> list[str]:
        return [name.decode().removeprefix(_PREFIX) for name in self._keys.list_keys(_PREFIX)]

    @_torch_errors()
    def num_keys(self) -> int:
        return len(self._keys.list_keys(_PREFIX))

    # The names under which PyTorch's C++ code, such as a PrefixStore, looks for these two.
    deleteKey = delete_key
    getNumKeys = num_keys

    @_torch_errors()
    def queue_push(self, key: str, value: str | bytes) -> None:
        self._keys.queue_push(_PREFIX + key, value)

    @_torch_errors()
    def queue_pop(self, key: str, block: bool = True) -> bytes:
        try:
            return self._keys.queue_pop(_PREFIX + key, timeout=self._seconds() if block else 0)
        except muster.Timeout:
            if block:
                raise
            raise dist.QueueEmptyError(f"the queue {key!r} is empty") from None

    @_torch_errors()
    def queue_len(self, key: str) -> int:
        return self._keys.queue_length(_PREFIX + key)


def _forget_world(old: muster.World) -> None:
    _open_stores.difference_update([store for store in _open_stores if store._keys is old])
    # PyTorch names its groups' keys by a count, which an init_process_group() that fails leaves
    # raised. A survivor of that would never again meet a new process.
    if not dist.is_initialized():
        dist.distributed_c10d._world.group_count = 0


after_rejoin.append(_forget_world)

# A process joins once, however often it destroys its process group and makes another.
_joined: dict[tuple[str, str], tuple[muster.World, Store, Iterator[int]]] = {}


def _read_place(url: str, query: str) -> tuple[int | None, int | None]:
    settings = dict(parse_qsl(query))
    try:
        rank, world_size = (int(settings.pop(name, -1)) for name in ("rank", "world_size"))
    except ValueError:
        raise ValueError(f"{url!r}: rank and world_size must be integers") from None
    if settings:
        raise ValueError(f"{url!r}: {min(settings)!r} is no setting; there are rank and world_size")
    return None if rank == -1 else rank, None if world_size == -1 else world_size


def _rendezvous(
    url: str, timeout: timedelta | None = None, **_: object
) -> Iterator[tuple[dist.Store, int, int]]:
    """Serves muster://[ADDR][/JOB]. What is left out comes from the environment."""
    parts = urlsplit(url)
    addr, job = unquote(parts.netloc), unquote(parts.path.removeprefix("/"))
    rank, world_size = _read_place(url, parts.query)
    if (addr, job) not in _joined:
        seconds = timeout.total_seconds() if timeout else None
        with _torch_errors():
            world = muster.join(addr or None, job or None, world_size, rank, timeout=seconds)
        _joined[addr, job] = world, Store(world, timeout), itertools.count()
    world, store, rounds = _joined[addr, job]
    if rank not in (None, world.rank) or world_size not in (None, world.size):
        raise ValueError(f"{url!r}: this process is rank {world.rank} of {world.size} in that job")
    # PyTorch reuses its key names, so a later process group would find the dead addresses.
    yield dist.PrefixStore(str(next(rounds)), store), world.rank, world.size


dist.register_rendezvous_handler("muster", _rendezvous)
