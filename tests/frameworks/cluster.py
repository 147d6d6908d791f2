"""Runs the scripts of `jobs` on two nodes, with the same words for torchrun and for muster-run."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support import wait_until
from support.launchers import Launchers
from support.network import Network
from support.paths import program

JOBS = Path(__file__).with_name("jobs")
SLOW = 300  # Seconds. Every process imports PyTorch, and DeepSpeed runs a compiler.
PORT = 29500
LINES = {
    "static": "--master-addr={address} --master-port={port} --node-rank={place}",
    "c10d": "--rdzv-backend=c10d --rdzv-endpoint={name}:{port} --rdzv-id=job{port}",
}
# What jobs/plain.py can do.
PLAIN_JOBS = "fsdp_thread", "fsdp_process", "pipeline", "rpc", "side_store", "second_master"

TORCHRUN, MUSTER_RUN, NO_HOOK = "torchrun", "muster-run", "muster-run --no-hook"
either_line = pytest.mark.parametrize("line", LINES)
hook_or_none = pytest.mark.parametrize("launcher", [MUSTER_RUN, NO_HOOK], ids=["hook", "no-hook"])


class Cluster:
    """The hosts node0 and node1, which share a folder. Each has one worker of a job."""

    def __init__(self, python, processes, folder):
        self._network = Network()
        self._launchers = Launchers(processes, folder)
        self._processes, self._python, self._folder = processes, Path(python), folder
        self._hosts = [self._network.add_host(f"node{node}") for node in range(2)]
        self._others = []
        self.addresses = [address for address, _ in self._hosts]
        self.env = {
            "PATH": f"{self._python.parent}:{os.environ['PATH']}",
            "PYTHON_EXEC": self._python,
            "PYTHONPATH": None,  # The workers' environment has no Muster in it.
            "CUDA_VISIBLE_DEVICES": "",
            "OMP_NUM_THREADS": 1,
            # The frameworks' caches stay out of the user's home, and last for a run of pytest.
            "XDG_CACHE_HOME": folder.parent / "cache",
            "HOME": folder,
        }

    def start_on(self, node, *command):
        words = *self._hosts[node][1], *command
        self._others.append(self._processes.start(*words, env=self.env, cwd=self._folder))
        return self._others[-1]

    def start(self, launcher, line, script, *arguments, flags=(), nodes=(0, 1), port=PORT):
        """Starts a job's launchers, and returns them."""
        started = []
        for place, node in enumerate(nodes):
            where = LINES[line].format(
                name=f"node{nodes[0]}", address=self.addresses[nodes[0]], port=port, place=place
            )
            words = (f"--nnodes={len(nodes)}", *where.split(), *flags, JOBS / script, *arguments)
            started.append(self._launch(launcher, node, words))
        return started

    def run(self, *arguments, **options):
        return results(self.start(*arguments, **options))

    def release(self, name):
        self._launchers.release(name)

    def wait_until_warm(self):
        def are_warm():
            status = program("storectl"), "status", "--json"
            (job,) = json.loads(subprocess.check_output([*self._hosts[0][1], *status]))["jobs"]
            return all(node["warm"] for node in job["nodes"])

        wait_until(are_warm, "the standbys", SLOW)

    def _launch(self, launcher, node, words):
        if launcher == TORCHRUN:
            return self.start_on(node, self._python, "-m", "torch.distributed.run", *words)
        flags = launcher.split()[1:]
        return self._launchers.start(*flags, *words, via=self._hosts[node][1], env=self.env)

    def close(self):
        with contextlib.closing(self._network), contextlib.closing(self._launchers):
            # Killed outright, torchrun would leave its workers behind.
            for process in self._others:
                process.terminate()
            for process in self._others:
                process.finish(code=None)


def from_ranks(ranks, *jobs):
    """The keys of results() when every rank has reported."""
    return {(job, rank) for job in jobs for rank in range(ranks)}


def results(launchers):
    """Waits for the launchers to succeed, and returns their workers' reports by job and rank."""

    def settled():
        codes = [launcher.poll() for launcher in launchers]
        return None not in codes or any(codes)

    wait_until(settled, "the launchers to end", SLOW)
    for launcher in launchers:
        assert not launcher.returncode, launcher.report()
    output = "\n".join(launcher.out for launcher in launchers)
    reports = re.findall(r"^result (\w+) (\d+): (.*)", output, re.MULTILINE)
    return {(job, int(rank)): text for job, rank, text in reports}
