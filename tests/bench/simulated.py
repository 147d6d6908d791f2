"""Simulated ranks on loopback: Muster beside its peers, and Muster at scale."""

import subprocess
import time

from peers import (
    BIN,
    IN_MEMORY,
    LEANEST,
    LOAD_CORES,
    TORCH_LISTEN,
    Case,
    Figures,
    await_figures,
    musterd,
    started,
    valkey_program,
)
from results import Results, Series, duration

LARGE, SMALL = 16_384, 1_024
LEVEL = 1 / 1.1  # "Within 10%", as a speed-up.

BASELINE = Case("bringup", "TCPStore", LARGE)
MILLION = Case("bringup", "Muster", 1_048_576, 64)
CROWD = Case("bringup", "Muster", 131_072, 8)
COLLAPSE = Case("collapse", "Muster", 131_072, 8)


def judge_speed(
    results: Results, work: str, ours: Series, theirs: Series, target: float | None
) -> None:
    ratio = theirs["seconds"] / ours["seconds"]
    measured = f"{ratio:.3g} times ({duration(ours['seconds'])} to {duration(theirs['seconds'])})"
    if target is None:
        results.judge(work, measured)
    else:
        wording = "level, within 10%" if target == LEVEL else f"{target:g} times"
        results.judge(work, measured, wording, ratio >= target)


def bringup(results: Results) -> None:
    ours = [Case("bringup", "Muster", LARGE, each) for each in (1, 8)]
    others = [Case("bringup", peer, LARGE) for peer in (LEANEST, "TCPStore", "echo")]
    single, shared, leanest, usual, floor, million = results.measure(
        *ours, *others, MILLION, times=2
    )
    for case, series, targets in zip(ours, (single, shared), ((1.3, 1.8), (11, 12)), strict=True):
        title = f"{case}, {case.per_connection} a connection"
        judge_speed(results, f"{title}, to {LEANEST}", series, leanest, targets[0])
        judge_speed(results, f"{title}, to TCPStore as PyTorch uses it", series, usual, targets[1])
    judge_speed(results, f"{ours[0]}, the floor to {LEANEST}", floor, leanest, None)
    share, peak = million["seconds"] / leanest["seconds"], million["peak_mb"]
    results.judge(
        f"{MILLION}, {MILLION.per_connection} a connection",
        f"{duration(million['seconds'])}, {share:.2f} of the leanest's time for {LARGE:,}, "
        f"in {peak:.0f} MB",
        "at most 1.25, in 200 MB",
        share <= 1.25 and peak <= 200,
    )


def compare(results: Results) -> None:
    for work, ranks, targets, other in (
        ("barrier", LARGE, (LEVEL, 6), "echo"),
        ("allgather", SMALL, (6, 30), "TCPStore, one key"),
        ("split", SMALL, (10, 40), "TCPStore, one key"),
    ):
        cases = [Case(work, "Muster", ranks, each) for each in (1, 8)]
        theirs, reference, *ours = results.measure(
            Case(work, "TCPStore", ranks), Case(work, other, ranks), *cases, times=2
        )
        for case, series, target in zip(cases, ours, targets, strict=True):
            title = f"{case}, {case.per_connection} a connection"
            judge_speed(results, f"{title}, to TCPStore", series, theirs, target)
            if other != "echo":
                judge_speed(results, f"{title}, to {other}", series, reference, target)
        if other == "echo":
            judge_speed(results, f"{cases[0]}, the floor to TCPStore", reference, theirs, None)


def judge_adds(results: Results, targets: dict[str, float | None]) -> None:
    rivals = ["TCPStore", "Valkey"] if valkey_program() else ["TCPStore"]
    peers = [*targets, *rivals]
    series = results.measure(*(Case("add", peer, LARGE) for peer in peers), times=2)
    adds = dict(zip(peers, series, strict=True))
    best = min(rivals, key=lambda peer: adds[peer]["seconds"])
    note = "the faster of TCPStore and Valkey" if "Valkey" in rivals else "Valkey is not installed"
    for peer, target in targets.items():
        title = f"add, {LARGE:,} clients, {peer} to {best} ({note})"
        judge_speed(results, title, adds[peer], adds[best], target)


def add(results: Results) -> None:
    """Neither rival has a journal, so the target is for Muster without one."""
    judge_adds(results, {IN_MEMORY: LEVEL, "Muster": None})


def torch_listen(results: Results) -> None:
    judge_adds(results, {TORCH_LISTEN: LEVEL})


def judge_growth(results: Results, small: Case, large: Case) -> None:
    before, after = results.measure(small, large)
    cpu = after["server_cpu_seconds"] / before["server_cpu_seconds"]
    if large.peer == "echo":
        results.judge(f"the floor for {large}, to a tenth of that", f"{cpu:.1f} times the CPU")
        return
    memory = after["added_mb"] / before["added_mb"]
    results.judge(
        f"{large}, {large.per_connection} a connection, to a tenth of that",
        f"{cpu:.1f} times the CPU, {memory:.1f} times the added memory",
        "at most 12 times",
        max(cpu, memory) <= 12,
    )


def scale(results: Results) -> None:
    theirs, crowd, collapse = results.measure(BASELINE, CROWD, COLLAPSE)
    share = crowd["seconds"] / theirs["seconds"]
    results.judge(
        f"{CROWD}, {CROWD.per_connection} a connection",
        f"{duration(crowd['seconds'])}, {share:.2f} of TCPStore's time for {LARGE:,}",
        "under 1",
        share < 1,
    )
    share = collapse["seconds"] / crowd["seconds"]
    results.judge(
        f"{COLLAPSE}, 8 a connection",
        f"{duration(collapse['seconds'])}, {share:.2f} of their bring-up",
        "under 2",
        share < 2,
    )
    for work in ("bringup", "barrier", "split"):
        judge_growth(results, Case(work, "Muster", 12_800, 8), Case(work, "Muster", 128_000, 8))
    for work, peer in (("add", "Muster"), ("barrier", "echo")):
        judge_growth(results, Case(work, peer, 1_600), Case(work, peer, 16_000))
    judge_growth(results, *(Case("bringup", "Muster", 64, 8, jobs) for jobs in (200, 2_000)))


def watch_idle() -> Figures:
    seconds = 10  # Three rounds of heartbeats.
    with musterd() as server:
        empty = server.megabytes()
        with Case("bringup", "Muster", LARGE, 8).load(server):
            before = server.cpu_seconds()
            time.sleep(seconds)
            return {"empty_mb": empty, "share": (server.cpu_seconds() - before) / seconds}


def time_status() -> Figures:
    with musterd() as server, MILLION.load(server):
        start = time.perf_counter()
        output = subprocess.check_output([BIN / "storectl", "--addr", server.addr, "status"])
        seconds = time.perf_counter() - start
        assert b"1048576 ranks" in output
        return {"seconds": seconds, "lines": output.count(b"\n")}


def probe_beside_a_crowd() -> Figures:
    with musterd() as server:
        command = [BIN / "muster-bench", "probe", f"--addr={server.addr}", "--json"]
        with started(command, LOAD_CORES, {"MUSTER_JOB": "small", "WORLD_SIZE": "1"}) as prober:
            await_figures(prober)
            with CROWD.load(server):
                assert prober.stdin is not None
                prober.stdin.close()
                figures = await_figures(prober)
                prober.wait()
                return figures


def costs(results: Results) -> None:
    idle, status, probe = results.observe(
        {"idle": watch_idle, "status": time_status, "probe": probe_beside_a_crowd}
    )
    empty, share, p99 = idle["empty_mb"], idle["share"], probe["p99_seconds"]
    tails = [run["p99_seconds"] for run in probe.runs]
    results.judge("a store without clients", f"{empty:.1f} MB", "under 16 MB", empty < 16)
    results.judge(
        f"{LARGE:,} ranks on 2,048 connections holding leases",
        f"{share:.1%} of a core",
        "under 2%",
        share < 0.02,
    )
    results.judge(
        "`storectl status` of a million ranks",
        f"{duration(status['seconds'])}, {status['lines']:.0f} lines",
        "under 100 ms, one screen",
        status["seconds"] < 0.1 and status["lines"] <= 24,
    )
    results.judge(
        f"a small job's barrier every 5 ms during {CROWD}",
        f"99th percentile {duration(p99)} ({duration(min(tails))} to {duration(max(tails))})",
        "under 50 ms",
        p99 < 0.05,
    )


def sweep(results: Results) -> None:
    """The points of the scaling plot."""
    sizes = [256, 1_024, 4_096, LARGE]
    results.measure(
        *(
            Case("bringup", peer, ranks)
            for peer in ("TCPStore", LEANEST, "Muster")
            for ranks in sizes
        ),
        *(Case("bringup", "Muster", ranks, 8) for ranks in (*sizes, 65_536, 131_072)),
        *(Case("bringup", "Muster", ranks, 64) for ranks in (LARGE, 131_072, 1_048_576)),
    )
