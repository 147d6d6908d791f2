import array
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import muster
from support import ROOT, outcomes, program, together, wait_until


def open_comms(groups):
    return together(lambda group: group.comm(backend="store"), groups)


def test_a_mesh_gives_groups_without_communicators(worlds):
    groups = together(lambda w: w.mesh((2, 2), names=("dp", "tp")).group("tp"), worlds(4))
    assert [(group.rank, group.ranks) for group in groups] == [
        (0, [0, 1]),
        (1, [0, 1]),
        (0, [2, 3]),
        (1, [2, 3]),
    ]
    assert together(lambda g: g.broadcast(str(g.world.rank)), groups) == [b"0", b"0", b"2", b"2"]


def test_slices_share_the_meshs_groups(worlds):
    world = (ranks := worlds(4))[3]
    mesh = together(lambda world: world.mesh("dp=*,pp=1,tp=2"), ranks)[3]
    assert (mesh.shape, mesh.names, mesh.coord) == ((2, 1, 2), ("dp", "pp", "tp"), (1, 0, 1))
    assert mesh.parent is world
    assert mesh.slice(["pp", "tp"]).slice("tp").group() == mesh.group("tp") != mesh.group("dp")
    assert mesh.flatten(["dp", "tp"], "both").group("both").ranks == [0, 1, 2, 3]
    assert mesh.group("dp", indices=[0]) is mesh.comm("dp", [0]) is mesh.comm("dp{0}") is None
    assert mesh.group("dp,tp", [[1], None]) == mesh.group(indices=[[1], [0], None])
    assert mesh.group("dp,tp", [[1], None]) == mesh.group("tp")


def test_an_offset_leaves_ranks_out(worlds):
    meshes = together(lambda world: world.mesh((2,), offset=1), worlds(3))
    assert [mesh and mesh.coord for mesh in meshes] == [None, (0,), (1,)]


def test_different_shapes_are_a_mismatch(worlds):
    errors = outcomes(lambda world: world.mesh((1, 2) if world.rank else (2, 1)), worlds(2))
    assert [type(error) for error in errors] == [muster.Mismatch] * 2


def test_a_named_mesh_lasts_until_it_is_freed(worlds):
    (world,) = worlds(1)
    world.split(0).mesh((1,), name="model")
    mesh = world.find_mesh("model")
    assert mesh.group(0).ranks == [0]
    mesh.free()
    with pytest.raises(muster.Error, match="model"):
        world.find_mesh("model")


def test_one_call_frees_all_that_has_a_name(worlds):
    (world,) = worlds(1)
    unnamed = world.mesh(1, comms=True, backend="store")
    unnamed.group().mesh(1, name="inner")
    world.create_group("crew", [0]).mesh(1, name="model")
    world.free_named()
    for find, name in (
        (world.find_mesh, "inner"),
        (world.find_mesh, "model"),
        (world.find_group, "crew"),
    ):
        with pytest.raises(muster.Error, match=name):
            find(name)
    unnamed.check()


def test_a_mesh_can_open_its_communicators_at_once(worlds):
    def train(world):
        mesh = world.mesh((2, 2), ("dp", "tp"), comms=True, comm_whole=True, backend="store")
        mesh.check()
        sums = [array.array("i", [world.rank]) for _ in range(3)]
        for axes, numbers in zip(("dp", "tp", None), sums, strict=True):
            mesh.comm(axes).allreduce(numbers)
        return [numbers[0] for numbers in sums]

    assert together(train, worlds(4)) == [[2, 1, 6], [4, 1, 6], [2, 5, 6], [4, 5, 6]]


def test_communicators_are_opened_for_whole_axes_only(worlds):
    def open_part(world):
        return world.mesh((2,), ("dp",), comms="dp{0}", backend="store")

    for error in outcomes(open_part, worlds(2)):
        assert isinstance(error, muster.Error)
        assert "takes whole axes" in str(error)


def test_allreduce_on_every_type_and_reduction(worlds):
    comms = open_comms(worlds(2))

    def reduce(comm):
        for dtype in "int32", "int64", "float32", "float64":
            data = numpy.array([[2, -3], [5, 7]][comm.group.rank], dtype)
            out = numpy.zeros_like(data)
            for op, expected in ("sum", [7, 4]), ("product", [10, -21]), ("max", [5, 7]):
                comm.allreduce(data, op, out=out)
                assert out.tolist() == expected
            comm.allreduce(data, "min")
            assert data.tolist() == [2, -3]

    together(reduce, comms)
    assert (comms[0].backend, comms[0].device, comms[0].native) == ("store", None, None)


def test_broadcast_allgather_and_a_ring(worlds):
    def run(comm):
        rank = comm.group.rank
        shared, gathered, left = bytearray([rank]), bytearray(3), bytearray(1)
        comm.broadcast(shared, root=2)
        comm.allgather(bytes([rank]), gathered)
        comm.batch(sends=[(bytes([rank]), (rank + 1) % 3)], receives=[(left, (rank - 1) % 3)])
        return [*shared, *gathered, *left]

    results = together(run, open_comms(worlds(3)))
    assert results == [[2, 0, 1, 2, 2], [2, 0, 1, 2, 0], [2, 0, 1, 2, 1]]


def test_sizes_that_differ_on_the_store_are_blamed_on_world_ranks(worlds):
    comms = open_comms(together(lambda world: world.split(0, -world.rank), worlds(2)))
    errors = outcomes(lambda c: c.allreduce(array.array("i", [1] * (c.group.rank + 1))), comms)
    assert [(type(e), e.ranks) for e in errors] == [(muster.Mismatch, [1]), (muster.Mismatch, [0])]


def test_a_pair_involves_only_its_two_ranks(worlds):
    def talk(world):
        pair = world.pair(2 - world.rank, backend="store")
        assert pair == world.pair(2 - world.rank, backend="store")
        if pair.group.rank == 0:
            return pair.send(b"hello", 1)
        pair.receive(message := bytearray(5), 0)
        return message

    assert together(talk, worlds(3)[::2]) == [None, b"hello"]


def test_split_and_shrink_make_new_communicators(worlds):
    ranks = worlds(3)
    comms = open_comms(ranks)

    def split(comm):
        return comm.split(comm.group.split(None if comm.group.rank == 1 else 0))

    first, none, last = together(split, comms)
    assert none is None
    together(muster.Comm.check, [first, last])

    ranks[2].leave()
    survivors = together(lambda comm: comm.shrink(comm.group.shrink()), comms[:2])
    together(muster.Comm.check, survivors)
    assert survivors[0].group.ranks == [0, 1]


def test_abort_frees_a_thread_that_is_stuck(worlds):
    mesh, _ = together(lambda world: world.mesh(2, comms=True, backend="store"), worlds(2))
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(mesh.comm(0).receive, bytearray(1), 1)
        wait_until(stuck.running)
        mesh.abort()
        assert stuck.exception().status == "ABORTED"


def test_abort_frees_every_member_that_waits_in_a_collective_of_the_store(worlds, store):
    comms = open_comms(worlds(3))
    with ThreadPoolExecutor() as pool:
        stuck = [pool.submit(comm.allreduce, array.array("i", [1])) for comm in comms[:2]]
        wait_until(lambda: [wait["missing"] for wait in store.job("job")["waits"]] == ["2"])
        comms[0].abort()
        assert [each.exception().status for each in stuck] == ["ABORTED", "PEER_FAILED"]


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda c: c.allreduce(bytearray(4)), muster.Error, "int32, int64, float32 or float64"),
        (lambda c: c.allreduce(numpy.ones(1, ">f4")), muster.Error, ">f"),
        (lambda c: c.allreduce(numpy.ones(1), "mean"), muster.Error, "sum, product, max, min"),
        (lambda c: c.allreduce(numpy.ones(2), out=numpy.ones(1)), muster.Error, "has 8 bytes"),
        (lambda c: c.allreduce(numpy.ones(1), out=numpy.ones(1, int)), muster.Error, "types"),
        (lambda c: c.allgather(b"ab", bytearray(1)), muster.Error, "the result has 2"),
        (lambda c: c.broadcast(b"constant"), TypeError, "writable"),
        (lambda c: c.receive(numpy.array([None]), 0), muster.Error, "Python objects"),
        (lambda c: c.batch(receives=[(b"constant", 0)]), TypeError, "writable"),
        (lambda c: c.send(b"", 1), muster.Error, "1"),
        (lambda c: c.group.comm(nccl_config=b"short"), muster.Error, "ncclConfig_t"),
    ],
)
def test_a_bad_buffer_is_refused_and_the_communicator_still_works(worlds, call, kind, words):
    (comm,) = open_comms(worlds(1))
    with pytest.raises(kind, match=words):
        call(comm)
    comm.check()


def test_ucc_sums_and_gives_its_handles(store, processes):
    source = """
        import array, muster, sys
        try:
            comm = muster.join(sys.argv[1], "job", 2).comm(backend="ucc")
        except muster.Error as error:
            sys.exit(print(error) or (77 if error.status == "UNSUPPORTED" else 1))
        comm.allreduce(numbers := array.array("f", [1.5]))
        print(numbers[0], comm.native > 0, comm.ucc_context > 0)
    """
    workers = [processes.python(source, store.addr) for _ in range(2)]
    for worker in workers:
        worker.finish(code=None)
    if missing := [worker.out for worker in workers if worker.returncode == 77]:
        pytest.skip(missing[0])
    assert [worker.finish().out for worker in workers] == ["3.0 True True\n"] * 2


def test_the_example_runs_under_the_launcher(processes):
    launch = program("muster-run"), "--nproc-per-node=4", "--no-python", sys.executable
    job = processes.run(*launch, ROOT / "examples/estimate_pi.py")
    assert "pi is about 3.1415" in job.out
