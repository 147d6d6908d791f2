"""A standing store and jobs of tracing workers, each node on a host that can be cut off."""

import contextlib
import itertools
import os
import subprocess
from dataclasses import dataclass

from support.launchers import Launchers
from support.network import Network
from support.paths import program
from support.processes import Process, Processes
from support.standins import Disk
from support.store import Store
from support.suspension import family, suspended
from support.traces import TRACING_WORKER, overlaps, read_traces
from support.waiting import PATIENCE, wait_until

PORT = 29600


class Site(contextlib.ExitStack):
    """The store's faults are context managers. Leaving the site ends all that ran there."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.jobs = folder, []
        self.network = self.enter_context(contextlib.closing(Network()))
        self.address, self._via = self.network.add_host()
        self.disk = Disk(folder / "disk")
        self.processes = Processes(folder)
        self.callback(self.processes.reap)
        self._start_store()

    def _start_store(self):
        self.store = Store(
            self.processes,
            *("--insecure", "--data-dir", self.folder / "data"),
            listen=[f"{self.address}:{PORT}"],
            via=self._via,
            env={**self.disk.env, "MUSTER_MARKER_DIR": self.folder},
        )

    def ctl(self, *words):
        command = [*self._via, program("storectl"), "--addr", self.store.addr, *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    def add_job(self, *flags, name="job", **options):
        self.jobs.append(Job(self, name, *flags, **options))
        return self.enter_context(contextlib.closing(self.jobs[-1]))

    def cut_store(self):
        return self.network.cut(self.address)

    def stalled_store(self):
        return suspended([self.store.process.pid])

    @contextlib.contextmanager
    def restarted_store(self):
        self.store.kill()
        yield
        self._start_store()

    @contextlib.contextmanager
    def slow_disk(self):
        self.disk.stall()
        yield
        self.disk.resume()


@dataclass
class Node:
    name: str
    address: str
    launcher: Process


class Job:
    """Its nodes' faults are context managers. With `private`, its first node hosts its store."""

    def __init__(self, site, name, *flags, private=False, folder=None):
        self.site, self.name, self.nodes = site, name, []
        self.folder = site.folder / (folder or name)
        self.folder.mkdir()
        os.mkfifo(self.folder / "idle")
        self._flags = f"--rdzv-id={name}", *flags
        self.store_address = None if private else site.address
        self._launchers = Launchers(Processes(self.folder), self.folder)

    def add_node(self, *flags, host=None):
        """`host` is from Network.add_host()."""
        address, via = host or self.site.network.add_host()
        self.store_address = self.store_address or address
        name = f"{self.folder.name}-{len(self.nodes)}"
        launcher = self._launchers.start(
            f"--rdzv-endpoint={self.store_address}:{PORT}",
            *(*self._flags, *flags, *TRACING_WORKER),
            host=name,
            via=via,
            env={"MUSTER_MARKER_DIR": self.folder},
        )
        self.nodes.append(Node(name, address, launcher))
        return self.nodes[-1]

    def start(self, members, spares=0, hosts=(), timeout=PATIENCE):
        """Returns the nodes, once the members' workers run and the store knows of the spares."""
        hosts = iter(hosts)
        for _ in range(members):
            self.add_node(host=next(hosts, None))
        wait_until(lambda: all(map(self.traces, self.nodes)), "the workers to start", timeout)
        for _ in range(spares):
            self.add_node(host=next(hosts, None))
        for spare in self.nodes[members:]:
            spare.launcher.wait_for_output("standing by", timeout)
        return self.nodes

    def traces(self, node=None):
        return [each for each in read_traces(self.folder) if not node or each.host == node.name]

    def end(self, code=0):
        """Every worker exits with `code` from now on."""
        (self.folder / "end").write_text(f"{code}\n")

    def finish(self, code=0, nodes=None):
        """Checks the launchers' exit codes, and that no rank ever had two holders."""
        for node in nodes or self.nodes:
            node.launcher.finish(code)
        assert not [trace.host for trace, _ in overlaps(self.traces())]

    def wait_for_workers(self, count):
        """Until so many have started, over all generations."""
        wait_until(lambda: len(self.traces()) >= count, f"{count} workers to have started")

    def cut(self, *nodes):
        return self.site.network.cut(*(node.address for node in nodes))

    def cut_from_store(self, node):
        return self.site.network.cut_between(node.address, self.store_address)

    def suspended(self, *nodes):
        running = [node.launcher.pid for node in nodes if node.launcher.poll() is None]
        return suspended(itertools.chain.from_iterable(map(family, running)))

    def stalled_private_store(self):
        return suspended(pid for pid, name in self._launchers.alive().items() if name == "musterd")

    def report(self):
        return "\n".join(
            f"--- {node.name}: exit {node.launcher.poll()}\n{node.launcher.err[-3000:]}"
            for node in self.nodes
        )

    def close(self):
        self._launchers.close()
