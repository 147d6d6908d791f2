"""What the launcher's gateway adds to the protocol."""

import os
import resource
import select
import signal
import socket
import sys
import textwrap
from datetime import timedelta

import pytest

from support import BUILD, PATIENCE, wait_until
from support.launchers import raw_worker
from support.tcpstore import CANCELLED, GREETING, RELEASED, Op, request

NOBODY = 65534
ALARM = b"/exception_dump"


def test_an_exception_dump_on_one_node_shows_on_all(dist, start_gateways):
    timeout = timedelta(seconds=PATIENCE)
    here, there = (dist.TCPStore("127.0.0.1", r.port, timeout=timeout) for r in start_gateways(2))
    for _ in range(3):
        for client in (here, there) * 3:
            assert not client.check(["exception_dump"])
        here.set("exception_dump", "rank 0 timed out")
        assert here.check(["exception_dump"])
        wait_until(lambda: there.check(["exception_dump"]), "the other node to see it")
        assert there.get("exception_dump") == b"rank 0 timed out"
        there.delete_key("exception_dump")
        wait_until(lambda: not here.check(["exception_dump"]), "the first node to see it go")


def test_the_exception_dump_poll_does_not_reach_the_store(store, gateway, connect):
    client = connect(gateway.port)
    assert client.ask(Op.CHECK, [ALARM]).take() == b"\1"
    store.process.send_signal(signal.SIGSTOP)
    for _ in range(100):
        assert client.ask(Op.CHECK, [ALARM]).take() == b"\1"
    store.process.send_signal(signal.SIGCONT)
    assert store.job("train")["waits"] == []


@pytest.mark.parametrize("keys", ["world", "world.job_keys"])
def test_nor_does_that_poll_through_the_sdk(store, launch, keys):
    script = f"""
        import muster, os, signal
        world = muster.join()
        keys, alarm = {keys}, {ALARM}
        assert not keys.check([alarm])
        os.kill({store.process.pid}, signal.SIGSTOP)
        assert not any(keys.check([alarm]) for _ in range(100))
        os.kill({store.process.pid}, signal.SIGCONT)
        keys.set(alarm, "rank 0 timed out")
        assert keys.check([alarm]) and keys.check([alarm])
        assert not (world.job_keys if keys is world else world).check([alarm])
    """
    worker = sys.executable, "-c", textwrap.dedent(script)
    launch("--no-python", *worker, env={"PYTHONPATH": BUILD / "python"}).finish()


def test_status_names_ranks_that_never_connected_or_never_arrived(dist, store, launch, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        textwrap.dedent("""
            import os, signal
            if os.environ["RANK"] == "1":
                signal.pause()
            from torch.distributed import TCPStore
            store = TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
            print("connected", flush=True)
            if os.environ["RANK"] == "2":
                signal.pause()
            store.barrier("start", 3)
        """)
    )
    # The processes that connect are grandchildren, and in sessions of their own.
    wrapper = ("sh", "-c", 'setsid -w "$0" "$1"; exit', sys.executable, script)
    node = launch("--nproc-per-node=3", "--no-python", *wrapper)
    node.wait_for_output(r"(?s)connected.*connected")

    job = store.wait_for_job(
        "train", lambda j: j["waits"] and j["members"]["never_connected"] == "1"
    )
    assert [(w["name"], w["waiting"], w["missing"]) for w in job["waits"]] == [
        ("/start", "0", "1-2")
    ]


def test_a_wait_that_times_out_is_put_down_to_the_rank_that_is_late(launch):
    worker = raw_worker("""
        if rank == 1:
            signal.pause()
        client = connect_as_worker()
        for key in (b"first", b"second"):
            client.ask(Op.WAIT, [key]).ask(Op.CANCEL_WAIT).take()
        client.flush()
        sys.exit(1)
    """)
    waiting, late = (
        launch("--nnodes=2", *worker, env={"MUSTER_HOST": host}) for host in ("node0", "node1")
    )
    late.finish(1)
    (note,) = [line for line in waiting.finish(1).err.splitlines() if "gave up waiting" in line]
    assert note.startswith("muster-run: rank 0 gave up waiting: ")
    assert '"first"' in note
    assert note.endswith("which could come from rank 1 (node1, never connected)")


def test_a_restart_starts_with_no_keys(launch):
    node = launch(
        "--max-restarts=1",
        *raw_worker("""
            client = connect_as_worker()
            print("count", client.ask(Op.ADD, b"n", 1).number())
            sys.exit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
        """),
    )
    assert node.finish().out.split() == ["count", "1", "count", "1"]


def test_the_last_writes_of_a_node_that_exits_arrive(launch):
    worker = raw_worker("""
        client = connect_as_worker()
        if rank == 0:
            client.sendall(request(Op.APPEND, b"log", b"x" * 500) * 3000)
            client.ask(Op.SET, b"end", b"")
            os._exit(0)
        client.ask(Op.WAIT, [b"end"]).take()
        assert len(client.ask(Op.GET, b"log").value()) == 500 * 3000
    """)
    for node in [launch("--nnodes=2", *worker, env={"MUSTER_HOST": host}) for host in "ab"]:
        node.finish()


def test_a_closed_connection_is_explained_with_its_rank(launch):
    worker = raw_worker("""
        if rank == 1:
            assert connect_as_worker().ask(Op.SET, b"n", b"text").ask(Op.ADD, b"n", 1).was_closed()
    """)
    node = launch("--nproc-per-node=2", *worker).finish()
    assert "closed the TCPStore connection of rank 1: its ADD failed" in node.err


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
@pytest.mark.parametrize("hangs_up_first", [False, True])
def test_another_user_is_refused(processes, gateway, connect, hangs_up_first):
    if hangs_up_first:  # The kernel shows a closed socket as root's.
        gateway.process.send_signal(signal.SIGSTOP)
    stranger = processes.python(f"""
        import contextlib, os, socket
        os.setuid({NOBODY})
        with socket.socket() as client, contextlib.suppress(ConnectionError):
            client.connect((b"127.0.0.1", {gateway.port}))
            client.sendall({GREETING + request(Op.ADD, b"planted", 1)!r})
            assert {hangs_up_first} or client.recv(1) == b""
    """)
    stranger.finish()
    gateway.process.send_signal(signal.SIGCONT)
    reason = "closed before its user" if hangs_up_first else f"comes from user {NOBODY}"
    gateway.process.wait_for_output(f"refused a TCPStore connection: it {reason}")
    assert connect(gateway.port).ask(Op.NUM_KEYS).number() == 0


def carry(near, port, until):
    """A stand-in for the network. Cuts the connection when `until` has passed towards the store."""
    with near, socket.create_connection(("127.0.0.1", port)) as far:
        while ready := select.select([near, far], [], [], PATIENCE)[0]:
            data = ready[0].recv(65536)
            (far if ready[0] is near else near).sendall(data)
            if not data or (until and until in data):
                return


def test_requests_outlast_a_cut_between_launcher_and_store(store, launch):
    worker = raw_worker("""
        waiter = connect_as_worker().ask(Op.WAIT, [b"scissors"])
        waiter.ask(Op.SET, b"ready", b"")
        client = connect_as_worker()
        client.ask(Op.WAIT, [b"ready"]).take()
        assert client.ask(Op.ADD, b"scissors", 1).ask(Op.APPEND, b"log", b"snip").number() == 1
        assert client.ask(Op.GET, b"log").value() == b"snip"
        assert waiter.take() == RELEASED
    """)
    with socket.create_server(("127.0.0.1", 0)) as network:
        network.settimeout(PATIENCE)
        endpoint = f"--rdzv-endpoint=127.0.0.1:{network.getsockname()[1]}"
        node = launch(endpoint, "--rdzv-conf=is_host=false", *worker)
        for until in (b"snip", None):
            carry(network.accept()[0], store.port, until)
    node.finish()


def test_a_wait_outlives_the_one_that_it_followed(gateway, connect):
    first, second = connect(gateway.port), connect(gateway.port)
    first.ask(Op.WAIT, [b"key"])
    second.ask(Op.WAIT, [b"key"])
    assert first.ask(Op.CANCEL_WAIT).take() == CANCELLED
    first.ask(Op.SET, b"key", b"value")
    assert second.take() == RELEASED


def test_a_launcher_that_is_out_of_descriptors_says_so(launch):
    launcher = launch("--no-python", *raw_worker("say(os.environ['MASTER_PORT']); wait_for('end')"))
    port = int(launcher.wait_for_output(r"(\d+)\n")[1])
    resource.prlimit(launcher.pid, resource.RLIMIT_NOFILE, (8, 8))
    with socket.create_connection(("127.0.0.1", port)):
        wait_until(lambda: "raise `ulimit -Hn` on this node" in launcher.err)
