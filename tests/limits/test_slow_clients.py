"""Clients that are silent, slow or deaf, and too many of them."""

import contextlib
import json
import re
import resource
import socket
import time

import pytest

import muster
from support import PATIENCE, wait_until
from support.tcpstore import Op, RawClient, request
from support.wire import MAGIC, Caller

LIMIT = 0.5  # The store's clock skips stalls, so it can only be late.


def connect(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE)


@contextlib.contextmanager
def takes_the_limit():
    began = time.monotonic()
    yield
    assert time.monotonic() - began > LIMIT - 0.11  # It reads its clock ten times a second.


@pytest.mark.parametrize("start", [b"", MAGIC[:3], MAGIC + b"\0\0\0\x20some"])
def test_a_hello_must_come_in_time(shared_store, start):
    store = shared_store(f"--max-handshake-time={LIMIT}")
    with takes_the_limit(), connect(store.port) as connection:
        connection.sendall(start)
        assert re.search(
            rb"no hello came within 500 ms.*--max-handshake-time", connection.recv(999)
        )


def test_so_must_tcpstores_greeting_but_a_greeted_client_may_be_idle(shared_store):
    store = shared_store(f"--max-handshake-time={LIMIT}", f"--max-frame-time={LIMIT}")
    with RawClient(store.torch_port) as idle:
        idle.flush()
        with takes_the_limit(), RawClient(store.torch_port, b"\0") as silent:
            assert silent.was_closed()
        idle.flush()


def test_a_request_must_be_finished_in_time(shared_store):
    store = shared_store(f"--max-frame-time={LIMIT}", sanitized=True)
    with takes_the_limit(), Caller(store.addr, job="slow") as caller:
        unfinished = caller.queue(set={"keys": ["key"], "values": ["value"]})
        assert "--max-frame-time" in caller.reply_to(unfinished, leave=1)["error"]["message"]
    with takes_the_limit(), RawClient(store.torch_port) as client:
        client.sendall(request(Op.SET, b"key", b"value")[:-1])
        assert client.was_closed()
    wait_until(lambda: store.log.count("--max-frame-time") == 2)


def test_a_trickle_does_not_put_that_time_off(shared_store):
    store = shared_store(f"--max-frame-time={LIMIT}")
    with RawClient(store.torch_port) as client, pytest.raises(ConnectionError):
        for byte in request(Op.SET, b"key", bytes(20 * PATIENCE)):
            client.sendall(bytes([byte]))
            time.sleep(0.05)


def test_each_request_has_that_time_to_itself(shared_store):
    store = shared_store("--max-frame-time=1.5")
    with Caller(store.addr, job="steady") as caller:
        answered, until = 1, time.monotonic() + 2
        while time.monotonic() < until:  # The connection is never between two requests.
            following = caller.queue(ping={})
            assert "error" not in caller.reply_to(answered, leave=1)
            answered = following
            time.sleep(0.01)


def test_a_client_that_stops_reading_is_throttled_and_then_dropped(shared_store):
    store = shared_store("--max-stall-time=2", sanitized=True)
    with muster.connect(store.addr, "deaf") as keys, Caller(store.addr, job="deaf") as caller:
        keys.set("large", bytes(1 << 20))
        for _ in range(64):
            caller.queue(get={"keys": ["large"]})
        caller.queue(set={"keys": ["read"], "values": [""]})
        caller.send()
        keys.wait(["read"], timeout=PATIENCE)
        caller.queue(set={"keys": ["unread"], "values": [""]})
        caller.send()
        store.neighbour.passes_barriers()
        store.process.wait_for_output(r"has read nothing for 2 s \(--max-stall-time\)")
        assert not keys.check(["unread"])


def test_so_is_a_tcpstore_client(shared_store):
    store = shared_store(f"--max-stall-time={LIMIT}")
    with takes_the_limit(), RawClient(store.torch_port) as client:
        client.ask(Op.SET, b"large", bytes(1 << 20))
        client.sendall(request(Op.GET, b"large") * 1000)
        store.process.wait_for_output("--max-stall-time")


def test_the_store_raises_its_limit_on_open_files(shared_store):
    store = shared_store(files=(64, 1024))
    assert resource.prlimit(store.process.pid, resource.RLIMIT_NOFILE) == (1024, 1024)
    assert "warning" not in store.log


def test_it_says_what_more_connections_would_need_and_serves(shared_store):
    store = shared_store("--max-connections=5000", files=(1024, 1024))
    assert re.search("needs 5256 open files but the limit is 1024.*LimitNOFILE", store.log)


def test_clients_are_refused_before_the_descriptors_run_out(shared_store):
    store = shared_store(files=(64, 64))
    with contextlib.ExitStack() as stack, pytest.raises(muster.Error, match="limit on open files"):
        for _ in range(64):
            stack.enter_context(muster.connect(store.addr, "hog")).check([])


def test_silent_connections_give_way_when_they_have_taken_every_descriptor(shared_store):
    store = shared_store("--max-handshake-time=1h", files=(64, 64))
    with contextlib.ExitStack() as stack:
        for _ in range(70):
            stack.enter_context(connect(store.port))
        store.process.wait_for_output("new clients must wait")
        store.ctl("set", "--job=other", "--timeout", PATIENCE, "key", "value")


@pytest.mark.parametrize("style", ["text", "json"])
def test_like_log_lines_are_counted_and_silence_no_others(start_store, style):
    store = start_store("--max-job-keys=1", "--max-log-repeats=3", f"--log-format={style}")
    addr = store.addr.removesuffix('"}')
    for job, refusals in ("loud", 50), ("quiet", 1):
        with muster.connect(addr, job) as keys:
            for count in range(refusals):
                with pytest.raises(muster.Error):
                    keys.multi_set({str(i): "" for i in range(2 + count)})
    store.stop()
    lines = [
        json.loads(line)["message"] if style == "json" else line for line in store.log.splitlines()
    ]
    printed = [line for line in lines if "at a limit" in line and "left out" not in line]
    left_out = sum(map(int, re.findall(r'left out (\d+) more.* like this.*"loud', store.log)))
    assert len(printed) + left_out == 51
    assert left_out >= 40
    assert '"quiet"' in printed[-1]
