"""Deals faults to one job, and checks each recovery."""

import collections
import contextlib
import os
import random
import re
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from restarts.job import sums
from restarts.plan import CRASH, POWER_CUT, PREEMPTION
from support import Processes, Store, wait_until
from support.launchers import Launchers
from support.reports import Reports
from support.suspension import family

SCRIPT = Path(__file__).with_name("job") / "train.py"
NAME, NODES = "job", 3
# This node is never lost, and its last worker never hit, so that what piles up in them shows.
VETERAN = "veteran"
SLOW = 300  # Seconds. Standbys import only while nobody else wants the CPU.
MODULES = {"sdk": ("numpy",), "ddp": ("torch", "torch._dynamo")}


@dataclass(frozen=True)
class Shape:
    scope: str
    kind: str
    is_warm: bool

    def __str__(self):
        return f"{self.scope}-{self.kind}-{'warm' if self.is_warm else 'cold'}"


def usage(pids):
    """Memory in KB, and the numbers of descriptors and threads."""
    total = collections.Counter()
    for pid in pids:
        with contextlib.suppress(OSError):
            status = dict(re.findall(r"(\w+):\s*(\d+)", Path(f"/proc/{pid}/status").read_text()))
            total["KB"] += int(status.get("RssAnon", 0))
            total["fds"] += len(os.listdir(f"/proc/{pid}/fd"))
            total["threads"] += int(status["Threads"])
    return total


class Job(contextlib.ExitStack):
    def __init__(self, folder, shape):
        super().__init__()
        folder.mkdir()
        self.shape, self.counts = shape, collections.Counter()
        self._folder, self._reports = folder, Reports(folder / "reports")
        processes = Processes(folder)
        self.callback(processes.reap)
        self._launchers = self.enter_context(contextlib.closing(Launchers(processes, folder)))
        self._store = Store(processes, env={"MUSTER_MARKER_DIR": folder})
        self._nodes = {}  # Launchers by host.
        self._size = NODES * self._workers_on("another") + 1
        self._latest = {}  # Each rank's latest report.
        self._killed, self._cold = set(), set()
        self._values = [sums.START]  # After each number of steps.
        self._generation = self._step = 0
        self._seconds = 0.1  # That a recovery takes.

    def _workers_on(self, host):
        """The veteran has one more, so that no spare can take its place."""
        return (1 if self.shape.is_warm else 2) + (host == VETERAN)

    def _add_node(self, host=None):
        self.counts["nodes"] += 1
        host = host or f"node{self.counts['nodes']}"
        modules = MODULES[self.shape.kind] if self.shape.is_warm else ()
        self._nodes[host] = self._launchers.start(
            *(f"--rdzv-endpoint={self._store.addr}", f"--rdzv-id={NAME}", f"--nnodes={NODES}"),
            f"--nproc-per-node={self._workers_on(host)}",
            *("--max-restarts=1000000", f"--restart-scope={self.shape.scope}"),
            *([f"--warm={','.join(modules)}"] if modules else []),
            *(SCRIPT, self.shape.scope, self.shape.kind, *modules),
            host=host,
            env={
                "PYTHON_EXEC": sys.executable,
                "OMP_NUM_THREADS": 1,
                "GLOO_SOCKET_IFNAME": "lo",
                "RES_OPTIONS": "attempts:0",  # PyTorch looks up its sockets' names.
                "TMPDIR": self._folder,
                "PYTHONDONTWRITEBYTECODE": None,
            },
        )

    def _value_after(self, steps):
        while len(self._values) <= steps:
            step, value = len(self._values) - 1, self._values[-1]
            total = sum(sums.share(value, step, rank) for rank in range(self._size))
            self._values.append(sums.advance(value, total))
        return self._values[steps]

    def _read_reports(self):
        for report in self._reports.read():
            assert report.event != "wrong", report
            if report.event == "cold":
                self._cold.add(report.pid)
                continue
            if report.event == "started":
                self._killed.discard(report.pid)  # Ids come round again.
                self._cold.discard(report.pid)
            else:
                assert report.value == self._value_after(report.step), f"a wrong value: {report}"
                assert report.step >= self._step, f"steps were lost: {report}, after {self._step}"
            self._latest[report.rank] = report

    def _is_whole(self):
        self._read_reports()
        for host, launcher in self._nodes.items():
            assert launcher.poll() is None, f"{host} has ended:\n{launcher.report()}"
        reports = self._latest.values()
        return (
            len(reports) == self._size
            and all(each.event == "stepped" and each.host in self._nodes for each in reports)
            and len({each.generation for each in reports}) == 1
            and self._latest[0].generation > self._generation
            and self._killed.isdisjoint(each.pid for each in reports)
        )

    def _await_steps(self):
        wait_until(self._is_whole, "every rank to step in a new generation", SLOW)
        self._generation, self._step = self._latest[0].generation, self._latest[0].step

    def _await_standbys(self):
        def are_ready():
            job = self._store.job(NAME)
            nodes = job["nodes"] + job["waiting"]
            return {node["host"] for node in nodes if node["warm"]} >= self._nodes.keys()

        if self.shape.is_warm:
            wait_until(are_ready, "the standbys", SLOW)

    def start(self):
        for _ in range(NODES - 1):
            self._add_node()
        self._add_node(VETERAN)
        self._await_steps()
        self._await_standbys()

    def _crash(self, generator):
        self._read_reports()
        rank = generator.randrange(self._size - 1)
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._latest[rank].pid, signal.SIGKILL)
        self._killed.add(self._latest[rank].pid)

    def _lose_node(self, generator, how):
        rank = generator.randrange(self._size - self._workers_on(VETERAN))
        launcher = self._nodes.pop(self._latest[rank].host)
        self.counts["first nodes lost"] += self._latest[rank].host == self._latest[0].host
        launcher.send_signal({PREEMPTION: signal.SIGTERM, POWER_CUT: signal.SIGKILL}[how])
        return launcher

    def deal(self, fault):
        generator = random.Random(fault.seed)
        if has_spare := set(fault.blows) != {CRASH}:
            self._add_node()
            self._store.wait_for_job(NAME, lambda job: job["waiting"])
            self._await_standbys()
        before, generation = dict(self._latest), self._generation
        began, lost = time.monotonic(), []
        for at, blow in enumerate(fault.blows):
            time.sleep(at * generator.random() * self._seconds)
            if blow == CRASH:
                self._crash(generator)
            else:
                lost.append(self._lose_node(generator, blow))
        self._await_steps()
        if fault.blows == (CRASH,):
            self._seconds = time.monotonic() - began
        for launcher in lost:
            launcher.finish(code=None)

        rounds = self._generation - generation
        assert rounds <= len(fault.blows), f"it took {rounds} generations"
        new = {each.pid for each in self._latest.values()} - {each.pid for each in before.values()}
        if self.shape.scope == "rank":
            # A spare may also take the place of a node that has failed twice in a row.
            suspects = {each.host for each in before.values() if each.pid in self._killed}
            staying = self._nodes.keys() - (suspects if has_spare else set())
            for each in before.values():
                was_hit = each.pid in self._killed or each.host not in staying
                assert was_hit or self._latest[each.rank].pid == each.pid, f"not kept: {each}"
        self.counts.update({str(fault): 1, "rounds": rounds, "cold": len(new & self._cold)})

    def measure(self):
        """The least within half a second, as a connection or a process may be about to end."""
        self._await_standbys()
        time.sleep(2 * self.shape.is_warm)  # A standby forks its next worker after a calm second.
        launcher, workers = self._nodes[VETERAN].pid, {each.pid for each in self._latest.values()}
        samples = []
        for _ in range(5):
            parts = {
                "store": [self._store.process.pid],
                "launcher": [launcher],
                "helpers": set(family(launcher)) - workers - {launcher},
                "worker": [self._latest[self._size - 1].pid],
            }
            sample = {
                f"{part} {unit}": amount
                for part, pids in parts.items()
                for unit, amount in usage(pids).items()
            }
            children = (pid for each in self._nodes.values() for pid in family(each.pid))
            samples.append(sample | {"processes": len({*children, *self._launchers.alive()})})
            time.sleep(0.1)
        return {name: min(sample[name] for sample in samples) for name in samples[0]}

    def finish(self):
        """Returns the number of steps, after which every rank has the right value."""
        self._launchers.release("end")
        for launcher in self._nodes.values():
            launcher.finish()
        self._read_reports()
        ends = {(each.event, each.step) for each in self._latest.values()}
        assert ends == {("ended", self._latest[0].step)}, self._latest
        self._launchers.wait_until_none_alive()
        self._store.stop()
        return self._latest[0].step
