import resource
import threading

import pytest

from support import PATIENCE, Worlds, program, together, wait_until

MEMORY_CAP = 512 << 20


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))


class Neighbour:
    """A healthy job of two ranks that passes one barrier after another."""

    def __init__(self, store):
        self._worlds = Worlds(store)
        self._ranks = self._worlds(2, "healthy")
        self._stop = threading.Event()
        self._failure = None
        self._barriers = 0
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        try:
            while not self._stop.wait(0.005):
                together(lambda world: world.barrier(), self._ranks)
                self._barriers += 1
        except BaseException as failure:
            self._failure = failure

    def passes_barriers(self, count=2):
        goal = self._barriers + count
        wait_until(lambda: self._failure or self._barriers >= goal, "the healthy job's barriers")
        if self._failure:
            raise self._failure

    def finish(self):
        try:
            self.passes_barriers()
            self._ranks[0].job_keys.set("it can still store", bytes(10))
        finally:
            self._stop.set()
            self._thread.join(2 * PATIENCE)
            self._worlds.leave()


@pytest.fixture
def lone_store(start_store):
    """Starts a store under the memory cap, with no job to blur its counts."""
    return lambda *flags: start_store(*flags, musterd=program("musterd"), preexec_fn=cap_memory)


@pytest.fixture
def shared_store(start_store):
    """Starts a store under a memory cap, with a healthy job as its `neighbour`.

    `torch_port` is its TCPStore listener. A `sanitized` one goes without the cap, under which
    sanitizers cannot run.
    """
    neighbours = []

    def start(*flags, files=None, sanitized=False, **options):
        def confine():
            cap_memory()
            if files:
                resource.setrlimit(resource.RLIMIT_NOFILE, files)

        flags = "--torch-listen", "127.0.0.1:0", *flags
        if sanitized:
            store = start_store(f"--max-memory={MEMORY_CAP // 2}", *flags, **options)
        else:
            store = start_store(*flags, musterd=program("musterd"), preexec_fn=confine, **options)
        store.torch_port = int(
            [addr for addr in store.addrs if "unix:" not in addr][1].rpartition(":")[2]
        )
        store.neighbour = Neighbour(store)
        neighbours.append(store.neighbour)
        return store

    yield start
    for neighbour in neighbours:
        neighbour.finish()
