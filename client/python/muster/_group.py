"""Group, with its collectives and the calls that make groups, meshes and communicators."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Final, ParamSpec, TypeVar

from muster import _native
from muster._comm import Comm, CommOptions, comm_config
from muster._errors import Error
from muster._keys import Keys
from muster._layout import Axes, Shape, spell_axes, spell_shape
from muster._mesh import Mesh
from muster._network import Network
from muster._types import Data, Ints, MaybeNone, Seconds

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from muster._world import World

NODE_MASTERS: Final = -1
"""As `first` in Group.priority(): local rank 0 of every node goes first."""

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Group(Keys):
    """The caller's membership of an ordered set of ranks. Its keys are those of the generation.

    Collectives match by group and name, and a name can be used again and again. A collective has
    one outcome for all: if one member passes a bad argument, the others get an error too.
    Ranks in arguments are ranks of the group. Ranks in errors are world ranks.
    """

    world: World
    rank: int
    size: int
    name: str
    is_master: bool
    """Whether the caller is rank 0 of this group."""
    is_last: bool
    is_node_master: bool
    """Whether the caller is local rank 0 of its node."""

    def __init__(self, handle: _native.Handle, world: World) -> None:
        super().__init__(_native.keys(handle, False))
        self._handle = handle
        self.world = world
        facts = _native.group_facts(handle)
        self.rank, self.size, name, self.is_master, self.is_last, self.is_node_master = facts
        self.name = name.decode(errors="replace")

    def __repr__(self) -> str:
        return f"<muster.{type(self).__name__} {self.name}: rank {self.rank} of {self.size}>"

    def _child(self, handle: _native.Handle | None) -> Group | MaybeNone:
        return None if handle is None else Group(handle, self.world)

    @property
    def ranks(self) -> list[int]:
        """The members' world ranks, in group order. After a split, the first use asks the store."""
        return _native.group_ranks(self._handle)

    def translate_rank(self, rank: int, to: Group) -> int | None:
        """The rank in `to` of this group's member `rank`, if it has one."""
        return _native.translate_rank(self._handle, rank, to._handle)

    def free(self) -> None:
        """Frees the group with its meshes and communicators.

        It does nothing to the world, or to a group that a mesh owns.
        """
        if self != self.world:
            _native.close(self._handle)

    # Collectives

    def barrier(self, name: str | None = None, *, timeout: Seconds = None) -> None:
        """Waits until every member has called it."""
        _native.barrier(self._handle, name, timeout)

    def broadcast(
        self,
        data: Data | None = None,
        root: int = 0,
        *,
        name: str | None = None,
        timeout: Seconds = None,
    ) -> bytes:
        """Gives every member the root's `data`. That of the others is ignored."""
        return _native.broadcast(self._handle, name, timeout, root, data)

    def allgather(
        self, data: Data, *, name: str | None = None, timeout: Seconds = None
    ) -> list[bytes]:
        """Gives every member everyone's `data`, in group order."""
        return _native.allgather(self._handle, name, timeout, data)

    # New groups

    def split(
        self, color: int | None, key: int = 0, *, name: str | None = None, timeout: Seconds = None
    ) -> Group | MaybeNone:
        """Groups the members of each colour, ordered by key and then by rank. All of them call.

        A colour of None or -1 joins no group, and returns None.
        """
        return self._child(_native.split(self._handle, name, timeout, color, key))

    def split_ranks(
        self, ranks: Ints, *, name: str | None = None, timeout: Seconds = None
    ) -> Group | MaybeNone:
        """Every member passes the ranks of its own new group in order, or none to get None."""
        return self._child(_native.split_ranks(self._handle, name, timeout, ranks))

    def split_node(self, *, name: str | None = None, timeout: Seconds = None) -> Group:
        """Groups the members of each node. All of them call."""
        return self._child(_native.split_node(self._handle, name, timeout))

    def shrink(self, *, name: str | None = None, timeout: Seconds = None) -> Group:
        """Groups the survivors, once each member has called or is gone."""
        return self._child(_native.shrink(self._handle, name, timeout))

    def create_group(self, name: str, ranks: Ints, *, timeout: Seconds = None) -> Group:
        """Makes a named group, which lasts until free(). Only its members call."""
        return self._child(_native.group_create(self._handle, name, ranks, timeout))

    def find_group(self, name: str) -> Group:
        """A group that the caller made with create_group()."""
        return self._child(_native.group_find(self._handle, name))

    # Meshes and communicators

    def mesh(
        self,
        shape: Shape,
        names: Iterable[str] | None = None,
        *,
        name: str | None = None,
        timeout: Seconds = None,
        first_fastest: bool = False,
        offset: int | None = None,
        arrangement: Ints | None = None,
        comms: bool | Axes = False,
        comm_whole: bool = False,
        **options: Unpack[CommOptions],
    ) -> Mesh | MaybeNone:
        """Lays a mesh over the group; see Layout. All members call, and one size may be -1.

        name: for find_mesh(). A named mesh lasts until free().
        comms: the axes that each get a communicator now, in the same round trip; True for all.
            By default none is opened until Mesh.comm() asks for it.
        comm_whole: whether one more communicator spans the whole mesh.
        options: for the communicators that are opened now; see CommOptions.

        Returns None if `offset` or `arrangement` leaves the caller out.
        """

        def prepare() -> tuple[object, ...]:
            axes = None if comms is True else "" if comms is False else spell_axes(comms)
            config = comm_config(**options)
            if options and axes == "" and not comm_whole:
                raise Error(
                    f"{' and '.join(options)} would have no effect, as the mesh opens no"
                    " communicator now; add comms=True, or pass that to Mesh.comm()"
                )
            layout = first_fastest, offset, arrangement
            return spell_shape(shape, names), axes, comm_whole, *layout, *config

        handle = _native.mesh_open(self._handle, name, timeout, prepare)
        return None if handle is None else Mesh(handle, self.world)

    def find_mesh(self, name: str) -> Mesh:
        """A mesh that the caller opened under this name."""
        return Mesh(_native.mesh_find(self._handle, name), self.world)

    def comm(self, *, timeout: Seconds = None, **options: Unpack[CommOptions]) -> Comm:
        """The group's communicator. The first time, every member calls and it is opened."""
        handle = _native.comm_open(self._handle, lambda: (timeout, *comm_config(**options)))
        return Comm(handle, self.world)

    def pair(self, peer: int, *, timeout: Seconds = None, **options: Unpack[CommOptions]) -> Comm:
        """Like comm(), for the caller and `peer` alone. The lower of them is rank 0 in it."""
        handle = _native.comm_pair(self._handle, peer, lambda: (timeout, *comm_config(**options)))
        return Comm(handle, self.world)

    def profile(self, *, timeout: Seconds = None, **options: Unpack[CommOptions]) -> Network:
        """Measures the links between the members. All of them call, and get the same result."""
        return Network(_native.profile(self._handle, lambda: (timeout, *comm_config(**options))))

    # Coordination

    def print_on_master(self, *values: object, **options: Any) -> None:
        """print() and flush, on rank 0 of the group only."""
        if self.is_master:
            print(*values, **{"flush": True, **options})

    def print_on_node_master(self, *values: object, **options: Any) -> None:
        """print() and flush, on local rank 0 of each node only."""
        if self.is_node_master:
            print(*values, **{"flush": True, **options})

    def on_master_only(
        self, function: Callable[_Arguments, _Result]
    ) -> Callable[_Arguments, _Result | None]:
        """A decorator. On all but rank 0 of the group, the function does nothing."""

        @functools.wraps(function)
        def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result | None:
            return function(*args, **kwargs) if self.is_master else None

        return wrapper

    @contextlib.contextmanager
    def priority(
        self, name: str | None = None, *, first: int = 0, timeout: Seconds = None
    ) -> Iterator[None]:
        """A block that rank `first` runs before the others do, say to fill a cache.

        If it raises there, the others get an Error that quotes the exception, and do not run it.
        """
        _native.priority_begin(self._handle, name, timeout, first)
        try:
            yield
        except BaseException as failure:
            with contextlib.suppress(Error):
                _native.priority_end(self._handle, name, timeout, first, repr(failure))
            raise
        _native.priority_end(self._handle, name, timeout, first, None)

    def health(self) -> None:
        """Raises if a member is lost or the job is aborted. While all is well, it asks nobody."""
        _native.health(self._handle)
