"""Even an argument that never reaches the C library leaves no peer waiting."""

import pytest

import muster
from support import outcomes, together


def broken_list():
    yield 0
    raise LookupError("no such stage")


def good_split(world):
    return world.split(0, 0)


def good_list(world):
    return world.split_ranks([0, 1])


def good_mesh(world):
    return world.mesh((2,))


def good_pair(world):
    return world.pair(1 - world.rank, backend="store")


def good_creation(world):
    return world.create_group("stage", [0, 1])


def comm(world):
    return world.comm(backend="store")


@pytest.mark.parametrize(
    ("good", "bad", "kind"),
    [
        (good_split, lambda w: w.split(-7, 0), muster.Error),
        (good_split, lambda w: w.split(2**40, 0), muster.Error),
        (good_split, lambda w: w.split("red", 0), TypeError),
        (good_list, lambda w: w.split_ranks([1, 5]), muster.Error),
        (good_list, lambda w: w.split_ranks([1, 1]), muster.Error),
        (good_list, lambda w: w.split_ranks([0]), muster.Error),
        (good_list, lambda w: w.split_ranks(None), TypeError),
        (good_list, lambda w: w.split_ranks(broken_list()), LookupError),
        (good_mesh, lambda w: w.mesh((3,)), muster.Error),
        (good_mesh, lambda w: w.mesh((2,), names=("a", "b")), muster.Error),
        (good_mesh, lambda w: w.mesh((2,), backend="nccl"), muster.Error),
        (good_mesh, lambda w: w.mesh((2.0,)), TypeError),
        (good_mesh, lambda w: w.mesh((2,), colour=1), TypeError),
        (lambda w: w.barrier(), lambda w: w.barrier(timeout=-1), muster.Error),
        (lambda w: w.barrier("b"), lambda w: w.barrier("b", timeout="soon"), muster.Error),
        (lambda w: w.allgather(b""), lambda w: w.allgather(5), TypeError),
        (lambda w: w.broadcast(b"", 1), lambda w: w.broadcast(None, 1), TypeError),
        (lambda w: w.broadcast(b"", 1), lambda w: w.broadcast(b"", 9), muster.Error),
        (lambda w: w.split_node(), lambda w: w.split_node(timeout=[]), TypeError),
        (lambda w: w.shrink(), lambda w: w.shrink(timeout=[]), TypeError),
        (lambda w: w.comm(backend="store"), lambda w: w.comm(backend=5), TypeError),
        (lambda w: w.comm(backend="store"), lambda w: w.comm(backend="smoke"), muster.Error),
        (good_pair, lambda w: w.pair("0"), TypeError),
        (good_pair, lambda w: w.pair(0, timeout=[]), TypeError),
        (good_pair, lambda w: w.pair(0, backend=5), TypeError),
        (good_pair, lambda w: w.pair(0, colour=1), TypeError),
        (good_creation, lambda w: w.create_group("stage", [0, 1], timeout=[]), TypeError),
        (good_creation, lambda w: w.create_group("stage", [0.0, 1.0]), TypeError),
        (good_creation, lambda w: w.create_group("stage", [0, None, 1]), TypeError),
        (good_creation, lambda w: w.create_group("stage", [0, 1, 2**40]), muster.Error),
        (lambda w: comm(w).check(), lambda w: comm(w).check(timeout=[]), TypeError),
        (lambda w: comm(w).split(None), lambda w: comm(w).split(None, timeout=[]), TypeError),
        (lambda w: comm(w).split(None), lambda w: comm(w).split(0), AttributeError),
    ],
)
def test_one_ranks_bad_argument_fails_the_collective_for_all(worlds, good, bad, kind):
    ranks = worlds(2)
    peer, culprit = outcomes(lambda world: (bad if world.rank == 1 else good)(world), ranks)
    assert type(culprit) is kind
    assert (peer.status, peer.ranks) == ("PEER_FAILED", [1])
    assert str(culprit).removeprefix("rank 1: ") in str(peer)
    together(good, ranks)  # Each has had exactly one turn.


def test_a_bad_argument_fails_a_communicators_shrink_for_all(worlds):
    ranks = worlds(2)
    comms = together(comm, ranks)
    peer, culprit = outcomes(
        lambda w: comms[w.rank].shrink(w, timeout=[] if w.rank == 1 else None), ranks
    )
    assert type(culprit) is TypeError
    assert (peer.status, peer.ranks) == ("PEER_FAILED", [1])
    assert [made.group.size for made in together(lambda w: comms[w.rank].shrink(w), ranks)] == [
        2,
        2,
    ]


@pytest.mark.parametrize("mistake", [{"backend": 5}, {"backend": "smoke"}, {"device": -7}])
@pytest.mark.parametrize(
    "ask", [lambda w, **how: w.comm(**how), lambda w, **how: w.pair(1 - w.rank, **how)]
)
def test_asking_badly_for_an_open_communicator_costs_no_turn(worlds, ask, mistake):
    ranks = worlds(2)
    opened = together(lambda w: ask(w, backend="store"), ranks)
    with pytest.raises((TypeError, muster.Error)):
        ask(ranks[1], **{"backend": "store", **mistake})
    together(lambda w: opened[w.rank].free(), ranks)
    assert [c.group.size for c in together(lambda w: ask(w, backend="store"), ranks)] == [2, 2]


@pytest.mark.parametrize(
    "bad",
    [
        lambda w: w.pair(None),
        lambda w: w.pair(7.0),
        lambda w: w.create_group("stage", None),
        lambda w: w.create_group("stage", ["first"]),
    ],
)
def test_a_bad_argument_that_names_nobody_costs_no_turn(worlds, bad):
    ranks = worlds(2)
    with pytest.raises(TypeError):
        bad(ranks[1])
    assert [pair.group.size for pair in together(good_pair, ranks)] == [2, 2]
    assert [group.size for group in together(good_creation, ranks)] == [2, 2]
