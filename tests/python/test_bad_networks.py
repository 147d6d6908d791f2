"""The SDK behind a network that holds bytes back, is slow, or leads nowhere."""

import contextlib
import queue
import socket
import struct
import threading
import time

import pytest

import muster
from support import PATIENCE, wait_until
from support.wire import MAGIC, decode, encode, frame, read_to_the_end


class Network:
    """A proxy that takes bytes at once, however long it keeps them."""

    def __init__(self, store):
        self._store = ("127.0.0.1", store.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.addr = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.clients = []
        self.held = queue.Queue()  # All that the connection number `hold` has sent.
        self.hold = None
        self.bytes_per_second = float("inf")
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.clients.append(self._listener.accept()[0])
                threading.Thread(target=self._carry, args=(len(self.clients) - 1,)).start()

    def _carry(self, number):
        with self.clients[number] as client:
            if number == self.hold:
                self.held.put(read_to_the_end(client))
                return
            with socket.create_connection(self._store) as store:
                down = threading.Thread(target=self._pump, args=(store, client))
                down.start()
                self._pump(client, store)
                down.join()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
                time.sleep(len(data) / self.bytes_per_second)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def deliver(store, data):
    """Returns once the store has dealt with all of it."""
    with socket.create_connection(("127.0.0.1", store.port), PATIENCE) as connection:
        connection.sendall(data + frame(encode("Request", {"id": 1 << 40, "goodbye": {}})))
        read_to_the_end(connection)


def end_session(store, conversation):
    """As its lease would."""
    (size,) = struct.unpack_from(">I", conversation, len(MAGIC))
    session = decode("Request", conversation[len(MAGIC) + 4 :][:size])["hello"]["session"]
    hello = {"min_version": 1, "max_version": 1, "session": session}
    deliver(store, MAGIC + frame(encode("Request", {"id": 1 << 30, "hello": hello})))


@pytest.mark.parametrize("restart", [False, True])
def test_a_change_that_is_held_until_its_session_has_ended_applies_once(
    start_store, tmp_path, restart
):
    store = start_store(f"--data-dir={tmp_path}/data")
    with contextlib.closing(Network(store)) as network:
        network.hold = 1
        keys = muster.connect(network.addr, "job", timeout=PATIENCE)
        network.clients[0].shutdown(socket.SHUT_RDWR)
        wait_until(lambda: len(network.clients) > 1)
        assert keys.add("n", 1) == 1
        keys.close()
        held = network.held.get(timeout=PATIENCE)
    end_session(store, held)
    if restart:
        store.stop()
        store = start_store(f"--data-dir={tmp_path}/data")
    deliver(store, held)
    assert store.ctl("--job=job", "get", "n").out.strip() == "1"


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_value_that_takes_several_leases_costs_no_connection(store, direction):
    value = bytes(15 << 20)
    with contextlib.closing(Network(store)) as network:
        world = muster.join(network.addr, "job", 1, 0, lease=1, timeout=PATIENCE)
        if direction == "down":
            world.set("large", value)
        network.bytes_per_second = 5e6
        if direction == "up":
            world.set("large", value)
        else:
            assert world.get("large") == value
        world.barrier()
        assert len(network.clients) == 1
        world.leave()


@pytest.mark.parametrize("call", ["join(sys.argv[1], 'job', 1, 0)", "connect(sys.argv[1], 'job')"])
def test_waiting_for_a_store_is_logged(processes, call):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        addr = f"127.0.0.1:{closed.getsockname()[1]}"
        waiter = processes.python(f"import muster, sys; muster.{call}", addr)
        waiter.wait_for_output(f"still waiting for the store: .*{addr}")
        assert waiter.poll() is None
