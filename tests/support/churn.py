"""Jobs that come, fail in every way, and go. Each checks that it ended as it was meant to."""

import contextlib
import sys
import tempfile
from pathlib import Path

import muster
from support.paths import program
from support.processes import Processes
from support.ranks import Worlds, outcomes, together
from support.tcpstore import RELEASED, Op, RawClient
from support.waiting import PATIENCE
from support.web import Site

VALUE = bytes(2000)
DOOMED_RANK = """
import muster, os, sys
world = muster.join(sys.argv[1], sys.argv[2], world_size=2, rank=1, host="doomed", lease=3)
world.barrier("up")
os.kill(os.getpid(), 9)
"""
FAILS_ONCE = """
storectl barrier "attempt-$TORCHELASTIC_RESTART_COUNT" 2
[ "$TORCHELASTIC_RESTART_COUNT$RANK" != 01 ]
"""
# Rank 0 tells where its launcher's gateway is, and fails when it is asked to.
RESIDENT_RANK = """
import muster, os, signal
world = muster.join()
if world.rank != 0:
    signal.pause()
world.job_keys.queue_push("ports", os.environ["MASTER_PORT"])
world.job_keys.queue_pop("fail")
os._exit(1)
"""


def use_keys(keys, name):
    keys.set(name, VALUE)
    assert keys.get(name) == VALUE
    keys.queue_push(f"{name}/queue", name)
    assert keys.queue_pop(f"{name}/queue") == name.encode()
    assert keys.delete(name)


def train(world, name):
    use_keys(world, f"{name}/{world.rank}")
    assert world.allgather(VALUE, name=name) == [VALUE] * world.size
    half = world.split(world.rank % 2, 0)
    half.barrier(name)
    half.free()
    mesh = world.mesh((2, 2), names=("dp", "tp"))
    mesh.group("tp").barrier(name)
    mesh.free()


def use_tcpstore(port, name):
    key = name.encode()
    with RawClient(port) as writer, RawClient(port) as reader, RawClient(port) as quitter:
        quitter.ask(Op.WAIT, [key + b"/never"])
        reader.ask(Op.WAIT, [key])
        writer.ask(Op.SET, key, VALUE)
        assert reader.take() == RELEASED
        assert reader.ask(Op.DELETE, key).number() == 1


def expect(status, function, ranks):
    results = outcomes(function, ranks)
    assert {getattr(result, "status", None) for result in results} == {status}, results


class Churn:
    """`store` has --torch-listen and --http. Each of `kinds` takes a name that was never used."""

    RESIDENTS = frozenset({"resident-world", "resident-launcher"})

    def __init__(self, processes, store, torch_port):
        self._store, self._torch_port = store, torch_port
        self._resident_ranks = Worlds(store)(4, "resident-world")
        self._resident_keys = muster.connect(store.addr, "resident-launcher", timeout=PATIENCE)
        worker = sys.executable, "-c", RESIDENT_RANK
        self.launcher = self._launch(processes, "resident-launcher", 1_000_000, *worker)
        self.kinds = [
            *(self.finished, self.timed_out, self.mismatched, self.aborted, self.killed),
            *(self.never_formed, self.abandoned, self.restarted, self.tcpstore, self.watched),
            *(self.resident_step, self.resident_restart),
        ]

    def _launch(self, processes, name, restarts, *worker):
        flags = f"--rdzv-id={name}", "--nproc-per-node=2", f"--max-restarts={restarts}"
        env = {"MUSTER_ADDR": self._store.addr, "MUSTER_LEASE": PATIENCE}
        return processes.start(program("muster-run"), *flags, "--no-python", *worker, env=env)

    @contextlib.contextmanager
    def _world(self, name):
        worlds = Worlds(self._store)
        try:
            yield worlds(4, name, hosts=[f"{name}-{rank // 2}" for rank in range(4)])
        finally:
            worlds.leave()

    def _join_as_first_of_two(self, name, timeout):
        place = {"world_size": 2, "rank": 0, "host": name}
        return muster.join(self._store.addr, name, **place, lease=PATIENCE, timeout=timeout)

    def finished(self, name):
        with self._world(name) as ranks:
            together(lambda world: train(world, name), ranks)

    def timed_out(self, name):
        with self._world(name) as ranks:
            expect("TIMEOUT", lambda world: world.barrier(name, timeout=0.1), ranks[1:])

    def mismatched(self, name):
        with self._world(name) as ranks:
            expect("MISMATCH", lambda world: world.broadcast(VALUE, root=world.rank), ranks)

    def aborted(self, name):
        with self._world(name) as ranks:
            ranks[0].abort(name)
            expect("ABORTED", lambda world: world.barrier(name), ranks[1:])

    def killed(self, name):
        with short_lived_processes() as processes:
            processes.python(DOOMED_RANK, self._store.addr, name)
            world = self._join_as_first_of_two(name, PATIENCE)
            world.barrier("up")
            expect("PEER_LOST", lambda world: world.barrier(name), [world])
            world.leave()

    def never_formed(self, name):
        expect("TIMEOUT", lambda name: self._join_as_first_of_two(name, timeout=2), [name])

    def abandoned(self, name):
        with muster.connect(self._store.addr, name, timeout=PATIENCE) as keys:
            keys.multi_set({f"{name}/{number}": VALUE for number in range(10)})
            keys.queue_push(name, VALUE)

    def restarted(self, name):
        with short_lived_processes() as processes:
            script = FAILS_ONCE.replace("storectl", program("storectl"))
            assert "restart" in self._launch(processes, name, 1, "sh", "-c", script).finish().err

    def tcpstore(self, name):
        use_tcpstore(self._torch_port, name)

    def watched(self, name):
        site = Site(self._store)
        assert site.metrics()["muster_connections"] > 0
        site.get("/api/jobs")
        site.get(f"/{name}", status=404)
        assert self._store.job("resident-world")

    def resident_step(self, name):
        together(lambda world: train(world, name), self._resident_ranks)

    def resident_restart(self, name):
        use_tcpstore(int(self._resident_keys.queue_pop("ports")), name)
        self._resident_keys.queue_push("fail", name)

    def only_residents_are_left(self):
        return {job["name"] for job in self._store.status()["jobs"]} == self.RESIDENTS

    def close(self):
        together(lambda world: world.leave(), self._resident_ranks)
        self._resident_keys.close()
        self.launcher.terminate()
        self.launcher.finish(None)


@contextlib.contextmanager
def short_lived_processes():
    """Leaves nothing behind, not even in this process's memory, which the soak measures."""
    with tempfile.TemporaryDirectory() as folder:
        processes = Processes(Path(folder))
        try:
            yield processes
        finally:
            processes.reap()
