import pickle

import pytest

import muster
from support import outcomes, together


def test_a_world_knows_its_places(worlds):
    ranks = worlds(3, job="facts", hosts=["a", "b", "b"])
    assert [(w.rank, w.size, w.ranks) for w in ranks] == [(r, 3, [0, 1, 2]) for r in range(3)]
    assert [(w.host, w.node_rank, w.local_rank, w.local_size) for w in ranks] == [
        ("a", 0, 0, 1),
        ("b", 1, 0, 2),
        ("b", 1, 1, 2),
    ]
    assert {(w.job, w.generation, w.node_count, w.name) for w in ranks} == {
        ("facts", 1, 2, "world")
    }
    assert [(w.is_master, w.is_node_master, w.is_last) for w in ranks] == [
        (True, True, False),
        (False, True, False),
        (False, False, True),
    ]


def test_threads_of_one_process_each_get_a_rank(store):
    def join(thread):
        world = muster.join(store.addr, "job", world_size=1, rank=0, threads=2, thread=thread)
        world.barrier()
        world.leave()
        return world.rank, world.size

    assert together(join, range(2)) == [(0, 2), (1, 2)]


def test_joining_alone_times_out_with_the_missing_ranks(store):
    with pytest.raises(muster.Timeout) as caught:
        muster.join(addr=store.addr, job="job", world_size=4, rank=1, timeout=1)
    assert caught.value.ranks == [0, 2, 3]


def test_broadcast_and_allgather(worlds):
    ranks = worlds(3)
    assert together(lambda w: w.allgather(b"x" * w.rank), ranks) == [[b"", b"x", b"xx"]] * 3
    assert together(lambda w: w.broadcast(f"from {w.rank}", root=2), ranks) == [b"from 2"] * 3
    assert together(lambda w: w.broadcast(b"" if w.rank == 0 else None), ranks) == [b""] * 3


def test_a_timeout_names_the_missing_ranks_and_survives_pickling(worlds):
    ranks = worlds(4)
    with pytest.raises(muster.Timeout, match="skipped") as caught:
        ranks[2].barrier("skipped", timeout=0.05)
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (type(error), error.ranks, error.rank_count) == (muster.Timeout, [0, 1, 3], 3)
        assert str(error) == str(caught.value)


def test_a_rank_that_left_is_a_lost_peer(worlds):
    first, second = worlds(2)
    second.leave()
    with pytest.raises(muster.PeerLost) as caught:
        first.barrier()
    assert caught.value.ranks == [1]
    assert first.shrink().ranks == [0]


def test_disagreement_is_a_mismatch(worlds):
    errors = outcomes(lambda world: world.broadcast(b"", root=world.rank), worlds(2))
    assert [type(error) for error in errors] == [muster.Mismatch] * 2


def test_split_orders_by_key_and_nests(worlds):
    ranks = worlds(5)
    groups = together(lambda w: w.split(None if w.rank == 4 else w.rank % 2, -w.rank), ranks)
    assert groups.pop() is None
    assert [(group.rank, group.ranks) for group in groups] == [
        (1, [2, 0]),
        (1, [3, 1]),
        (0, [2, 0]),
        (0, [3, 1]),
    ]
    assert together(lambda g: g.broadcast(str(g.world.rank)), groups) == [b"2", b"3", b"2", b"3"]
    assert [g.ranks for g in together(lambda g: g.split(g.rank), groups)] == [[0], [1], [2], [3]]
    assert groups[0].translate_rank(0, ranks[0]) == 2
    assert ranks[0].translate_rank(1, groups[0]) is None


def test_a_group_shares_the_generations_keys(worlds):
    (world,) = worlds(1)
    world.split(0).set("key", "value")
    assert world.get("key") == b"value"


def test_split_by_lists_and_by_node(worlds):
    ranks = worlds(3, hosts=["a", "a", "b"])
    groups = together(lambda w: w.split_ranks([] if w.rank == 1 else [2, 0]), ranks)
    assert [group and group.rank for group in groups] == [1, None, 0]
    assert [g.ranks for g in together(muster.Group.split_node, ranks)] == [[0, 1], [0, 1], [2]]


def test_a_named_group_lasts_until_it_is_freed(worlds):
    ranks = worlds(3)
    together(lambda world: world.create_group("ends", [2, 0]), ranks[::2])
    group = ranks[0].find_group("ends")
    assert (group.rank, group.ranks) == (1, [2, 0])
    assert group == ranks[0].find_group("ends") != ranks[2].find_group("ends")
    group.free()
    with pytest.raises(muster.Error, match="ends") as caught:
        ranks[0].find_group("ends")
    assert caught.value.status == "NOT_FOUND"


def test_a_group_goes_with_its_last_reference(worlds, store):
    (world,) = worlds(1)
    before = store.job("job")["group_count"]
    group = world.split(0)
    assert store.job("job")["group_count"] == before + 1
    del group
    store.wait_for_job("job", lambda job: job["group_count"] == before)


def test_groups_of_two_worlds_do_not_mix(worlds):
    first, second = worlds(2)
    with pytest.raises(muster.Error, match="different worlds"):
        first.translate_rank(0, second)
