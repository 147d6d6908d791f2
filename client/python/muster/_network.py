"""Network, the links that Group.profile() measured."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from muster import _native
from muster._layout import Axes, Layout, Shape, spell_axes, spell_shape
from muster._types import Wrapper


class Link(NamedTuple):
    """One way, with nothing else on it, B bytes take `latency + B * time_per_byte` seconds."""

    latency: float
    time_per_byte: float


class Level(NamedTuple):
    """A division of the ranks into islands, such as hosts or racks."""

    link: Link
    """Between the ranks of one island that share none at an earlier level."""
    islands: list[list[int]]


def _along(layout: Layout | None, axes: Axes | None) -> tuple[_native.Handle | None, str | None]:
    if not isinstance(layout, Layout | None):
        raise TypeError(f"expected a Layout, such as mesh.layout, not {type(layout).__name__}")
    return None if layout is None else layout._handle, None if axes is None else spell_axes(axes)


class Network(Wrapper):
    """What Group.profile() measured. Ranks are those of that group."""

    size: int
    levels: list[Level]
    """The fastest first. The last has one island."""
    rounds: int
    """How many rounds of pairs measuring took."""

    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle
        self.size, level_count, self.rounds = _native.network_facts(handle)
        self.levels = [self._level(number) for number in range(level_count)]

    def _level(self, number: int) -> Level:
        link, island_of = _native.network_level(self._handle, number)
        islands: list[list[int]] = [[] for _ in set(island_of)]
        for rank, island in enumerate(island_of):
            islands[island].append(rank)
        return Level(Link(*link), islands)

    def __repr__(self) -> str:
        counts = [len(level.islands) for level in self.levels]
        return f"<muster.Network of {self.size} ranks, with {counts} islands by level>"

    def link(self, rank: int, peer: int) -> Link:
        """The link between two ranks. Between a rank and itself, both figures are 0."""
        return Link(*_native.network_link(self._handle, rank, peer))

    def axis(self, layout: Layout, axes: Axes) -> Link:
        """The slowest link within any group along `axes`."""
        return Link(*_native.network_axis(*_along(layout, axes), self._handle))

    def cost(
        self,
        collective: Literal["allreduce", "allgather", "reduce_scatter", "all_to_all"],
        size: int,
        layout: Layout | None = None,
        axes: Axes | None = None,
    ) -> float:
        """The estimated seconds of a collective along `axes`, or else over all ranks.

        size: the bytes of the larger of one rank's input and output.
        """
        return _native.network_cost(*_along(layout, axes), self._handle, collective, size)

    def best_mesh(self, shape: Shape | None = None, names: Iterable[str] | None = None) -> Layout:
        """Arranges the ranks with the fastest links along the last axis.

        Without a shape, it chooses an axis for each level, as far as the islands divide evenly.
        Pass the result's `shape` and `arrangement` to Group.mesh().
        """
        if shape is None and names is not None:
            shape = self.best_mesh().shape
        text = None if shape is None else spell_shape(shape, names)
        return Layout._of(_native.best_mesh(self._handle, text))
