"""Real worker processes under real launchers, at the size that fits one machine."""

import contextlib
import subprocess
import time
from collections.abc import Iterator

import launcher
from peers import BIN, LOAD_CORES, Figures, Server, await_figures, musterd, started, tcpstore
from results import Results, duration

NODES, EACH = 32, 8
RANKS = NODES * EACH


@contextlib.contextmanager
def launched(
    server: Server, nodes: int, each: int, *work: str
) -> Iterator[list[subprocess.Popen[str]]]:
    command = [
        BIN / "muster-run",
        f"--nnodes={nodes}",
        f"--nproc-per-node={each}",
        "--rdzv-id=bench",
        BIN / "muster-bench",
        *work,
        "--json",
    ]
    with contextlib.ExitStack() as stack:
        launchers = [
            stack.enter_context(
                started(command, LOAD_CORES, {"MUSTER_ADDR": server.addr, "MUSTER_HOST": f"n{i}"})
            )
            for i in range(nodes)
        ]
        yield launchers
        if any(process.wait() != 0 for process in launchers):
            raise RuntimeError(f"a launcher failed: {command}")


def collect(launchers: list[subprocess.Popen[str]], each: int) -> list[Figures]:
    return [await_figures(process) for process in launchers for _ in range(each)]


def time_launch() -> Figures:
    with musterd() as server:
        start = time.monotonic()
        with launched(server, NODES, EACH, "mesh") as launchers:
            workers = collect(launchers, EACH)
        assert sorted(worker["rank"] for worker in workers) == list(range(RANKS))
        return {"seconds": max(worker["ready_at"] for worker in workers) - start}


def gloo_behind_gateways() -> Figures:
    with musterd() as server:
        start, before = time.monotonic(), server.cpu_seconds()
        with launched(server, NODES, EACH, "gloo") as launchers:
            collect(launchers, EACH)
        return {"seconds": time.monotonic() - start, "cpu": server.cpu_seconds() - before}


def gloo_on_tcpstore() -> Figures:
    with tcpstore() as server, contextlib.ExitStack() as stack:
        start, before = time.monotonic(), server.cpu_seconds()
        env = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(server.port),
            "WORLD_SIZE": str(RANKS),
        }
        command = [BIN / "muster-bench", "gloo", "--json"]
        workers = [
            stack.enter_context(started(command, LOAD_CORES, {**env, "RANK": str(rank)}))
            for rank in range(RANKS)
        ]
        collect(workers, 1)
        return {"seconds": time.monotonic() - start, "cpu": server.cpu_seconds() - before}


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
    launch, ours, theirs, direct, forwarded = results.observe(
        {
            "launch to mesh": time_launch,
            "gloo behind gateways": gloo_behind_gateways,
            "gloo on TCPStore": gloo_on_tcpstore,
            "latency, direct": latency_direct,
            "latency, via a gateway": latency_via_gateway,
        }
    )
    share = ours["cpu"] / theirs["cpu"]
    results.judge(
        f"gloo's start-up requests, {RANKS} workers behind {NODES} gateways: server CPU",
        f"{share:.2f} of TCPStore's ({duration(ours['cpu'])} to {duration(theirs['cpu'])})",
        "at most 0.5",
        share <= 0.5,
    )
    results.judge(
        "the same: wall time, with every worker and gateway sharing the load's cores",
        f"{duration(ours['seconds'])} to TCPStore's {duration(theirs['seconds'])}",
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
