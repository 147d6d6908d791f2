"""What it costs to look into workers: a step, a worker's start, and the store of a large job."""

import contextlib
import functools
import itertools
import json
import os
import random
import resource
import selectors
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from peers import BIN, LOAD_CORES, PATIENCE, Figures, Server, musterd, started
from results import Results, duration

sys.path.append(str(Path(__file__).parents[1]))
from support.wire import MAGIC, decode, encode, field, frame, varint

NODES, EACH = 2_048, 8
JOB = "healthy"
HOUR_MS = 3_600_000
# As in client/run and client/link, in seconds. The hook samples more often in its first minute.
EARLY_PERIOD, PERIOD, BEAT, SPREAD = 10, 30, 10 / 3, 0.5
SAMPLED_ARRIVALS = 32
PLACES = "forward", "backward", "step"

# Encoding is slow in Python, so what is the same for all is encoded once.
WORKER = {"pid": 471_100, "thread": 471_200}
RUNNING = encode("NodeSample", {"workers": [WORKER] * EACH})
GAPS = field(6, varint(20_000) * (SAMPLED_ARRIVALS - 1))


def launch(*words: object) -> bytes:
    command = [str(word) for word in (BIN / "muster-run", *words)]
    env = {**os.environ, "PYTHON_EXEC": sys.executable, "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(command, env=env, capture_output=True, check=True).stdout


def time_step(seconds: float, *flags: str) -> Figures:
    stepper = Path(__file__).with_name("stepper.py")
    figures: Figures = json.loads(launch("--nproc-per-node=2", *flags, stepper, seconds))
    return figures


def time_start(*flags: str) -> Figures:
    start = time.perf_counter()
    launch(*flags, "--no-python", sys.executable, "-c", "pass")
    return {"seconds": time.perf_counter() - start}


def stack_in(place: str) -> str:
    """As deep and as long as a model's is. Most of it is PyTorch's."""
    module = "/opt/venv/lib/python3.13/site-packages/torch/nn/modules/module.py"
    calls = f"{module}:1790 in _call_impl", f"{module}:1779 in _wrapped_call_impl"
    return "\n".join([f"/job/model.py:88 in {place}", *calls, "/job/train.py:41 in <module>"])


class Launcher:
    """A stand-in that sends what muster-run does for a healthy job on a mesh of three axes."""

    def __init__(self, server: Server, node: int, nodes: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
        self._node, self._nodes = node, nodes
        self._ids = itertools.count(1)
        self._acks: list[int] = []
        self._input = b""
        self._is_greeted = False
        self.generation = 0
        self.socket.sendall(MAGIC)
        versions = {"min_version": 1, "max_version": 1}
        self._send(hello={**versions, "session": os.urandom(16), "job": JOB, "lease_ms": HOUR_MS})
        join = {"host": f"node{node}", "count": EACH, "node_rank": {"value": node}}
        launcher = {"min_nodes": nodes, "max_nodes": nodes}
        self._send(join={**join, "launcher": launcher}, timeout_ms=HOUR_MS)

    def _send(self, encoded: bytes = b"", **request: object) -> None:
        head = {"id": next(self._ids), "acks": self._acks, "generation": self.generation}
        self.socket.sendall(frame(encode("Request", {**head, **request}) + encoded))
        self._acks = []

    def _arrivals(self, rank: int, first: int) -> Iterator[dict[str, object]]:
        half = self._nodes * EACH // 2
        groups = (
            (f"tp{rank // EACH}", EACH),
            (f"dp{rank // half}.{rank % EACH}", half // EACH),
            (f"pp{rank % half}", 2),
        )
        for name, size in groups:
            yield {
                "rank": rank,
                "group": f"nccl/{name}",
                "group_size": size,
                "first": first,
                "first_us": first * 20_000 + random.randrange(1000),
                "stands_for": 500,
            }

    def prepare_sample(self, first: int) -> Callable[[], None]:
        """Returns what sends the arrivals at the collectives from `first` on."""
        ranks = range(self._node * EACH, (self._node + 1) * EACH)
        heads = (each for rank in ranks for each in self._arrivals(rank, first))
        arrivals = b"".join(field(3, encode("Arrivals", head) + GAPS) for head in heads)
        return functools.partial(self._send, field(81, RUNNING + arrivals))

    def ping(self) -> None:
        self._send(ping={})

    def _answer(self, request: int) -> None:
        workers = workers_in("load_batch" if self._node == 1 else None)
        self._send(field(81, workers + encode("NodeSample", {"answers": request})))

    def read(self) -> None:
        self._input += (received := self.socket.recv(1 << 16))
        if not received:
            raise RuntimeError("the store has closed a connection")
        if not self._is_greeted and len(self._input) >= len(MAGIC):
            self._input, self._is_greeted = self._input[len(MAGIC) :], True
        while self._is_greeted and len(self._input) >= 4:
            end = 4 + struct.unpack_from(">I", self._input)[0]
            if len(self._input) < end:
                return
            reply, self._input = decode("Reply", self._input[4:end]), self._input[end:]
            if "error" in reply:
                raise RuntimeError(reply["error"])
            self._acks += [reply["id"]] if "id" in reply else []
            self.generation = reply.get("joined", {}).get("generation", self.generation)
            if "sample_request" in reply:
                self._answer(reply["sample_request"]["id"])


@functools.cache
def workers_in(odd_place: str | None) -> bytes:
    """A node's workers with their stacks. The first is in `odd_place`, if there is one."""
    places = [odd_place or PLACES[0], *itertools.islice(itertools.cycle(PLACES), EACH - 1)]
    workers = [
        {"stack": stack_in(place)}
        if places.index(place) == at
        else {"same_stack": {"value": places.index(place)}}
        for at, place in enumerate(places)
    ]
    return encode("NodeSample", {"workers": [{**WORKER, **worker} for worker in workers]})


class Launchers(contextlib.ExitStack):
    def __init__(self, server: Server, nodes: int) -> None:
        super().__init__()
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._selector = self.enter_context(selectors.DefaultSelector())
        self.all = [Launcher(server, node, nodes) for node in range(nodes)]
        for launcher in self.all:
            self._selector.register(
                self.enter_context(launcher.socket), selectors.EVENT_READ, launcher
            )
        self.serve_until(lambda: all(launcher.generation for launcher in self.all))

    def serve_until(self, is_over: Callable[[], bool]) -> None:
        while not is_over():
            for key, _ in self._selector.select(0.001):
                key.data.read()

    def spread(self, sends: list[Callable[[], None]], seconds: float) -> None:
        """Sends at the start of so many seconds, as nodes that came up together do."""
        start = time.monotonic()
        for at, send in enumerate(random.sample(sends, len(sends))):
            due = start + SPREAD * at / len(sends)
            self.serve_until(lambda due=due: time.monotonic() >= due)
            send()
        self.serve_until(lambda: time.monotonic() >= start + seconds)

    def beat(self, seconds: float) -> None:
        for _ in range(beats := round(seconds / BEAT)):
            self.spread([launcher.ping for launcher in self.all], seconds / beats)


def watch_healthy_job(nodes: int = NODES) -> Figures:
    with musterd() as server, Launchers(server, nodes) as launchers:
        storectl = BIN / "storectl", f"--addr={server.addr}"
        first, second = ([each.prepare_sample(at) for each in launchers.all] for at in (500, 1000))
        launchers.spread(first, 2 * SPREAD)
        before = server.cpu_seconds()
        launchers.spread(second, 2 * SPREAD)
        launchers.beat(EARLY_PERIOD - 2 * SPREAD)
        early_share = (server.cpu_seconds() - before) / EARLY_PERIOD
        launchers.beat(PERIOD - EARLY_PERIOD)
        share = (server.cpu_seconds() - before) / PERIOD
        status = json.loads(subprocess.check_output([*storectl, "status", "--json"]))
        if not status["jobs"][0]["stragglers"]:
            raise RuntimeError("the store has made nothing of the samples")

        start = time.perf_counter()
        with started([*storectl, "stacks", JOB], LOAD_CORES) as stacks:
            launchers.serve_until(lambda: stacks.poll() is not None)
            seconds = time.perf_counter() - start
            output = stacks.communicate()[0]
        if "load_batch" not in output or "did not answer" in output:
            raise RuntimeError(f"some stacks are missing:\n{output}")
        lines = output.count("\n")
        return {"early_share": early_share, "share": share, "seconds": seconds, "lines": lines}


def hook(results: Results) -> None:
    hooked, plain = results.observe(
        {
            "steps with the hook": lambda: time_step(2 * EARLY_PERIOD),
            "steps without it": lambda: time_step(EARLY_PERIOD, "--no-hook"),
        }
    )
    slowdown = hooked["seconds"] / plain["seconds"] - 1
    results.judge(
        "the hook's cost to a step of 20 ms, in its first minute and with a full flight recorder",
        f"{slowdown:+.2%} ({duration(plain['seconds'])} without)",
        "under 1%",
        slowdown < 0.01,
    )
    hooked, plain = results.observe(
        {"a start with the hook": time_start, "one without it": lambda: time_start("--no-hook")}, 15
    )
    added = hooked["seconds"] - plain["seconds"]
    results.judge(
        "the hook's cost to a worker's start", duration(added), "under 20 ms", added < 0.02
    )
    (job,) = results.observe({"a healthy job": watch_healthy_job})
    results.judge(
        f"the store's CPU for {NODES * EACH:,} healthy ranks",
        f"{job['share']:.1%} of a core; {job['early_share']:.1%} in their first minute",
        "under 3%",
        job["share"] < 0.03,
    )
    results.judge(
        "`storectl stacks` of those",
        f"{duration(job['seconds'])}, {job['lines']:.0f} lines",
        "under 2 s, one screen",
        job["seconds"] < 2 and job["lines"] <= 24,
    )
