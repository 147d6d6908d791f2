"""Jobs of real launchers and workers that are stuck in three ways, for whatever should name why.

Each function returns once the store knows, and the job then stays as it is for PATIENCE seconds.
There are two nodes: node0 has ranks 0-1, and node1 has ranks 2-3.
"""

import json
import os
import signal
import sys
from dataclasses import dataclass

from support.paths import program
from support.processes import Process
from support.waiting import PATIENCE

WORKER = """
import json, os, signal, sys
import muster

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
world = muster.join()
print(f"rank {world.rank} is process {os.getpid()}.", flush=True)
for step in json.loads(sys.argv[1])[world.rank]:
    if step == "pause":
        signal.sigwait([signal.SIGUSR2])
    elif isinstance(step, list):
        world.barrier(step[0], timeout=step[1])
    else:
        world.barrier(step)
world.leave()
"""


@dataclass
class Job:
    name: str
    launchers: list[Process]

    def signal_rank(self, rank, number):
        """SIGUSR2 ends a rank's "pause"."""
        said = self.launchers[rank // 2].wait_for_output(rf"rank {rank} is process (\d+)\.")
        os.kill(int(said[1]), number)

    def finish(self, code=0):
        for launcher in self.launchers:
            launcher.finish(code)


def start_node(processes, store, name, steps, node, *flags, env=None):
    """`steps` has for each rank its barriers, as NAME or [NAME, TIMEOUT], and "pause"."""
    settings = {"MUSTER_LEASE": PATIENCE, "MUSTER_TIMEOUT": PATIENCE, **(env or {})}
    return processes.start(
        *(program("muster-run"), f"--rdzv-id={name}", "--nnodes=2", "--nproc-per-node=2", *flags),
        *("--no-python", sys.executable, "-c", WORKER, json.dumps(steps)),
        env={"MUSTER_ADDR": store.addr, "MUSTER_HOST": f"node{node}", **settings},
    )


def start_job(processes, store, name, steps, *flags, env=None):
    """Returns when every rank has joined."""
    launchers = [start_node(processes, store, name, steps, n, *flags, env=env) for n in range(2)]
    job = Job(name, launchers)
    for rank in range(4):
        job.signal_rank(rank, 0)
    return job


def start_known_job(processes, store, name, steps, env):
    """Returns when the store has the workers' PIDs, which launchers send in their own time."""
    job = start_job(processes, store, name, steps, env=env)
    store.wait_for_job(name, lambda job: [len(node["pids"]) for node in job["nodes"]] == [2, 2])
    return job


def wait_for_diagnosis(store, name, kind, culprits, blocked):
    def is_so(job):
        found = job["diagnosis"] or {}
        return [found.get(f) for f in ("kind", "ranks", "blocked_count")] == [
            kind,
            culprits,
            blocked,
        ]

    return store.wait_for_job(name, is_so)


def stopped_rank(processes, store, name="stopped", env=None):
    """Ranks 0-2 wait in barrier "step" for rank 3, which is stopped."""
    job = start_known_job(processes, store, name, [["step"]] * 3 + [["pause", "step"]], env=env)
    job.signal_rank(3, signal.SIGSTOP)
    wait_for_diagnosis(store, name, "stuck", "3", blocked=3)
    return job


def killed_node(processes, store, name="killed", env=None):
    """Ranks 0-1 wait in barrier "step" for node1, whose launcher was killed outright."""
    job = start_known_job(processes, store, name, [["step"]] * 2 + [["pause"]] * 2, env=env)
    job.launchers[1].reap()
    wait_for_diagnosis(store, name, "stuck", "2-3", blocked=2)
    return job


def crossed_barriers(processes, store, name="crossed", env=None):
    """Rank 2 waits in barrier "save" and the others in "eval", each before the other one."""
    steps = [["save", "eval"] if rank == 2 else ["eval", "save"] for rank in range(4)]
    job = start_known_job(processes, store, name, steps, env=env)
    wait_for_diagnosis(store, name, "deadlock", "2", blocked=4)
    return job
