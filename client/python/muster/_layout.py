"""Layout, the arithmetic of a mesh, and how shapes and axes are passed to the C library."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from typing import Any, Literal, SupportsIndex, TypeAlias

from muster import _native
from muster._errors import Error
from muster._types import Ints, MaybeNone, Wrapper

Shape: TypeAlias = str | int | Ints
Axes: TypeAlias = str | int | Iterable[str | int]
Indices: TypeAlias = Ints | Iterable[Ints | None] | None


def _listed(items: Any) -> list[Any]:
    """One name or number counts as a list of one."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _number(number: SupportsIndex) -> str:
    return str(operator.index(number))


def _name(name: str) -> str:
    """Keeps a name from passing for the punctuation around it."""
    if not re.fullmatch(r"\w+", name):
        raise Error(f"{name!r} cannot name an axis; use letters, digits and underscores")
    return name


def _is_choice(item: object) -> bool:
    return item is None or (isinstance(item, Iterable) and not isinstance(item, str))


def spell_shape(shape: Shape, names: str | Iterable[str] | None) -> str:
    """Writes a shape as the C library reads it."""
    if isinstance(shape, str):
        if names is not None:
            raise Error('a shape that is text holds its own names, as in "dp=2,tp=4"')
        return shape
    sizes = [_number(size) for size in _listed(shape)]
    if names is None:
        return ",".join(sizes)
    names = _listed(names)
    if len(names) != len(sizes):
        raise Error(f"the shape has {len(sizes)} axes but there are {len(names)} names")
    return ",".join(f"{_name(name)}={size}" for name, size in zip(names, sizes, strict=True))


def spell_axes(axes: Axes, indices: Indices = None) -> str:
    """Writes a choice of axes as the C library reads it."""
    if isinstance(axes, str):
        if indices is None:
            return axes
        axes = re.split(r"[,+\-\s]+", axes.strip())
    words = [_name(axis) if isinstance(axis, str) else _number(axis) for axis in _listed(axes)]
    if indices is None:
        return ",".join(words)
    choices: list[Any] = list(indices)
    if len(words) == 1 and not any(map(_is_choice, choices)):
        choices = [choices]
    if len(choices) != len(words) or not all(map(_is_choice, choices)):
        raise Error(f"indices needs a list or None for each of {len(words)} axes, not {choices}")
    return ",".join(
        word if choice is None else f"{word}{{{','.join(map(_number, choice))}}}"
        for word, choice in zip(words, choices, strict=True)
    )


class Layout(Wrapper):
    """Ranks laid out along axes: arithmetic only, with no store.

    A shape is sizes, such as (2, 4), or text, such as "dp=2,tp=4". An `axes` argument is a name or
    number, a list of them, or text such as "dp,tp". `indices` keeps only some indices of each axis:
    one list, or None for all, to each entry of `axes`.
    """

    shape: tuple[int, ...]
    names: tuple[str, ...]
    """An axis that was given no name goes by its number."""
    size: int

    def __init__(
        self,
        shape: Shape,
        names: Iterable[str] | None = None,
        *,
        rank_count: int | None = None,
        first_fastest: bool = False,
        offset: int | None = None,
        arrangement: Ints | None = None,
    ) -> None:
        """Makes a layout from a shape.

        rank_count: how many ranks there are. With it, one size may be -1, for those that are left.
        first_fastest: neighbouring cells differ on the first axis instead of the last.
        offset: the rank in the first cell.
        arrangement: in place of `offset`, the rank in each cell.
        """
        text = spell_shape(shape, names)
        self._describe(_native.layout_new(text, rank_count, first_fastest, offset, arrangement))

    @classmethod
    def _of(cls, handle: _native.Handle) -> Layout:
        layout = cls.__new__(cls)
        layout._describe(handle)
        return layout

    def _describe(self, handle: _native.Handle) -> None:
        self._handle = handle
        self._text, self.size, axis_count = _native.layout_facts(handle)
        axes = [_native.layout_axis(handle, axis) for axis in range(axis_count)]
        self.names = tuple(name for name, _ in axes)
        self.shape = tuple(size for _, size in axes)

    def __repr__(self) -> str:
        return f"<muster.Layout {self._text}>"

    @property
    def arrangement(self) -> list[int]:
        """The rank in each cell."""
        return self.groups(range(len(self.shape)))[0]

    def unravel(self, rank: int) -> tuple[int, ...]:
        """The coordinate of a rank."""
        return tuple(_native.layout_unravel(self._handle, rank))

    def ravel(self, coord: Ints, mode: Literal["raise", "wrap", "clip"] = "raise") -> int:
        """The rank at a coordinate. `mode` says what becomes of one that is off its axis."""
        return _native.layout_ravel(self._handle, coord, mode)

    def groups(self, axes: Axes, indices: Indices = None) -> list[list[int]]:
        """Every group along `axes`: the sets of ranks that agree on all the other axes."""
        ranks, size = _native.layout_groups(self._handle, spell_axes(axes, indices))
        return [ranks[start : start + size] for start in range(0, len(ranks), size)]

    def place(self, axes: Axes, rank: int, indices: Indices = None) -> tuple[int, int] | MaybeNone:
        """Which of groups() has `rank`, and where in it. None if `indices` leave it out."""
        return _native.layout_place(self._handle, spell_axes(axes, indices), rank)

    def slice(self, axes: Axes, rank: int) -> Layout:
        """The part that holds `rank` and spans `axes`. Its cells keep their ranks."""
        return Layout._of(_native.layout_slice(self._handle, spell_axes(axes), rank))

    def flatten(self, axes: Axes, rank: int, name: str | None = None) -> Layout:
        """The same part as one axis, by default named like "dp_cp"."""
        return Layout._of(_native.layout_flatten(self._handle, spell_axes(axes), rank, name))
