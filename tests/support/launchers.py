import contextlib
import os
import signal
import socket
import sys
import textwrap
import uuid
from pathlib import Path

from support.paths import LAUNCHER, ROOT
from support.waiting import wait_until

# For workers' shell scripts: `await NAME` returns once the test has called release("NAME").
PRELUDE = 'await() { until [ -e "$1" ]; do sleep 0.02; done; }\n'

# Workers that need no PyTorch start much sooner. So does one module without its package.
RAW_WORKER = f"""
import os, signal, socket, struct, sys, time, types
sys.modules["support"] = types.ModuleType("support")
sys.modules["support"].__path__ = [{str(ROOT / "tests/support")!r}]
from support.tcpstore import *
rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.02)
"""

# A finding must not pass for an expected failure, and stand-ins may be preloaded.
SANITIZERS = {
    "ASAN_OPTIONS": "exitcode=86:verify_asan_link_order=0",
    "UBSAN_OPTIONS": "exitcode=86",
}


class Launchers:
    """Runs muster-run in one folder, and can find every process that came of it."""

    def __init__(self, processes, folder):
        self._processes = processes
        self._mark = uuid.uuid4().hex
        self._reserved = contextlib.ExitStack()
        self._started = []
        self.folder = folder
        # Launchers reserve job names on the whole host, so tests that run at once need ids apart.
        self.slurm_job_id = os.getpid()

    def start(self, *words, script=None, host=None, env=None, via=(), **options):
        """`script` is the workers' shell script, and `via` a command that runs the launcher."""
        command = [*via, LAUNCHER, *words]
        if script is not None:
            command += ["sh", "-c", PRELUDE + script]
        env = {"LAUNCHERS_MARK": self._mark, "MUSTER_HOST": host, **SANITIZERS, **(env or {})}
        self._started.append(self._processes.start(*command, env=env, cwd=self.folder, **options))
        return self._started[-1]

    def run(self, *words, code=0, **options):
        return self.start(*words, **options).finish(code)

    def release(self, name):
        (self.folder / name).touch()

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.write_text(text)
        path.chmod(mode)
        return path

    def reserve_port(self):
        """A loopback port on which nothing listens, and which the system gives to nobody else."""
        holder = self._reserved.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def alive(self):
        """The names of the processes that still run, by their id."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self._mark.encode() in (entry / "environ").read_bytes():
                    found[int(entry.name)] = (entry / "comm").read_text().strip()
        return found

    def pid_of(self, name):
        (pid,) = (pid for pid, each in self.alive().items() if each == name)
        return pid

    def wait_until_none_alive(self):
        wait_until(lambda: not self.alive(), "every process to end")

    def close(self):
        """Kills the launchers that are left. Nothing may survive that."""
        self._reserved.close()
        for launcher in self._started:
            launcher.reap()
        try:
            self.wait_until_none_alive()
        finally:
            for pid in self.alive():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def raw_worker(source):
    """The words for a Python program that has all of support.tcpstore."""
    return sys.executable, "-u", "-c", RAW_WORKER + textwrap.dedent(source)


def said(launcher):
    """The launcher's own lines."""
    prefix = "muster-run: "
    return [line[len(prefix) :] for line in launcher.err.splitlines() if line.startswith(prefix)]


def lines(*launchers):
    """What the workers printed, sorted."""
    return sorted(line for launcher in launchers for line in launcher.out.splitlines())


def wait_for_lines(launcher, word, count):
    """Waits until `count` lines of the workers start with `word`."""
    launcher.wait_for_output(rf"(?s)(^{word}\b.*?){{{count}}}")


def members(state, ranks):
    """A condition for Store.wait_for_job()."""
    return lambda job: job["members"] and job["members"][state] == ranks
