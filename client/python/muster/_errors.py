"""The exceptions that Muster raises."""

from collections.abc import Iterable


class Error(Exception):
    """A call failed. The message gives the cause and the remedy."""

    __module__ = "muster"

    status: str
    """The C library's status without its prefix, such as "ABORTED" or "NOT_FOUND"."""
    ranks: list[int]
    """The world ranks at fault. A very long and irregular list is cut short."""
    rank_count: int
    """How many ranks are at fault."""

    def __init__(
        self, message: str, status: str = "INVALID", ranks: Iterable[int] = (), rank_count: int = 0
    ) -> None:
        super().__init__(message)
        self.status = status
        self.ranks = list(ranks)
        self.rank_count = rank_count


class Timeout(Error):
    """The deadline passed. `ranks` were missing."""

    __module__ = "muster"


class PeerLost(Error):
    """`ranks` were needed, but have died or left."""

    __module__ = "muster"


class Mismatch(Error):
    """Members disagree. The message shows both sides."""

    __module__ = "muster"


_SUBCLASSES = {"TIMEOUT": Timeout, "PEER_LOST": PeerLost, "MISMATCH": Mismatch}


def make_error(status: str, message: bytes, ranks: list[int], rank_count: int) -> Error:
    """How the extension turns a muster_error into an exception."""
    status = status.removeprefix("MUSTER_")
    return _SUBCLASSES.get(status, Error)(
        message.decode(errors="replace"), status, ranks, rank_count
    )
