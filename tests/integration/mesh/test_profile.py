"""Profiles over real backends. tests/unit/test_levels.c has the search for levels."""

import json
import textwrap

import pytest

import muster
from support import outcomes
from support.islands import profile_islands

PROFILE = """
    import json, muster

    world = muster.join()
    network = world.profile()
    best = network.best_mesh((-1, 2), names=("dp", "tp"))
    mesh = world.mesh(best.shape, best.names, arrangement=best.arrangement)
    link = network.axis(mesh.layout, "tp")
    assert link in [level.link for level in network.levels] and min(link) > 0
    assert network.link(1, 1) == (0, 0) and network.link(0, 3) == network.link(3, 0)
    assert network.cost("allreduce", 1024, best, "tp") == link.latency + 1024 * link.time_per_byte
    print(json.dumps([network.levels, network.rounds, best.arrangement]))
"""

# The stand-in logs "connect" in a communicator's first collective, so the profile has begun.
FAIL_MIDWAY = """
    import json, os, pathlib, sys, threading, time, muster

    def fail(folder=pathlib.Path(os.environ["STANDIN_FOLDER"])):
        while not (folder / "log").exists() or "connect rank 2" not in (folder / "log").read_text():
            time.sleep(0.001)
        os._exit(9) if sys.argv[1] == "die" else (folder / "network").touch()

    world = muster.join()
    if world.rank == 2:
        threading.Thread(target=fail).start()
    try:
        world.profile()
    except muster.Error as error:
        print(json.dumps([error.status, list(error.ranks), str(error)]))
"""


@pytest.fixture
def start_four(processes, store):
    def start(source, *words, env, rank_2=None):
        job = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job", "MUSTER_TIMEOUT": 60}
        job |= {"WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4, "STANDIN_GPUS": 4, **env}
        ranks = [job | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(4)]
        ranks[2] |= rank_2 or {}
        return [processes.python(textwrap.dedent(source), *words, env=each) for each in ranks]

    return start


def printed(process):
    return json.loads(process.finish().out.splitlines()[-1])


@pytest.mark.parametrize("backend", ["ucc", "standin"])
def test_every_rank_gets_the_same_profile(start_four, store, backends, backend):
    first, *others = map(printed, start_four(PROFILE, env=getattr(backends, backend)()))
    assert others == [first] * 3
    levels, _, arrangement = first
    assert levels[-1][1] == [[0, 1, 2, 3]] == [sorted(arrangement)]
    (shown,) = json.loads(store.ctl("links", "job", "--json").out)["maps"]
    assert 3 <= shown["pair_count"] <= 6 and shown["cells"].count("m") == 2 * shown["pair_count"]
    assert shown["slowest"]


def test_a_rank_that_dies_fails_the_profile_for_all_by_name(start_four, backends):
    ranks = start_four(FAIL_MIDWAY, "die", env=backends.standin(), rank_2={"MUSTER_LEASE": "2s"})
    ranks.pop(2).finish(9)
    for status, blamed, message in map(printed, ranks):
        assert (status, blamed) == ("PEER_LOST", [2])
        assert "rank 2" in message


def test_a_death_is_named_even_if_the_library_fails_first(start_four, backends):
    """Rank 2 dies inside its init, and the others' inits fail long before its lease ends."""
    env = backends.standin() | {"STANDIN_FAULT": "fail"}
    dying = {"STANDIN_FAULT": "hang", "MUSTER_LEASE": "2s"}
    source = FAIL_MIDWAY.replace("connect rank 2", "init rank 2")
    ranks = start_four(source, "die", env=env, rank_2=dying)
    ranks.pop(2).finish(9)
    assert [printed(rank)[:2] for rank in ranks] == [["PEER_LOST", [2]]] * 3


def test_a_library_that_fails_on_one_rank_leaves_no_other_waiting(start_four, backends):
    fault = {"STANDIN_FAULT": "network"}
    ranks = start_four(FAIL_MIDWAY, "fail", env=backends.standin(), rank_2=fault)
    assert printed(ranks.pop(2))[0] == "BACKEND_FAILED"
    assert [printed(rank)[:2] for rank in ranks] == [["PEER_FAILED", [2]]] * 3


def test_the_store_backend_is_refused(worlds):
    for error in outcomes(lambda world: world.profile(backend="store"), worlds(2)):
        assert error.status == "UNSUPPORTED"
        assert "uses no link between ranks" in str(error)


def test_a_bad_argument_fails_it_for_the_others(worlds):
    backends = "store", 7
    good, bad = outcomes(lambda world: world.profile(backend=backends[world.rank]), worlds(2))
    assert isinstance(bad, TypeError)
    assert (good.status, list(good.ranks)) == ("PEER_FAILED", [1])


def test_one_rank_has_no_links(worlds):
    network = worlds(1)[0].profile(backend="store")
    assert (network.levels, network.cost("all_to_all", 1000)) == ([], 0)
    assert (network.best_mesh().shape, network.best_mesh().arrangement) == ((1,), [0])
    with pytest.raises(muster.Error, match="does not fit"):
        network.best_mesh((2, 2))
    with pytest.raises(muster.Error, match="rank 1 is not in the profile"):
        network.link(0, 1)


def test_interleaved_islands_on_shaped_links(processes):
    """The links are so slow that a busy machine hardly matters."""
    for found in profile_islands(processes, [[0, 2], [1, 3]], (1_000_000, 100_000)):
        assert (found["shape"], found["arrangement"]) == ([2, 2], [0, 2, 1, 3])
