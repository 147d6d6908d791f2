"""Keys, counters and queues, and connect() for a job's keys."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from muster import _native
from muster._types import Data, FilePath, Seconds, Wrapper, credentials

if TYPE_CHECKING:
    from typing_extensions import Self


class Keys(Wrapper):
    """A namespace of keys and queues. Keys and values are bytes; a str is taken as UTF-8."""

    def __init__(self, handle: _native.Handle) -> None:
        self._handle = self._keys = handle

    def set(self, key: Data, data: Data) -> None:
        """Sets the key, and wakes those who wait for it."""
        _native.set(self._keys, key, data)

    def multi_set(self, items: Mapping[Any, Data]) -> None:
        """Sets all the keys or none."""
        _native.multi_set(self._keys, items.keys(), items.values())

    def get(self, key: Data, *, timeout: Seconds = None) -> bytes:
        """Waits until the key exists, and returns its value."""
        return _native.get(self._keys, key, timeout)

    def multi_get(self, keys: Iterable[Data], *, timeout: Seconds = None) -> list[bytes]:
        """Waits until all the keys exist, and returns their values as of one moment."""
        return _native.multi_get(self._keys, keys, timeout)

    def wait(self, keys: Iterable[Data], *, timeout: Seconds = None) -> None:
        """Waits until each of the keys has existed, even if it was deleted again."""
        _native.wait(self._keys, keys, timeout)

    def check(self, keys: Iterable[Data]) -> bool:
        """Tells, without waiting, whether all the keys exist."""
        return _native.check(self._keys, keys)

    def add(self, key: Data, n: int) -> int:
        """Adds to a counter, which is stored as decimal text, and returns the sum."""
        return _native.add(self._keys, key, n)

    def compare_set(
        self, key: Data, expected: Data | None, desired: Data
    ) -> tuple[bool, bytes | None]:
        """Sets the key only if it holds `expected`, where None means "missing".

        Returns whether it was set, and what it holds afterwards.
        """
        return _native.compare_set(self._keys, key, expected, desired)

    def append(self, key: Data, data: Data) -> None:
        """Appends to the value, and creates the key if it is missing."""
        _native.append(self._keys, key, data)

    def delete(self, key: Data) -> bool:
        """Deletes the key, and returns whether it existed."""
        return _native.delete(self._keys, key)

    def list_keys(self, prefix: Data = b"") -> list[bytes]:
        """The keys that start with `prefix`, in byte order."""
        return _native.list_keys(self._keys, prefix)

    def watch(
        self, key: Data, revision: int = 0, *, timeout: Seconds = None
    ) -> tuple[int, bytes | None]:
        """Waits until the key's revision differs from `revision`, where 0 means "missing".

        Returns the new revision and the value, which is None if the key was deleted.
        """
        return _native.watch(self._keys, key, revision, timeout)

    def queue_push(self, queue: Data, data: Data) -> None:
        """Adds to a first-in, first-out queue. Queue names are separate from keys."""
        _native.queue_push(self._keys, queue, data)

    def queue_pop(self, queue: Data, *, timeout: Seconds = None) -> bytes:
        """Waits until the queue has an item, and takes it."""
        return _native.queue_pop(self._keys, queue, timeout)

    def queue_length(self, queue: Data) -> int:
        """The number of items in the queue."""
        return _native.queue_length(self._keys, queue)


class Connection(Keys):
    """A job's keys, from connect(). As a context manager, it closes itself."""

    def close(self) -> None:
        """Disconnects, and ends the waits of other threads. Closing twice is harmless."""
        _native.close(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def connect(
    addr: str | None = None,
    job: str | None = None,
    *,
    token: str | None = None,
    timeout: Seconds = None,
    token_file: FilePath = None,
    tls_ca: FilePath = None,
    tls_cert: FilePath = None,
    tls_key: FilePath = None,
) -> Connection:
    """Opens a job's keys without joining it. What is None comes from the environment.

    Like join(), it waits for a store, and warns through the logger "muster" meanwhile.
    """
    shown = credentials(token, token_file, tls_ca, tls_cert, tls_key)
    return Connection(_native.connect(addr, job, *shown, timeout))
