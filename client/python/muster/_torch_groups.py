"""Muster's groups and meshes as PyTorch's ProcessGroup and DeviceMesh."""

from __future__ import annotations

import itertools
import json
import weakref
from typing import overload

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d
from torch.distributed.device_mesh import DeviceMesh

from muster import Error, Group, Mesh, Mismatch, Timeout, World
from muster._torch_store import Store
from muster._types import Seconds
from muster._world import worlds

# By group and device type. PyTorch holds each one until it is destroyed.
_process_groups: weakref.WeakValueDictionary[tuple[Group, str], dist.ProcessGroup]
_process_groups = weakref.WeakValueDictionary()
_agreed_meshes: set[tuple[Mesh, str]] = set()
_agreements = itertools.count()


def _usual_device_type() -> str:
    return next((kind for kind in ("cuda", "xpu") if getattr(torch, kind).is_available()), "cpu")


def _usual_backend(device_type: str) -> str:
    backends = dist.Backend.default_device_backend_map
    if device_type not in backends:
        raise Error(f"{device_type!r} is no device type; PyTorch has {', '.join(sorted(backends))}")
    return backends[device_type]


def _backend(device_type: str) -> str:
    served = {device.type for device in c10d._get_default_group()._device_types}
    backend = dist.get_backend()
    # gloo takes GPU tensors too, but through the host.
    suits = device_type in served and (device_type == "cpu" or backend != "gloo")
    return backend if suits else _usual_backend(device_type)


def _choose_device(world: World, device_type: str) -> None:
    devices = getattr(torch, device_type, None)
    if not devices or not hasattr(devices, "is_initialized"):
        return
    has_chosen = devices.is_initialized()
    # Asking for a GPU's properties initialises CUDA too. From 2.8, choosing one opens its context.
    if has_chosen and device_type == "cuda" and torch.__version__ >= "2.8":
        is_open = torch._C._cuda_hasPrimaryContext  # type: ignore[attr-defined,unused-ignore]
        has_chosen = devices.current_device() != 0 or is_open(0)
    if not has_chosen:
        devices.set_device(0 if devices.device_count() == 1 else world.local_rank)


def _agree(group: Group, call: str, options: str, timeout: Seconds) -> str:
    """Checks that all members ask for the same. Returns a name that no other call gets."""
    world = group.world
    place = [dist.get_rank(), dist.get_world_size()] if dist.is_initialized() else None
    conflict = None if place in (None, [world.rank, world.size]) else place
    answers = group.allgather(
        json.dumps([next(_agreements), options, conflict]), name=f"torch.{call}", timeout=timeout
    )
    numbers, requests, conflicts = zip(*map(json.loads, answers), strict=True)
    ranks = group.ranks
    if odd := {rank: conflict for rank, conflict in zip(ranks, conflicts, strict=True) if conflict}:
        rank, (torch_rank, torch_size) = min(odd.items())
        message = (
            f"rank {rank} of {world.size} is rank {torch_rank} of {torch_size} in PyTorch's default"
            " process group; give init_process_group() the world's rank and size, or leave it out"
        )
        raise Mismatch(message, "MISMATCH", sorted(odd), len(odd))
    if odd := {
        rank: other for rank, other in zip(ranks, requests, strict=True) if other != requests[0]
    }:
        rank, other = min(odd.items())
        message = (
            f"rank {ranks[0]} asks PyTorch for {requests[0]}, but rank {rank} for {other};"
            f" all members of {group.name} must ask for the same"
        )
        raise Mismatch(message, "MISMATCH", sorted(odd), len(odd))
    return f"muster_{ranks[0]}_{numbers[0]}"


def _start(group: Group | None, device_type: str, timeout: Seconds) -> None:
    """Makes the default process group, unless there is one."""
    if group is None and dist.is_initialized():
        return
    if group is None and len(worlds) != 1:
        raise Error(
            f"this process is in {len(worlds)} worlds, so None does not say whose ranks PyTorch's"
            " default process group is to have; call process_group(world) first"
        )
    world = next(iter(worlds)) if group is None else group.world
    backend = _usual_backend(device_type)
    _choose_device(world, device_type)
    if dist.is_initialized():
        return
    try:
        name = _agree(world, "init_process_group", backend, timeout)
    except Timeout as error:
        error.args = (
            f"{error}\nThe first call makes PyTorch's default process group, so every rank must"
            " make it. A rank outside the group or mesh passes None.",
        )
        raise
    store = dist.PrefixStore(name, Store(world))
    # Unless told, NCCL's newer backend takes the GPU from LOCAL_RANK or the rank.
    device = torch.device("cuda", torch.cuda.current_device()) if device_type == "cuda" else None
    dist.init_process_group(
        backend, store=store, rank=world.rank, world_size=world.size, device_id=device
    )


def _new_group(ranks: list[int], backend: str, name: str) -> dist.ProcessGroup:
    """Like dist.new_group(), but only for the members, and in their order.

    dist.new_group() names a group after a count of its calls, even with use_local_synchronization.
    Once only some ranks have called it, they wait for each other under different names.
    """
    default = c10d._get_default_group()
    # With a device bound, PyTorch would split the default communicator, which takes every rank.
    device, default.bound_device_id = default.bound_device_id, None
    try:
        made, _ = c10d._new_process_group_helper(
            len(ranks),
            ranks.index(default.rank()),
            ranks,
            dist.Backend(backend),
            c10d._get_default_store(),
            name,  # type: ignore[arg-type]
            timeout=c10d._get_default_timeout(dist.Backend(backend)),
            device_id=device if backend == dist.get_backend() else None,
        )
    finally:
        default.bound_device_id = device
    assert isinstance(made, dist.ProcessGroup)
    c10d._world.pg_group_ranks[made] = {rank: place for place, rank in enumerate(ranks)}
    return made


@overload
def process_group(
    group: Group, device_type: str | None = None, *, timeout: Seconds = None
) -> dist.ProcessGroup: ...
@overload
def process_group(
    group: None, device_type: str | None = None, *, timeout: Seconds = None
) -> None: ...
def process_group(
    group: Group | None, device_type: str | None = None, *, timeout: Seconds = None
) -> dist.ProcessGroup | None:
    """A ProcessGroup of the group's members, in their order. The first time, all of them call.

    If PyTorch has no default process group, this makes it, and then the whole world calls: a rank
    that has no group passes None, and gets None.

    device_type: by default that of the GPUs that PyTorch sees, or else "cpu".
    timeout: how long to wait for the others to call.
    """
    if not isinstance(group, Group | None):
        raise TypeError(f"expected a muster.Group, such as mesh.group('tp'), not {group!r}")
    device_type = device_type or _usual_device_type()
    _start(group, device_type, timeout)
    if group is None:
        return None
    made = _process_groups.get((group, device_type))
    if made is None or made not in c10d._world.pg_map:
        backend = _backend(device_type)
        name = _agree(group, "process_group", f"{backend} on {device_type}", timeout)
        if group == group.world and backend == dist.get_backend():
            made = c10d._get_default_group()
        else:
            made = _new_group(group.ranks, backend, name)
        _process_groups[group, device_type] = made
    return made


@overload
def device_mesh(
    mesh: Mesh, device_type: str | None = None, *, timeout: Seconds = None
) -> DeviceMesh: ...
@overload
def device_mesh(mesh: None, device_type: str | None = None, *, timeout: Seconds = None) -> None: ...
def device_mesh(
    mesh: Mesh | None, device_type: str | None = None, *, timeout: Seconds = None
) -> DeviceMesh | None:
    """A DeviceMesh with the mesh's ranks and names. Each axis is a process_group(); see there."""
    if not isinstance(mesh, Mesh | None):
        raise TypeError(f"expected a muster.Mesh, such as world.mesh('dp=*,tp=2'), not {mesh!r}")
    device_type = device_type or _usual_device_type()
    _start(None if mesh is None else mesh.parent, device_type, timeout)
    if mesh is None:
        return None
    if (mesh, device_type) not in _agreed_meshes:
        # Axis by axis, a rank would be blamed that is only waiting for another.
        _agree(mesh.group(), "device_mesh", f"{mesh.layout._text} on {device_type}", timeout)
        _agreed_meshes.add((mesh, device_type))
    groups = [process_group(mesh.group(axis), device_type, timeout=timeout) for axis in mesh.names]
    ranks = mesh.parent.ranks
    cells = [ranks[mesh.layout.ravel(at)] for at in itertools.product(*map(range, mesh.shape))]
    grid = torch.tensor(cells, device="cpu").reshape(mesh.shape)
    return DeviceMesh.from_group(groups, device_type, grid, mesh_dim_names=mesh.names)
