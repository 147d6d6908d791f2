"""Type aliases and the base class that the other modules share."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

    from muster._native import Handle

Readable: TypeAlias = "ReadableBuffer | Any"  # NumPy declares its buffers only from Python 3.12.
Writable: TypeAlias = "WriteableBuffer | Any"
Data: TypeAlias = "str | ReadableBuffer"
Seconds: TypeAlias = float | str | timedelta | None
Ints: TypeAlias = Iterable[int]
FilePath: TypeAlias = "str | os.PathLike[str] | None"

# For a result that is None only if the arguments ask for it, so that callers need not check.
MaybeNone: TypeAlias = Any


def credentials(token: str | None, *files: FilePath) -> tuple[str | None, ...]:
    """The token and files of a config, as the binding takes them."""
    if isinstance(token, str):
        token = token.replace("\0", "\1")  # As bad, but refused without being quoted.
    return token, *(None if file is None else os.fspath(file) for file in files)


class Wrapper:
    """Stands for one of the library's objects. Two that stand for the same one are equal."""

    _handle: Handle

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Wrapper) and self._handle is other._handle

    def __hash__(self) -> int:
        return hash(self._handle)

    def __reduce__(self) -> str:
        raise TypeError(f"a muster.{type(self).__name__} cannot be pickled or copied")
