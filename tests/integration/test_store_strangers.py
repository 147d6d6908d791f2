"""Bytes that no client of ours would send close one connection, and nobody else notices."""

import contextlib
import random
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import muster
from support import PATIENCE, program
from support.wire import MAGIC, field, frame, read_to_the_end


def hello(version=1, session=b"sixteen bytes..!"):
    terms = field(1, version) + field(2, version) + field(3, session) + field(4, b"job")
    return frame(field(1, 1) + field(10, terms))


def set_key(request_id):
    return frame(field(1, request_id) + field(40, field(1, b"key") + field(2, b"changed")))


@contextlib.contextmanager
def connection_to(store):
    with socket.create_connection(("127.0.0.1", store.port), timeout=PATIENCE) as connection:
        yield connection


@pytest.fixture
def bystanders(store, worlds):
    """A job that is in the middle of a barrier. It must come through the test untouched."""
    first, second = worlds(2)
    first.job_keys.set("key", "value")
    with ThreadPoolExecutor() as pool:
        barrier = pool.submit(first.barrier)
        store.wait_for_job("job", lambda job: job["waits"])
        yield
        second.barrier()
        barrier.result()
    assert first.job_keys.list_keys() == [b"key"]
    assert first.job_keys.get("key") == b"value"
    first.health()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        pytest.param(b"GET / HTTP/1.1\r\n\r\n", b"speaks Muster's protocol", id="http"),
        pytest.param(b"\x16\x03\x01\x02\x00", b"speaks Muster's protocol", id="tls"),
        pytest.param(random.Random(1).randbytes(4096), b"speaks Muster's protocol", id="noise"),
        pytest.param(MAGIC + b"\xff" * 4, b"4294967295 bytes is over the limit", id="huge"),
        pytest.param(MAGIC + hello() + b"\xff" * 4, b"--max-frame-bytes", id="huge-later"),
        pytest.param(MAGIC + frame(b"\xff" * 16), b"not a valid request", id="not-protobuf"),
        pytest.param(MAGIC + frame(b""), b"must be a hello", id="empty"),
        pytest.param(MAGIC + set_key(1), b"must be a hello", id="no-hello"),
        pytest.param(MAGIC + hello() + hello() + set_key(2), b"must be a hello", id="two-hellos"),
        pytest.param(MAGIC + hello() + set_key(0), b"needs an id", id="no-id"),
        pytest.param(MAGIC + hello(version=99) + set_key(2), b"upgrade the older", id="version"),
        pytest.param(MAGIC + hello(session=b"short") + set_key(2), b"16 bytes", id="session"),
    ],
)
def test_the_stranger_is_told_why_and_closed(store, bystanders, data, words):
    with connection_to(store) as connection:
        connection.sendall(data)
        assert words in read_to_the_end(connection)


def test_a_request_that_is_cut_short_has_no_effect(store, bystanders):
    whole = MAGIC + hello() + set_key(2)
    for length in range(len(whole)):
        with connection_to(store) as connection:
            connection.sendall(whole[:length])
            connection.shutdown(socket.SHUT_WR)
            read_to_the_end(connection)


def test_the_same_request_in_single_bytes_does(store):
    with connection_to(store) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        for byte in MAGIC + hello() + set_key(2):
            connection.sendall(bytes([byte]))
        assert store.ctl("get", "--job=job", "--timeout", PATIENCE, "key").out == "changed\n"


def test_an_unknown_request_is_refused_and_the_connection_survives(store, bystanders):
    with connection_to(store) as connection:
        connection.sendall(MAGIC + hello())
        for request_id in 2, 3:
            connection.sendall(frame(field(1, request_id) + field(999, b"")))
            received = b""
            while b"upgrade it" not in received:
                chunk = connection.recv(4096)
                assert chunk
                received += chunk


def test_declared_lengths_and_floods_cost_no_memory(start_store):
    def peak_kb():
        status = Path(f"/proc/{store.process.pid}/status").read_text()
        return int(re.search(r"VmPeak:\s+(\d+)", status)[1])

    store = start_store(musterd=program("musterd"))
    store.status()
    before = peak_kb()
    with contextlib.ExitStack() as stack:
        for index in range(100):
            greeting = MAGIC + hello(session=b"%16d" % index)
            stack.enter_context(connection_to(store)).sendall(greeting + b"\x03\0\0\0some")
        with connection_to(store) as flood, contextlib.suppress(ConnectionError):
            flood.sendall(MAGIC + b"\xff" * (64 << 20))
        store.wait_for_job("job", lambda job: job["clients"] == 100)
    assert peak_kb() - before < 16 << 10  # Each of the 100 declared 48 MB.


def test_a_value_one_byte_over_the_limit(start_store):
    store = start_store("--max-value-bytes=1000")
    with muster.connect(store.addr, "job") as keys:
        keys.set("key", bytes(1000))
        for call in lambda: keys.set("key", bytes(1001)), lambda: keys.append("key", b"x"):
            with pytest.raises(
                muster.Error, match=r"1001 bytes.*1000.*--max-value-bytes"
            ) as caught:
                call()
            assert caught.value.status == "TOO_LARGE"
        assert keys.get("key") == bytes(1000)
