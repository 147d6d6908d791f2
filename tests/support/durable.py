"""A store with a data folder that comes back at the same address."""

import random
import socket
import time

from support.load import Load
from support.paths import SANITIZED
from support.store import Store


class DurableStore(Store):
    def __init__(self, processes, folder, *flags, addr=None, **options):
        """`addr` is for one on a host of its own."""
        # While this is bound, the system gives the port to nobody else.
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self._processes = processes
        self._flags = "--data-dir", folder, *flags
        self._options = options
        self.addr = addr or f"127.0.0.1:{self._holder.getsockname()[1]}"
        self.folder = folder
        self.start()

    def start(self):
        """Returns once it has loaded its state."""
        super().__init__(self._processes, *self._flags, listen=[self.addr], **self._options)
        self.process.wait_for_output("ready: ")

    def start_and_kill(self, seconds):
        """Kills it that long after its start, whatever it is doing by then."""
        command = SANITIZED / "bin/musterd", "--listen", self.addr, *self._flags
        self.process = self._processes.start(*command, **self._options)
        time.sleep(seconds)
        assert self.process.poll() is None, self.process.report()
        self.kill()

    def crash_and_restart(self):
        self.kill()
        self.start()

    def close(self):
        self._holder.close()
        self.stop()


def kill_under_load(processes, folder, kills, seed):
    """Kills a busy store `kills` times, and one that is starting now and then between those.

    Returns how often that was, and what Load.finish() does.
    """
    chance = random.Random(seed)
    store = DurableStore(processes, folder / "data")
    load = Load(processes, store.addr, folder / "history")
    early_kills = 0
    for _ in range(kills):
        load.wait_for_progress()
        time.sleep(chance.uniform(0, 0.02))
        assert store.process.poll() is None, store.process.report()
        store.kill()
        if chance.random() < 0.2:
            store.start_and_kill(chance.uniform(0, 0.03))
            early_kills += 1
        store.start()
    load.wait_for_progress()
    counts = load.finish()
    store.close()
    return early_kills, *counts
