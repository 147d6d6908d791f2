"""A gateway fetches a key once for its node, and yet no worker reads what has been changed."""

import contextlib
import signal
import time

import pytest

from support import program
from support.durable import DurableStore
from support.launchers import lines, raw_worker, wait_for_lines
from support.linearizability import NotLinearizable
from support.load import GatewayLoad
from support.tap import Tap

PRELUDE = """
        client = connect_as_hooked_worker()
        def get(key):
            assert client.ask(Op.WAIT, [key]).take() == RELEASED
            return client.ask(Op.GET, key).value().decode()
        def barrier(name):
            assert client.ask(Op.BARRIER, name, size).take() == RELEASED
"""


def test_gloos_start_up_reaches_the_store_about_once_for_each_node_and_key(launchers, store):
    worker = raw_worker(
        PRELUDE
        + """
        keys = [b"/default_pg/0//cpu//0/%d" % peer for peer in range(size)]
        client.ask(Op.SET, keys[rank], b"address %d" % rank)
        barrier(b"set")
        for peer, key in enumerate(keys):
            client.ask(Op.WAIT, [key]).take()
            assert get(key) == f"address {peer}"
    """
    )
    with contextlib.closing(Tap(store)) as tap:
        flags = f"--rdzv-endpoint={tap.addr}", "--rdzv-id=job", "--nproc-per-node=8"
        launchers.run(*flags, *worker)
        # Unshared, each key would be in 24 reads. A worker that is held up needs a new lease.
        assert tap.count("//cpu//") - 8 < 4 * 8


def test_a_worker_reads_a_change_that_its_writer_has_told_it_of(launchers, node, store):
    """PyTorch's set has no reply. With the store stopped, nothing can recall the old value."""
    worker = raw_worker(
        PRELUDE
        + """
        if rank == 0:
            client.ask(Op.SET, b"key", b"old")
        barrier(b"set")
        client.ask(Op.WAIT, [b"key"]).take()
        rank == 2 and get(b"key")
        say("ready")
        wait_for("stopped")
        if rank == 0:
            client.ask(Op.SET, b"key", b"new")
            client.sendall(struct.pack("=BI", Op.PING, os.getpid()))
            client.take(4)
            open("told", "w").close()
        wait_for("told")
        client.ask(Op.GET, b"key")
        say("asked")
        say("got", client.value().decode())
    """
    )
    run = node("a", "--nproc-per-node=3", *worker)
    wait_for_lines(run, "ready", 3)
    store.process.send_signal(signal.SIGSTOP)
    launchers.release("stopped")
    wait_for_lines(run, "asked", 3)
    store.process.send_signal(signal.SIGCONT)
    assert [line for line in lines(run.finish()) if "got" in line] == ["got new"] * 3


def test_an_item_of_a_queue_releases_one_of_a_node_s_consumers(launchers, node, store):
    """PyTorch's blocking pop is a wait and then a pop, which raises if the item has gone."""
    worker = raw_worker(
        PRELUDE
        + """
        import select
        consumers = [connect_as_hooked_worker() for _ in range(3)]
        for consumer in consumers:
            consumer.ask(Op.WAIT, [b"queue"])
        client.flush()
        for item in b"1", b"2", b"3":
            client.ask(Op.QUEUE_PUSH, b"queue", item)
            (released,), _, _ = select.select(consumers, [], [])
            consumers.remove(released)
            assert released.take() == RELEASED
            time.sleep(0.15)  # A slow consumer: longer than reads usually follow one another.
            assert released.ask(Op.QUEUE_POP, b"queue").number() == 1
            assert released.value() == item
            assert released.ask(Op.QUEUE_LEN, b"queue").number() == 0
            assert not select.select(consumers, [], [], 0)[0]
    """
    )
    node("a", *worker).finish()


def test_status_names_every_rank_of_a_long_wait(launchers, node, store):
    worker = raw_worker(
        PRELUDE
        + """
        if rank == 3:
            wait_for("go")
            client.ask(Op.SET, b"key", b"value")
        say(get(b"key"))
    """
    )
    run = node("a", "--nproc-per-node=4", *worker)
    store.wait_for_job("job", lambda job: [wait["waiting"] for wait in job["waits"]] == ["0-2"])
    launchers.release("go")
    assert lines(run.finish()) == ["value"] * 4


def test_histories_are_linearizable_across_cut_links_and_crashes_of_the_store(
    processes, network, tmp_path
):
    address, via = network.add_host()
    hosts = [network.add_host() for _ in range(3)]
    store = DurableStore(
        processes, tmp_path / "data", "--insecure", via=via, addr=f"{address}:29600"
    )
    load = GatewayLoad(processes, store.addr, tmp_path / "history", [via for _, via in hosts])
    for cut_off, _ in hosts[:2]:
        load.wait_for_progress()
        store.crash_and_restart()
        load.wait_for_progress()
        with network.cut(cut_off):
            time.sleep(0.7)  # The length of the fault: more than a read lease.
    load.wait_for_progress()
    assert load.finish() > 100
    store.close()


def test_the_check_catches_a_store_that_recalls_nothing(processes, start_store, tmp_path):
    store = start_store(musterd=program("musterd-no-recalls"))
    load = GatewayLoad(processes, store.addr, tmp_path / "history", [()] * 2)
    for _ in range(3):
        load.wait_for_progress()
    with pytest.raises(NotLinearizable):
        load.finish()
