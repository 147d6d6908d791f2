"""PyTorch's own client cannot tell Muster's servers from PyTorch's."""

import random
from datetime import timedelta

import pytest

from support import PATIENCE

LONG, SHORT = timedelta(seconds=PATIENCE), timedelta(milliseconds=2)
STEPS = 1500
KEYS = ["", "a", "b", "a/b", "/", "init/", "é\n", "nul\0", "k" * 8191, "exception_dump"]
VALUES = [
    *(b"", b"0", b"1", b"-3", b" 12", b"\t\n7", b"+12", b"12abc", b"007", b"0x10", b"5\06"),
    *(b"-", b"- 1", b"text", b"\0\xff", b"x" * 200_000, b"0" * 100 + b"9"),
    *(b"9223372036854775807", b"9223372036854775808"),
    *(b"-9223372036854775808", b"-9223372036854775809"),
]
AMOUNTS = [0, 1, 1, -1, 40, 2**63 - 1, -(2**63)]


class Client:
    """Runs operations by name. Only a wait that must time out gets a short timeout."""

    def __init__(self, dist, port):
        self._dist, self._port = dist, port
        self._connect()

    def _connect(self):
        self._store = self._dist.TCPStore("127.0.0.1", self._port, timeout=LONG)

    def run(self, name, *arguments):
        try:
            return (getattr(self, name, None) or getattr(self._store, name))(*arguments)
        except self._dist.DistNetworkError:
            self._connect()
            return "closed"
        except self._dist.DistStoreError as error:
            return type(error).__name__

    def _patient_if_present(self, keys):
        self._store.set_timeout(LONG if self._store.check(keys) else SHORT)
        return self._store

    def get(self, key):
        return self._patient_if_present([key]).get(key)

    def multi_get(self, keys):
        return self._patient_if_present(keys).multi_get(keys)

    def wait(self, keys):
        return self._patient_if_present(keys).wait(keys)

    def list_keys(self):
        return sorted(self._store.list_keys())

    def barrier(self, key, short_of):
        count = self._store.add(key, 0)
        if abs(count) < 2**31 - 9:
            self._store.barrier(key, count + 1 + short_of, SHORT if short_of > 0 else LONG)
        return self._store.add(key, 0)


def script(seed):
    pick = random.Random(seed).choice

    def keys(count):
        return [pick(KEYS) for _ in range(count)]

    for _ in range(STEPS):
        key, value, count = pick(KEYS), pick(VALUES), pick(range(4))
        yield pick(
            [
                ("set", key, value),
                ("get", key),
                ("add", key, pick(AMOUNTS)),
                ("append", key, value),
                ("compare_set", key, pick([b"", b"1", pick(VALUES)]), value),
                ("delete_key", key),
                ("delete_key", key),
                ("check", keys(count)),
                ("wait", keys(count)),
                ("multi_get", keys(count)),
                ("multi_set", keys(count), [pick(VALUES) for _ in range(count)]),
                ("num_keys",),
                ("list_keys",),
                ("queue_push", pick(KEYS[:3]), value),
                ("queue_pop", pick(KEYS[:3]), False),
                ("queue_len", pick(KEYS[:4])),
                ("barrier", key, pick([-1, 0, 0, 1])),
            ]
        )


@pytest.mark.parametrize("seed", [1, 2])
def test_all_three_servers_give_the_same_answers(dist, gateway, listener, seed):
    theirs = dist.TCPStore("127.0.0.1", 0, is_master=True, timeout=LONG)
    clients = [Client(dist, port) for port in (theirs.port, gateway.port, listener.port)]
    answers = []
    for number, step in enumerate(script(seed)):
        expected, *ours = (client.run(*step) for client in clients)
        assert ours == [expected, expected], f"step {number}: {step!r:.300}"
        answers.append(expected)
    for failure in ("closed", "DistStoreError", "QueueEmptyError"):
        assert failure in answers
