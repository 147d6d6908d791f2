"""A held job outlasts its leases and deadlines: the store's, the gateway's and the SDK's."""

import array
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from support import stuck, together
from support.durable import DurableStore
from support.installed import installed

# How long past a deadline a client waits for the store's word, and a worker for its gateway's.
GRACE, GATEWAY_GRACE = 2, 5


def waited(seconds, count=1):
    return lambda job: sum(wait["waited_ms"] >= 1000 * seconds for wait in job["waits"]) >= count


def test_a_held_job_survives_a_frozen_node_and_a_restart_of_the_store(processes, tmp_path):
    store = DurableStore(processes, tmp_path / "data")
    steps = [["pause", ["step", 1]]] * 2 + [["pause", "step"]] * 2
    job = stuck.start_job(processes, store, "job", steps, env={"MUSTER_LEASE": 4})
    assert store.ctl("hold", "job", "--for=10m").out.startswith('held job "job" for 10 min')
    for launcher in job.launchers:
        launcher.wait_for_output("an operator holds the job")
    job.launchers[1].send_signal(signal.SIGSTOP)
    for rank in range(4):
        job.signal_rank(rank, signal.SIGUSR2)
    store.wait_for_job("job", waited(1 + GATEWAY_GRACE + 0.5))
    assert "ranks 2-3 (all of node1, silent for" in store.ctl("status").out

    store.crash_and_restart()
    store.wait_for_job("job", waited(1.2))
    assert "or until `storectl release`" in store.ctl("status").out
    job.launchers[1].send_signal(signal.SIGCONT)
    job.finish()
    store.close()


def test_calls_of_every_kind_wait_and_time_out_only_after_the_release(store, worlds):
    ranks = worlds(2)
    comm, _ = together(lambda world: world.comm(backend="store"), ranks)
    store.ctl("hold", "job")
    calls = [
        lambda: ranks[0].barrier("b", timeout=0.2),
        lambda: ranks[0].get("key", timeout=0.2),
        lambda: comm.allreduce(array.array("f", [1]), timeout=0.2),
        lambda: muster.join(store.addr, "job", 2, host="late", timeout=0.2),
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(call) for call in calls]
        try:
            store.wait_for_job("job", waited(0.2 + GRACE + 0.3, len(calls)))
            assert not any(future.done() for future in futures)
            with pytest.raises(muster.Timeout):
                ranks[1].get("key", timeout=0)
        finally:
            assert store.ctl("release", "job").out == 'released job "job"\n'
    assert [type(future.exception()) for future in futures] == [muster.Timeout] * len(calls)
    assert list(futures[0].exception().ranks) == [1]


def test_a_hold_ends_by_itself(store, worlds, screen):
    waiter, _ = worlds(2)
    store.ctl("hold", "job", "--for", "300ms", "--reason", "gdb")
    with pytest.raises(muster.Timeout):
        waiter.barrier("b", timeout=0.05)
    assert [line.split(" ", 2)[2] for line in screen("events", "job")[-3:-1]] == [
        "held held for T by an operator (gdb)",
        "released the hold of T is over",
    ]


def test_a_wait_inside_a_collective_library_is_held_too(processes, store):
    ucc = {"MUSTER_UCC_LIBRARY": installed("ucc") / "lib/libucc.so.1", "UCX_TLS": "sm,self"}
    source = """
        import array, muster
        world = muster.join(world_size=2)
        comm, sums = world.comm(backend="ucc"), array.array("f", [1])
        print("ready")
        world.job_keys.get(f"go {world.rank}")
        world.job_keys.set(f"going {world.rank}", b"")
        comm.allreduce(sums, timeout=0.2)
        assert sums[0] == 2
        world.leave()
    """
    env = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job", **ucc}
    workers = [processes.python(source, env=env) for _ in range(2)]
    for worker in workers:
        worker.wait_for_output("ready")
    store.ctl("hold", "job")
    store.ctl("--job=job", "set", "go 0", "")
    store.ctl("--job=job", "wait", "going 0")
    hold_ms = store.job("job")["hold_ms"]
    store.wait_for_job("job", lambda job: job["hold_ms"] < hold_ms - 500)
    store.ctl("--job=job", "set", "go 1", "")
    for worker in workers:
        worker.finish()
