"""The four ranks of test_bridge.py. They are forked, so that PyTorch is imported once."""

import multiprocessing
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import muster
from muster.torch import Store, device_mesh, process_group


def assert_members(group, ranks):
    """By what PyTorch says, and by what the group does."""
    assert isinstance(group, dist.ProcessGroup)
    assert dist.get_process_group_ranks(group) == ranks
    gathered = [torch.tensor([-1]) for _ in ranks]
    dist.all_gather(gathered, torch.tensor([dist.get_rank()]), group)
    assert [each.item() for each in gathered] == ranks
    first = torch.tensor([dist.get_rank()])
    dist.broadcast(first, ranks[0], group)
    assert first.item() == ranks[0]


def assert_bridged(mesh, ranks):
    bridged = device_mesh(mesh)
    assert isinstance(bridged, DeviceMesh)
    assert (bridged.mesh.tolist(), bridged.mesh_dim_names) == (ranks, mesh.names)
    assert tuple(bridged.get_coordinate()) == mesh.coord
    for axis, index in zip(mesh.names, mesh.coord, strict=True):
        assert bridged[axis].get_local_rank() == index
        assert_members(bridged[axis].get_group(), mesh.group(axis).ranks)


def train(mesh=None):
    """The loss on the whole batch after each step. With a mesh, each replica trains on half."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))
    inputs, targets = torch.randn(2, 8, 4)
    share = slice(None)
    if mesh is not None:
        parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
        fully_shard(model, mesh=mesh["dp"])
        share = slice(mesh["dp"].get_local_rank(), None, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        errors = (model(inputs) - targets).square()
        errors[share].mean().backward()
        optimizer.step()
        losses.append(errors.mean().item())
    return losses


def missing(world):
    mesh = world.mesh("dp=2,tp=2")
    if world.rank == 0:
        with pytest.raises(muster.Timeout, match="passes None") as caught:
            device_mesh(mesh, timeout=0.05)
        assert caught.value.ranks == [1, 2, 3]
    assert not dist.is_initialized()


def renumbered(world):
    rank = [0, 1, 3, 2][world.rank]
    dist.init_process_group("gloo", store=Store(world), rank=rank, world_size=4)
    with pytest.raises(muster.Mismatch, match="rank 2 of 4 is rank 3 of 4") as caught:
        process_group(world)
    assert caught.value.ranks == [2, 3]


def outsiders(world):
    group = world.split(None if world.rank == 1 else 0, key=-world.rank)
    bridged = process_group(group)
    assert (dist.get_backend(), dist.get_rank()) == ("gloo", world.rank)
    if world.rank == 1:
        assert bridged is None
    else:
        assert_members(bridged, [3, 2, 0])
    if mesh := world.mesh("dp=1,tp=2", offset=1):
        assert_bridged(mesh, [[1, 2]])
    assert device_mesh(None) is None
    # The ranks have now made different numbers of groups, which must not confuse later ones.
    assert_members(dist.new_group(), [0, 1, 2, 3])
    assert_members(process_group(world.split(0, key=-world.rank)), [3, 2, 1, 0])


def layouts(world):
    mesh = world.mesh("dp=2,tp=2", arrangement=[3, 0, 1, 2])
    assert_bridged(mesh, [[3, 0], [1, 2]])
    assert_bridged(mesh.slice("tp"), mesh.group("tp").ranks)
    assert_bridged(mesh.flatten("dp,tp"), [3, 0, 1, 2])
    assert_bridged(world.mesh((2, 2), first_fastest=True), [[0, 2], [1, 3]])
    assert_bridged(world.split(0, key=-world.rank).mesh("dp=2,tp=2"), [[3, 2], [1, 0]])


def twice(world):
    mesh = world.mesh("dp=2,tp=2")
    for _ in range(2):
        bridged = device_mesh(mesh)
        if world.rank == 2:
            assert device_mesh(mesh) == bridged
            assert process_group(mesh.group("tp")) is bridged.get_group("tp")
        assert_members(bridged.get_group("tp"), mesh.group("tp").ranks)
        assert process_group(world) is dist.group.WORLD
        world.barrier()
        dist.destroy_process_group()


def mistakes(world):
    process_group(world)
    mesh = world.mesh("dp=2,tp=2")
    with pytest.raises(muster.Mismatch, match=r"dp=2,tp=2.* but rank 3 for dp_tp=4") as caught:
        device_mesh(mesh.flatten("dp,tp") if world.rank == 3 else mesh)
    assert caught.value.ranks == [3]
    with pytest.raises(TypeError, match=r"expected a muster\.Group"):
        process_group(mesh)
    with pytest.raises(TypeError, match=r"expected a muster\.Mesh"):
        device_mesh(world)
    with pytest.raises(muster.Error, match="'gpu' is no device type"):
        device_mesh(mesh, "gpu")
    if world.rank == 0:
        with pytest.raises(muster.Timeout) as caught:
            process_group(mesh.group("dp"), timeout=0.05)
        assert caught.value.ranks == [2]


def training(world):
    losses = train(device_mesh(world.mesh("dp=2,tp=2")))
    assert losses == train(init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp")))
    assert losses == pytest.approx(train(), rel=1e-5)
    assert losses[-1] < losses[0]
    shuffled = world.mesh("dp=2,tp=2", arrangement=[3, 0, 1, 2])
    assert train(device_mesh(shuffled)) == pytest.approx(losses, rel=1e-5)


def play(rank, addr, manual):
    for scenario in missing, renumbered, outsiders, layouts, twice, mistakes, training:
        world = muster.join(addr, scenario.__name__, 4, rank, timeout=60)
        scenario(world)
        world.barrier("end")
        if dist.is_initialized():
            dist.destroy_process_group()
        world.leave()
        print(f"passed: {scenario.__name__}\n", end="", flush=True)
    names = {}
    exec(manual.replace("join()", f"join({addr!r}, 'manual', 4, {rank}, timeout=60)"), names)
    assert names["mesh"].mesh.tolist() == [[0, 1], [2, 3]]
    assert_members(names["node"], names["world"].split_node().ranks)
    names["world"].barrier()
    names["world"].leave()


if __name__ == "__main__":
    import torch._dynamo  # Each rank's optimizer would import it.

    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=play, args=(rank, *sys.argv[1:])) for rank in range(4)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))
