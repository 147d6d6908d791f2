"""Real worker processes under real launchers, at the size that fits one machine."""

import contextlib
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence

import launcher
from peers import BIN, LOAD_CORES, PATIENCE, Figures, Server, await_figures, musterd, started
from results import Results, duration

NODES, EACH = 32, 8
RANKS = NODES * EACH

Launchers = list[subprocess.Popen[str]]


@contextlib.contextmanager
def started_nodes(
    command: Sequence[object], cores: set[int], envs: Iterable[dict[str, str]]
) -> Iterator[Launchers]:
    """Runs the command once in each environment. At the end of the block all must succeed."""
    with contextlib.ExitStack() as stack:
        launchers = [stack.enter_context(started(command, cores, env)) for env in envs]
        yield launchers
        for process in launchers:
            output, _ = process.communicate(timeout=PATIENCE)
            if process.returncode != 0:
                raise RuntimeError(f"{command} failed:\n{output[-4000:]}")


def muster_run(
    server: Server, nodes: int, each: int, program: Sequence[object], cores: set[int]
) -> contextlib.AbstractContextManager[Launchers]:
    command = BIN / "muster-run", f"--nnodes={nodes}", f"--nproc-per-node={each}", "--rdzv-id=bench"
    env = {"MUSTER_ADDR": server.addr, **(server.client_env or {})}
    envs = ({**env, "MUSTER_HOST": f"n{node}"} for node in range(nodes))
    return started_nodes([*command, *program], cores, envs)


def launched(
    server: Server, nodes: int, each: int, *work: str
) -> contextlib.AbstractContextManager[Launchers]:
    return muster_run(server, nodes, each, [BIN / "muster-bench", *work, "--json"], LOAD_CORES)


def collect(launchers: Launchers, each: int) -> list[Figures]:
    return [await_figures(process) for process in launchers for _ in range(each)]


def time_launch() -> Figures:
    with musterd() as server:
        start = time.monotonic()
        with launched(server, NODES, EACH, "mesh") as launchers:
            workers = collect(launchers, EACH)
        assert sorted(worker["rank"] for worker in workers) == list(range(RANKS))
        return {"seconds": max(worker["ready_at"] for worker in workers) - start}


LATENCY = ("latency", "--rounds=5000")


def latency_direct() -> Figures:
    with musterd() as server:
        env = {"MUSTER_ADDR": server.addr, "MUSTER_JOB": "bench", "WORLD_SIZE": "1"}
        with started([BIN / "muster-bench", *LATENCY, "--json"], LOAD_CORES, env) as worker:
            return await_figures(worker)


def latency_via_gateway() -> Figures:
    with musterd() as server, launched(server, 1, 1, *LATENCY) as launchers:
        return collect(launchers, 1)[0]


def gateways(results: Results) -> None:
    launch, direct, forwarded = results.observe(
        {
            "launch to mesh": time_launch,
            "latency, direct": latency_direct,
            "latency, via a gateway": latency_via_gateway,
        }
    )
    results.judge(
        f"{RANKS} workers under {NODES} launchers, from launch to mesh ready",
        duration(launch["seconds"]),
    )
    results.judge(
        "what the gateway adds to one request",
        f"{duration(forwarded['seconds'] - direct['seconds'])} "
        f"({duration(forwarded['seconds'])} to {duration(direct['seconds'])} direct)",
    )


def launching(results: Results) -> None:
    for row in launcher.run(BIN / "muster-run", results.repeats):
        ours, theirs = (
            duration(value) if row["unit"] == "s" else f"{value:.3g} {row['unit']}"
            for value in (row["muster"], row["torchrun"])
        )
        measured = f"{row['ratio']:.0f} times ({ours} to torchrun's {theirs})"
        results.judge(row["work"], measured, row["required"], row["met"])
