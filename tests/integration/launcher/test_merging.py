"""The gateway of a real muster-run, between libmuster workers and a real store."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

from support.tap import Tap
from support.waiting import PATIENCE, wait_until

# Long enough to tell a request that carries it from a heartbeat.
NAME = "a-collective-" * 10
BARRIER = f"world.barrier({NAME!r})"
NOBODY = 65534


class Node:
    """One launcher whose four workers do as they are told."""

    def __init__(self, launchers, store, *flags, **env):
        self.tap = Tap(store)
        self._strings, self.pids = {}, {}
        with socket.socket(socket.AF_UNIX) as listener, contextlib.chdir(launchers.folder):
            listener.bind("strings")
            listener.listen()
            listener.settimeout(PATIENCE)
            self.launcher = launchers.start(
                *(f"--rdzv-endpoint={self.tap.addr}", "--rdzv-id=job", "--nproc-per-node=4"),
                *(*flags, sys.executable, Path(__file__).with_name("puppet.py")),
                host="n0",
                env={"MUSTER_LEASE": PATIENCE, **env},
            )
            for _ in range(4):
                string = Connection(listener.accept()[0].detach())
                rank, pid, self.gateway = string.recv()
                self._strings[rank], self.pids[rank] = string, pid

    def tell(self, expression, ranks=range(4)):
        for rank in ranks:
            self._strings[rank].send(expression)

    def answers(self, ranks=range(4)):
        assert all(self._strings[rank].poll(PATIENCE) for rank in ranks)
        return [self._strings[rank].recv() for rank in ranks]

    def ask(self, expression, ranks=range(4)):
        self.tell(expression, ranks)
        return self.answers(ranks)

    def unread_arrivals(self):
        command = ["ss", "-xH", "state", "established", "src", self.gateway.removeprefix("unix:")]
        rows = subprocess.check_output(command, text=True).splitlines()
        return sum(int(row.split()[1]) > len(NAME) for row in rows)

    @contextlib.contextmanager
    def together(self, expression, ranks=range(4)):
        """Stops the launcher until the block ends, so that it finds all the arrivals at once."""
        # A lone arrival leaves by the gateway's timer, which therefore cannot split the next batch.
        self.ask("world.barrier('alone', timeout=0)", ranks[:1])
        self.launcher.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.launcher.pid, os.WSTOPPED)
        try:
            self.tell(expression, ranks)
            wait_until(lambda: self.unread_arrivals() == len(ranks), "the arrivals")
            yield
        finally:
            self.launcher.send_signal(signal.SIGCONT)

    def ask_together(self, expression, ranks=range(4)):
        with self.together(expression, ranks):
            pass
        return self.answers(ranks)

    def interrupt_merged(self, store, expression, ranks, victim):
        """Stops the store, so that the cancellation follows the arrival before any answer."""
        before = self.tap.count(NAME)
        with self.together(expression, ranks):
            store.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: self.tap.count(NAME) == before + 1, "the merged arrival")
        os.kill(self.pids[victim], signal.SIGUSR1)
        wait_until(lambda: self.tap.count(NAME) == before + 2, "the cancellation")

    def close(self):
        self.tap.close()
        for string in self._strings.values():
            string.close()


@pytest.fixture
def start_node(launchers, store):
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **env: stack.enter_context(
            contextlib.closing(Node(launchers, store, *flags, **env))
        )


def finish(node):
    node.tell("")
    node.launcher.finish()


def assert_failed(answers, status, ranks, words):
    for answer in answers:
        assert answer[:3] == ("failed", status, ranks)
        assert words in answer[3]


def test_a_node_arrives_in_one_request_and_each_rank_gets_its_own_answer(start_node):
    node = start_node()
    gathered = [b"", b"1", b"22", b"333"]
    cases = {
        BARRIER: [None] * 4,
        f"world.allgather(b'%d' % rank * rank, name={NAME!r})": [gathered] * 4,
        f"world.broadcast(b'%d' % rank, root=2, name={NAME!r})": [b"2"] * 4,
        f"world.split(rank % 2, -rank, name={NAME!r}).ranks": [[2, 0], [3, 1]] * 2,
        f"world.split_ranks([rank | 1, rank & 2], name={NAME!r}).rank": [1, 0] * 2,
    }
    for count, (expression, expected) in enumerate(cases.items(), 1):
        assert node.ask_together(expression) == expected
        assert node.tap.count(NAME) == count
    finish(node)


def test_arrivals_that_are_too_large_together_go_singly(launchers, start_store):
    store = start_store("--max-value-bytes=4K", "--max-frame-bytes=8K")
    with contextlib.closing(Node(launchers, store)) as node:
        assert node.ask_together("len(b''.join(world.allgather(b'x' * 4000)))") == [16000] * 4
        finish(node)


def test_ranks_that_are_due_at_different_instances_each_get_their_own(start_node):
    node = start_node()
    assert_failed(
        node.ask(f"world.barrier({NAME!r}, timeout=0)", [0]), "TIMEOUT", [1, 2, 3], "ranks 1-3"
    )
    with node.together(BARRIER):
        pass
    assert_failed(node.answers([1, 2, 3]), "TIMEOUT", [1, 2, 3], "ranks 1-3")
    assert node.ask_together(BARRIER, [1, 2, 3]) == [None] * 3
    assert node.answers([0]) == [None]
    finish(node)


def test_ranks_that_list_other_members_than_the_first_stay_in_step(start_node, store):
    node = start_node()
    node.tell(f"world.create_group({NAME!r}, [0, 1, 2]).ranks", [0])
    store.wait_for_job("job", lambda job: job["waits"])
    answers = node.ask_together(f"world.create_group({NAME!r}, [0, 2, 1]).ranks", [1, 2])
    assert {answer[1] for answer in answers + node.answers([0])} == {"MISMATCH"}
    assert node.ask(f"world.create_group({NAME!r}, [0, 1, 2]).rank", [0, 1, 2]) == [0, 1, 2]
    finish(node)


@pytest.mark.parametrize("uneven", [False, True])
def test_one_interrupted_rank_is_blamed_and_the_others_are_released(start_node, store, uneven):
    node = start_node()
    if uneven:
        assert_failed(
            node.ask(f"world.barrier({NAME!r}, timeout=0)", [0]), "TIMEOUT", [1, 2, 3], ""
        )
        assert_failed(node.ask(BARRIER, [1]), "TIMEOUT", [1, 2, 3], "")
    node.interrupt_merged(store, BARRIER, [0, 1, 2], victim=1)
    store.process.send_signal(signal.SIGCONT)
    assert node.answers([1]) == ["interrupted"]
    assert_failed(node.answers([0] if uneven else [0, 2]), "PEER_FAILED", [1], "gave up")
    if uneven:
        assert_failed(node.answers([2]), "TIMEOUT", [1, 2, 3], "")
    finish(node)


def test_only_the_interrupted_rank_is_told_so_when_the_store_is_away(start_node, store):
    node = start_node()
    node.interrupt_merged(store, BARRIER, [0, 1], victim=1)
    assert node.answers([1]) == ["interrupted"]
    assert_failed(node.answers([0]), "OUTCOME_UNKNOWN", [], "out of reach")
    store.process.send_signal(signal.SIGCONT)
    assert_failed(node.ask(BARRIER, [2, 3]), "PEER_FAILED", [1], "gave up")
    finish(node)


@pytest.mark.parametrize("collective", ["barrier", "shrink"])
def test_a_worker_that_dies_in_a_merged_arrival_is_named_or_left_out(start_node, collective):
    node = start_node("--keep-survivors")
    expression = f"world.{collective}(name={NAME!r})" + ".ranks" * (collective == "shrink")
    with node.together(expression, [0, 1, 2]):
        os.kill(node.pids[1], signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{node.pids[1]}").exists(), "the worker to be reaped")
    node.launcher.wait_for_output("rank 1")
    node.tell(expression, [3])
    if collective == "shrink":
        assert node.answers([0, 2, 3]) == [[0, 2, 3]] * 3
    else:
        assert_failed(node.answers([0, 2, 3]), "PEER_LOST", [1], "SIGKILL")
    node.tell("", [0, 2, 3])
    node.launcher.finish()


def test_progress_reaches_the_store(start_node, store):
    node = start_node(MUSTER_LEASE=3)
    node.ask("world.progress(2 if rank == 1 else 7)")
    expected = {"lowest": 2, "highest": 7, "lagging": "1"}
    store.wait_for_job("job", lambda job: job["progress"] == expected)
    finish(node)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_is_refused(start_node, processes):
    node = start_node()
    stranger = processes.python(f"""
        import os, muster
        os.setuid({NOBODY})
        muster.connect({node.gateway!r}, "job").set("planted", b"")
    """)
    assert "serves only the user who started it" in stranger.finish(1).err
    assert node.ask("world.job_keys.check(['planted'])", [0]) == [False]
    finish(node)
