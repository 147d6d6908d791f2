"""
A job's start-up by real processes: through gateways to Muster, and straight to TCPStore.

Whatever serves shares one core, which is the store with every launcher, or TCPStore. The workers
have the others. The clock starts when all of them are running, and stops when the last is done.
"""

import contextlib
import fcntl
import functools
import http.client
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from launcher import TORCHRUN
from peers import (
    BIN,
    LEANEST,
    LOAD_CORES,
    PATIENCE,
    SERVER_CORES,
    Figures,
    musterd,
    reserved_port,
    tcpstore,
)
from real import EACH, NODES, RANKS, Launchers, collect, muster_run, started_nodes
from results import Results, Trial, duration
from simulated import LARGE, LEVEL, judge_speed

WORKERS_CORES = ",".join(map(str, sorted(LOAD_CORES)))
TORCH_NODES = 2
# What a launcher with its workers takes, rounded up.
NODE_KILOBYTES, NODE_TASKS = 12_000, 21

# For TCPStore's workers. Each gets a session, as under any launcher: Linux may share CPU by those.
SHELL_LAUNCHER = 'for rank in $RANKS; do RANK=$rank setsid "$@" & done; wait'


class Gates:
    """Locked files, numbered from 0, at which workers wait before and after each piece of work."""

    def __init__(self, stack: contextlib.ExitStack, pieces: int = 1) -> None:
        self.folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.shut = [
            stack.enter_context(Path(self.folder, str(gate)).open("w"))  # noqa: SIM115
            for gate in range(2 * pieces)
        ]
        for gate in self.shut:
            fcntl.flock(gate, fcntl.LOCK_EX)

    def open_next(self) -> None:
        self.shut.pop(0).close()

    def time(self, launchers: Launchers, each: int, **meters: Callable[[], float]) -> Figures:
        """Lets workers that wait at a gate go on to the next. Tells how far each meter moved."""
        before = {name: read() for name, read in meters.items()}
        start = time.monotonic()
        self.open_next()
        end = max(worker["arrived_at"] for worker in collect(launchers, each))
        moved = {name: read() - before[name] for name, read in meters.items()}
        self.open_next()
        return {"seconds": end - start, **moved}


def count_requests(port: int) -> float:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)) as scrape:
        scrape.request("GET", "/metrics")
        metrics = scrape.getresponse().read().decode()
    return float(re.findall(r"^muster_requests_total (\S+)", metrics, re.MULTILINE)[0])


def worker(work: str, gates: Gates) -> list[object]:
    bench = BIN / "muster-bench", work, f"--gates={gates.folder}", "--json"
    return ["taskset", "--cpu-list", WORKERS_CORES, *bench]


def through_gateways(work: str, nodes: int, env: dict[str, str] | None = None) -> Figures:
    with contextlib.ExitStack() as stack:
        gates, port = Gates(stack), stack.enter_context(reserved_port())
        store = musterd("--listen", f"--http=127.0.0.1:{port}", client_env=env)
        server = stack.enter_context(store)
        program = ["--no-python", *worker(work, gates)]
        launchers = stack.enter_context(muster_run(server, nodes, EACH, program, SERVER_CORES))
        collect(launchers, EACH)
        requests = functools.partial(count_requests, port)
        return gates.time(launchers, EACH, cpu=server.cpu_seconds, requests=requests)


def straight_to_tcpstore(work: str, nodes: int) -> Figures:
    with contextlib.ExitStack() as stack:
        gates, server = Gates(stack), stack.enter_context(tcpstore())
        env = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(server.port),
            "WORLD_SIZE": str(nodes * EACH),
        }
        envs = (
            {**env, "RANKS": " ".join(str(node * EACH + local) for local in range(EACH))}
            for node in range(nodes)
        )
        command = ["sh", "-c", SHELL_LAUNCHER, "sh", *worker(work, gates)]
        launchers = stack.enter_context(started_nodes(command, LOAD_CORES, envs))
        collect(launchers, EACH)
        return gates.time(launchers, EACH, cpu=server.cpu_seconds)


def gloo(results: Results) -> None:
    ours, theirs = results.observe(
        {
            "gloo through gateways": lambda: through_gateways("gloo", NODES),
            "gloo on TCPStore": lambda: straight_to_tcpstore("gloo", NODES),
        },
        times=2,
    )
    title = f"gloo's start-up requests, {RANKS} workers behind {NODES} gateways"
    judge_speed(results, f"{title}: wall time, to TCPStore", ours, theirs, LEVEL)
    share = ours["cpu"] / theirs["cpu"]
    results.judge(
        f"{title}: the store's CPU",
        f"{share:.3f} of TCPStore's ({duration(ours['cpu'])} to {duration(theirs['cpu'])})",
        "at most 0.1",
        share <= 0.1,
    )
    each = ours["requests"] / (NODES * RANKS)
    results.judge(
        f"{title}: requests that reach the store",
        f"{each:.2f} for each node and key ({ours['requests']:,.0f} in all)",
        "under 4",
        each < 4,
    )


def most_nodes() -> int:
    """The largest power of two that fits in half of what this machine has free."""
    kilobytes = int(re.findall(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[0])
    tasks = int(Path("/proc/sys/kernel/pid_max").read_text())
    if (own_tasks := resource.getrlimit(resource.RLIMIT_NPROC)[0]) != resource.RLIM_INFINITY:
        tasks = min(tasks, own_tasks)
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    room = min(kilobytes // NODE_KILOBYTES, tasks // NODE_TASKS, files // EACH) // 2
    return min(1 << (room.bit_length() - 1), LARGE // EACH)


def many_nodes(results: Results) -> None:
    nodes = most_nodes()
    patient = {"MUSTER_LEASE": "2m"}  # One core starts every node's workers.
    ours, theirs = results.observe(
        {
            f"{nodes} nodes through gateways": lambda: through_gateways("mesh", nodes, patient),
            f"{nodes} nodes on TCPStore": lambda: straight_to_tcpstore("lean-mesh", nodes),
        }
    )
    title = f"bringup, {nodes * EACH:,} workers behind {nodes:,} gateways"
    judge_speed(results, f"{title}, to {LEANEST}", ours, theirs, None)
    results.judge(
        f"{title}: the store's CPU", f"{duration(ours['cpu'])} to {duration(theirs['cpu'])}"
    )


@contextlib.contextmanager
def torchrun(each: int, program: list[object]) -> Iterator[Launchers]:
    """The first node's agent hosts TCPStore."""
    with reserved_port() as port, tempfile.TemporaryDirectory() as logs:
        flags = f"--nnodes={TORCH_NODES}", f"--nproc-per-node={each}", f"--master-port={port}"
        envs = ({"PET_NODE_RANK": str(node), "TMPDIR": logs} for node in range(TORCH_NODES))
        with started_nodes([*TORCHRUN, *flags, *program], SERVER_CORES, envs) as launchers:
            yield launchers


@contextlib.contextmanager
def muster_job(each: int, program: list[object]) -> Iterator[Launchers]:
    with (
        musterd() as server,
        muster_run(server, TORCH_NODES, each, program, SERVER_CORES) as launchers,
    ):
        yield launchers


@contextlib.contextmanager
def torch_workers(
    launch: Callable[[int, list[object]], contextlib.AbstractContextManager[Launchers]],
    each: int,
    calls: int,
) -> Iterator[Trial]:
    """Yields a function that times one more of their calls."""
    with contextlib.ExitStack() as stack:
        gates = Gates(stack, calls)
        script = sys.executable, Path(__file__).with_name("torch_worker.py")
        program = ["env", "GLOO_SOCKET_IFNAME=lo", *script, gates.folder, calls, WORKERS_CORES]
        launchers = stack.enter_context(launch(each, ["--no-python", *program]))
        collect(launchers, each)

        def time_call() -> Figures:
            figures = gates.time(launchers, each)
            if gates.shut:  # The other job's turn must find this one at rest.
                collect(launchers, each)
            else:
                for process in launchers:
                    process.wait(PATIENCE)
            return figures

        yield time_call


def pytorch(results: Results, each: int = EACH) -> None:
    """Importing PyTorch takes far longer than the call, so the same workers make every call."""
    times = 5
    calls = results.repeats_for(times)
    with (
        torch_workers(muster_job, each, calls) as under_muster,
        torch_workers(torchrun, each, calls) as under_torchrun,
    ):
        ours, theirs = results.observe(
            {
                "init_process_group under muster-run": under_muster,
                "init_process_group under torchrun": under_torchrun,
            },
            times,
        )
    title = f"init_process_group, {TORCH_NODES * each} PyTorch workers, to torchrun's TCPStore"
    judge_speed(results, title, ours, theirs, None)
