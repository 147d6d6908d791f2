"""Mesh, a group laid out along axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from muster import _native
from muster._comm import Comm, CommOptions
from muster._layout import Axes, Indices, Layout, spell_axes
from muster._types import MaybeNone, Seconds, Wrapper

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from muster._group import Group
    from muster._world import World


class Mesh(Wrapper):
    """A group laid out along axes, from Group.mesh(). Layout explains `axes` and `indices`."""

    parent: Group
    layout: Layout
    """Its ranks are ranks of `parent`."""
    shape: tuple[int, ...]
    names: tuple[str, ...]
    coord: tuple[int, ...]
    """The caller's coordinate."""

    def __init__(self, handle: _native.Handle, world: World) -> None:
        self._handle = handle
        self.parent = world._wrap(_native.mesh_parent(handle))
        self.layout = Layout._of(_native.mesh_layout(handle))
        self.shape, self.names = self.layout.shape, self.layout.names
        self.coord = self.layout.unravel(self.parent.rank)

    def __repr__(self) -> str:
        return f"<muster.Mesh {self.layout._text} at {self.coord}>"

    def group(self, axes: Axes | None = None, indices: Indices = None) -> Group | MaybeNone:
        """The caller's group along `axes`, or the whole mesh. It asks nobody.

        Returns None if `indices` leave the caller out.
        """
        text = spell_axes(self.names if axes is None else axes, indices)
        handle = _native.mesh_group(self._handle, text)
        return None if handle is None else self.parent.world._wrap(handle)

    def comm(
        self,
        axes: Axes | None = None,
        indices: Indices = None,
        *,
        timeout: Seconds = None,
        **options: Unpack[CommOptions],
    ) -> Comm | MaybeNone:
        """Short for `group(axes, indices).comm()`, or None if there is no such group."""
        group = self.group(axes, indices)
        return None if group is None else group.comm(timeout=timeout, **options)

    def slice(self, axes: Axes) -> Mesh:
        """The caller's part of the mesh along `axes`. It shares groups and communicators."""
        return Mesh(_native.mesh_slice(self._handle, spell_axes(axes)), self.parent.world)

    def flatten(self, axes: Axes, name: str | None = None) -> Mesh:
        """The same part as one axis, by default named like "dp_cp"."""
        return Mesh(_native.mesh_flatten(self._handle, spell_axes(axes), name), self.parent.world)

    def check(self, *, timeout: Seconds = None) -> None:
        """Comm.check() on each axis that has a communicator, and on the whole. All members call."""
        _native.mesh_check(self._handle, timeout)

    def abort(self) -> None:
        """Comm.abort() on every communicator of the mesh."""
        _native.mesh_abort(self._handle)

    def free(self) -> None:
        """Frees the mesh with its name, slices, groups and communicators."""
        _native.close(self._handle)
