import queue
import select

import pytest

import muster
from support import PATIENCE, outcomes, together


def test_only_masters_print_and_run(worlds, capsys):
    ranks = worlds(3, hosts=["a", "a", "b"])
    for world in ranks:
        world.print_on_master("job", world.rank)
        world.print_on_node_master("node", world.rank, sep="=")
    assert capsys.readouterr().out == "job 0\nnode=0\nnode=2\n"
    assert [world.on_master_only(abs)(-4) for world in ranks] == [4, None, None]


@pytest.mark.parametrize(("first", "leaders"), [(1, {1}), (muster.NODE_MASTERS, {0, 2})])
def test_a_priority_section_runs_on_the_first_before_the_others(worlds, first, leaders):
    order = []

    def run(world):
        with world.priority("cache", first=first):
            order.append(world.rank)

    together(run, worlds(4, hosts=["a", "a", "b", "b"]))
    assert set(order[: len(leaders)]) == leaders
    assert sorted(order) == [0, 1, 2, 3]


def test_a_failed_priority_section_releases_the_others_with_the_reason(worlds):
    entered = []

    def run(world):
        with world.priority():
            entered.append(world.rank)
            raise OSError("the disk\0 is full")

    first, other = outcomes(run, worlds(2))
    assert entered == [0]
    assert type(first) is OSError
    assert (other.status, other.ranks) == ("PEER_FAILED", [0])
    assert "is full" in str(other)


def test_a_bad_first_rank_fails_the_section_for_all(worlds):
    def run(world):
        with world.priority(first="me" if world.rank == 0 else 0):
            pytest.fail("nobody may enter")

    culprit, other = outcomes(run, worlds(2))
    assert type(culprit) is TypeError
    assert (other.status, other.ranks) == ("PEER_FAILED", [0])


def test_an_abort_reaches_callback_descriptor_and_waits(worlds):
    first, second = worlds(2)
    alarms = queue.Queue()
    first.on_alarm(alarms.put)
    first.health()

    second.abort("the loss is NaN")

    assert "the loss is NaN" in str(alarms.get(timeout=PATIENCE))
    assert select.select([first.alarm_fd], [], [], PATIENCE)[0]
    for call in first.health, first.barrier:
        with pytest.raises(muster.Error, match="the loss is NaN") as caught:
            call()
        assert caught.value.status == "ABORTED"


def test_a_new_callback_replaces_the_old_and_hears_of_the_past(worlds):
    (world,) = worlds(1)
    old, new = queue.Queue(), queue.Queue()
    world.on_alarm(old.put)
    world.on_alarm(None)
    world.abort("stop")
    world.on_alarm(new.put)
    assert new.get(timeout=PATIENCE).status == "ABORTED"
    assert old.empty()


def test_a_death_sets_off_the_alarm(store, processes):
    source = """
        import muster, signal, sys
        world = muster.join(sys.argv[1], "job", 2, 1, lease=1)
        world.barrier()
        signal.pause()
    """
    victim = processes.python(source, store.addr)
    world = muster.join(store.addr, "job", 2, 0, timeout=PATIENCE)
    alarms = queue.Queue()
    world.on_alarm(lambda alarm: (world.leave(), alarms.put(alarm)))
    world.barrier()
    victim.kill()
    alarm = alarms.get(timeout=PATIENCE)
    assert (type(alarm), alarm.ranks) == (muster.PeerLost, [1])


def test_progress_shows_in_status(worlds, store):
    for world in worlds(3, lease=3):
        world.progress(5 if world.rank == 1 else 90)
    store.wait_for_job("job", lambda job: (job.get("progress") or {}).get("lagging") == "1")
