"""A job of real processes that keeps a store busy, and then checks everything that it was told."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from support.launchers import Launchers
from support.linearizability import Call, check_linearizable
from support.waiting import PATIENCE, wait_until

RANK = Path(__file__).with_name("load_rank.py")
GATEWAY_WORKER = Path(__file__).with_name("gateway_worker.py")
THREADS = 3


def _frozen(value):
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _read(path):
    with path.open() as lines:
        return [_frozen(json.loads(line)) for line in lines]


def _expected(kind, turn, rank, size):
    data = [f"{turn}.{each}" for each in range(size)]
    return {
        "barrier": None,
        "allgather": tuple(data),
        "broadcast": data[turn % size],
        "split": tuple(reversed(data[rank % 2 :: 2])),
    }[kind]


def check_collectives(logs):
    """`logs` has, for each rank, its calls as (kind, turn, result, began, ended)."""
    assert len({len(log) for log in logs}) == 1, "the ranks made different numbers of calls"
    for instance in zip(*logs, strict=True):
        last_began = max(began for *_, began, _ in instance)
        for rank, (kind, turn, result, _, ended) in enumerate(instance):
            assert ended >= last_began, f"{kind} {turn} let rank {rank} go early: {instance}"
            expected = _expected(kind, turn, rank, len(logs))
            assert result == expected, f"{kind} {turn} gave rank {rank} {result}, not {expected}"


class Load:
    """Each rank has two threads on shared keys and queues, and one in collectives.

    No call may fail, whatever happens to the store, so faults must be shorter than PATIENCE.
    """

    def __init__(self, processes, addr, folder, ranks=4, job="load", via=(), env=None):
        """`via` are the words that run a command on the ranks' host."""
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        env = {
            "MUSTER_ADDR": addr,
            "MUSTER_JOB": job,
            "MUSTER_TIMEOUT": PATIENCE,
            "WORLD_SIZE": ranks,
            **(env or {}),
        }
        command = *via, sys.executable, "-P", RANK, folder
        self._ranks = [
            processes.start(*command, env={"RANK": rank, **env}, stdin=subprocess.PIPE)
            for rank in range(ranks)
        ]

    def _sizes(self):
        for rank in self._ranks:
            assert rank.poll() is None, "\n".join(each.report() for each in self._ranks)
        return {path: path.stat().st_size for path in self._folder.glob("*.jsonl")}

    def wait_for_progress(self):
        """Returns once every thread has finished a call that it began after this began."""
        for _ in range(2):
            before = self._sizes()

            def all_grew(before=before):
                grown = [size > before.get(path, 0) for path, size in self._sizes().items()]
                return sum(grown) == THREADS * len(self._ranks)

            wait_until(all_grew, "every thread of the load to get on")

    def finish(self):
        """Ends the job and checks its histories. Returns how many key calls and collectives."""
        for rank in self._ranks:
            rank.stdin.close()
        for rank in self._ranks:
            rank.finish()
        calls = [Call(*line) for path in self._folder.glob("keys*.jsonl") for line in _read(path)]
        check_linearizable(calls)
        logs = [_read(self._folder / f"collectives-{i}.jsonl") for i in range(len(self._ranks))]
        check_collectives(logs)
        return len(calls), len(logs[0])


class GatewayLoad:
    """Launchers whose workers share reads of PyTorch's keys, and overwrite and delete those."""

    EACH = 3

    def __init__(self, processes, addr, folder, vias):
        """`vias` has the words that run a command on each node."""
        folder.mkdir(parents=True)
        self._launchers = Launchers(processes, folder)
        flags = f"--nnodes={len(vias)}", f"--nproc-per-node={self.EACH}", "--rdzv-id=gateways"
        words = *flags, f"--rdzv-endpoint={addr}", sys.executable, "-P", GATEWAY_WORKER
        self._nodes = [
            self._launchers.start(*words, host=f"n{i}", via=via) for i, via in enumerate(vias)
        ]

    def _sizes(self):
        for node in self._nodes:
            assert node.poll() is None, node.report()
        return {path: path.stat().st_size for path in self._launchers.folder.glob("*.jsonl")}

    def wait_for_progress(self):
        before = self._sizes()

        def all_grew():
            grown = [size > before.get(path, 0) for path, size in self._sizes().items()]
            return sum(grown) == self.EACH * len(self._nodes)

        wait_until(all_grew, "every worker of the load to get on")

    def finish(self):
        """Ends the job and checks its history. Returns how many calls that has."""
        with contextlib.closing(self._launchers):
            self._launchers.release("end")
            for node in self._nodes:
                node.finish()
        folder = self._launchers.folder
        calls = [Call(*line) for path in folder.glob("*.jsonl") for line in _read(path)]
        check_linearizable(calls)
        return len(calls)
