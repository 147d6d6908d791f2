"""What jobs notice when their store is killed and comes back: a pause."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from support import PATIENCE, Store, together, wait_until
from support.durable import DurableStore, kill_under_load
from support.launchers import lines, said, wait_for_lines
from support.tcpstore import Op, RawClient


@pytest.fixture
def background():
    """Runs a call on another thread, and gives its future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


def waits_in(*names):
    return lambda job: set(names) <= {wait["name"] for wait in job["waits"]}


def test_dozens_of_kills_under_load_lose_and_repeat_nothing(processes, tmp_path):
    _, calls, collectives = kill_under_load(processes, tmp_path, kills=36, seed=1)
    assert calls > 36 * 8
    assert collectives > 36


@pytest.mark.parametrize("end", [Store.kill, Store.stop])
def test_a_barrier_completes_across_a_restart(store, worlds, background, end):
    *early, late = worlds(3)
    waiting = [background(world.barrier, "step") for world in early]
    store.wait_for_job("job", lambda job: [wait["missing"] for wait in job["waits"]] == ["2"])
    end(store)
    store.start()
    store.wait_for_job("job", lambda job: [wait["missing"] for wait in job["waits"]] == ["2"])
    assert not any(each.done() for each in waiting)
    late.barrier("step")
    assert [each.result() for each in waiting] == [None, None]


def test_a_barrier_reports_the_loss_if_the_state_is_gone(processes, store, worlds, background):
    early, _ = worlds(2)
    waiting = background(early.barrier, "step")
    store.wait_for_job("job", waits_in("step"))
    store.kill()
    forgetful = Store(processes, listen=[store.addr])
    assert waiting.exception().status == "STATE_LOST"
    forgetful.stop()


@pytest.mark.parametrize(
    ("change", "result", "after"),
    [
        (lambda keys: keys.add("k", 5), 6, b"6"),
        (lambda keys: keys.append("k", "x"), None, b"1x"),
        (lambda keys: keys.compare_set("k", "1", "2"), (True, b"2"), b"2"),
        (lambda keys: keys.delete("k"), True, None),
        (lambda keys: keys.queue_push("q", "third"), None, 3),
        (lambda keys: keys.queue_pop("q"), b"first", 1),
    ],
    ids=["add", "append", "compare_set", "delete", "push", "pop"],
)
def test_a_change_that_was_stored_but_never_answered_counts_once(
    processes, store, disk, worlds, background, change, result, after
):
    def look(addr):
        with muster.connect(addr, "job", timeout=PATIENCE) as keys:
            return keys.queue_length("q") if isinstance(after, int) else value_of(keys)

    def value_of(keys):
        return keys.get("k") if keys.check(["k"]) else None

    keys = worlds(1)[0].job_keys
    keys.set("k", "1")
    keys.queue_push("q", "first")
    keys.queue_push("q", "second")
    disk.stall()
    changing = background(change, keys)
    wait_until(disk.is_holding_a_sync)
    store.kill()
    disk.resume()

    elsewhere = Store(processes, "--data-dir", store.folder)
    assert look(elsewhere.addr) == after
    elsewhere.stop()
    assert not changing.done()
    store.start()
    assert changing.result() == result
    assert look(store.addr) == after


WAITER = """
import os
from concurrent.futures import ThreadPoolExecutor
import muster

world = muster.join()
keys = world.job_keys
if world.rank == 0:
    keys.set("watched", "old")
    revision, _ = keys.watch("watched")
    with ThreadPoolExecutor(5) as pool:
        calls = [
            pool.submit(keys.get, "got"),
            pool.submit(keys.wait, ["waited"]),
            pool.submit(lambda: keys.watch("watched", revision)[1]),
            pool.submit(keys.queue_pop, "popped"),
            pool.submit(world.allgather, "early", name="gathered"),
        ]
    print(*(call.result() for call in calls), world.generation)
else:
    keys.get("go")
    keys.multi_set({"got": "value", "waited": "", "watched": "new"})
    keys.queue_push("popped", "item")
    world.allgather("late", name="gathered")
world.barrier()
"""


def test_waits_and_leases_outlast_a_store_that_is_down_for_longer_than_a_lease(
    processes, store, launchers
):
    lease = 2
    env = {"MUSTER_ADDR": store.addr, "MUSTER_LEASE": lease}
    alone = {**env, "MUSTER_JOB": "direct", "WORLD_SIZE": 2}
    direct = [processes.python(WAITER, env={**alone, "RANK": rank}) for rank in range(2)]
    words = "--nnodes=2", "--rdzv-id=relayed", "--no-python", sys.executable, "-c", WAITER
    relayed = [launchers.start(*words, host=f"n{node}", env=env) for node in range(2)]
    for job in ("direct", "relayed"):
        store.wait_for_job(job, waits_in("got", "waited", "popped", "gathered", "go"))
    store.kill()
    time.sleep(1.5 * lease)
    store.start()
    for job, members in (("direct", direct), ("relayed", relayed)):
        store.ctl("set", "--job", job, "go", "")
        outputs = [member.finish().out for member in members]
        assert outputs == ["b'value' None b'new' b'item' [b'early', b'late'] 1\n", ""]


def test_a_worker_that_fails_while_the_store_is_down_costs_one_restart(store, launchers):
    script = 'echo "up $TORCHELASTIC_RESTART_COUNT $RANK $$"; await finish'
    words = "--nnodes=2", "--max-restarts=1", f"--rdzv-endpoint={store.addr}", "--rdzv-id=job"
    nodes = [launchers.start(*words, script=script, host=f"n{node}") for node in range(2)]
    wait_for_lines(nodes[0], "up", 1)
    victim = int(nodes[1].wait_for_output(r"^up 0 1 (\d+)")[1])
    store.kill()
    os.kill(victim, signal.SIGKILL)
    store.start()
    for node in nodes:
        wait_for_lines(node, "up", 2)
    store.crash_and_restart()
    launchers.release("finish")
    for node in nodes:
        node.finish()
        assert any("rank 1 (n1) was killed by SIGKILL" in line for line in said(node))
    assert [line[:6] for line in lines(*nodes)] == ["up 0 0", "up 0 1", "up 1 0", "up 1 1"]


def test_a_world_forms_across_a_restart(store, background):
    def join(host):
        return muster.join(store.addr, "job", 2, host=host, timeout=PATIENCE)

    first = background(join, "n1")
    store.wait_for_job("job", waits_in("join"))
    store.crash_and_restart()
    both = [join("n0"), first.result()]
    assert [world.rank for world in both] == [0, 1]
    together(lambda world: world.leave(), both)


def test_tcpstore_keys_survive_though_its_connections_do_not(processes, tmp_path):
    def connect():
        return RawClient(int(store.addrs[1].rpartition(":")[2]))

    store = DurableStore(processes, tmp_path / "data", "--torch-listen", "127.0.0.1:0")
    with connect() as client:
        client.ask(Op.SET, b"k", b"v").flush()
        store.crash_and_restart()
        assert client.was_closed()
    with connect() as client:
        assert client.ask(Op.GET, b"k").value() == b"v"
    store.close()
