"""What the journal costs, and how soon a job has its store back."""

import contextlib
import os
import signal
import sys
import time

from peers import (
    BIN,
    IN_MEMORY,
    LOAD_CORES,
    Case,
    Figures,
    await_figures,
    await_line,
    data_folder,
    musterd,
    musterd_at,
    reserved_port,
    started,
)
from results import Results, duration
from simulated import CROWD, LARGE

NODES, EACH = 4, 8

# Says when, on the clock that all processes share, its wait ended for the loss of a peer.
WORKER = """
import os, time, muster
world = muster.join()
world.barrier()
if world.rank == 0:
    print(f"victim {os.getpid()}", flush=True)
    time.sleep(600)
try:
    world.barrier()
except muster.PeerLost as error:
    assert error.ranks == [0]
    print(f'{{"at": {time.monotonic()}}}', flush=True)
time.sleep(600)
"""


def time_restart() -> Figures:
    """From the kill until each of the crowd's connections has had a request committed."""
    with (
        reserved_port() as port,
        data_folder() as folder,
        musterd_at(port, f"--data-dir={folder}") as first,
        started(CROWD.command(first), LOAD_CORES) as crowd,
    ):
        await_figures(crowd)
        start = time.monotonic()
        first.kill()
        with musterd_at(port, f"--data-dir={folder}"):
            assert crowd.stdin is not None
            crowd.stdin.close()  # Every rank now leaves, which it can only as a member.
            if crowd.wait() != 0:
                raise RuntimeError("the ranks did not survive the restart")
            return {"seconds": time.monotonic() - start}


def time_bad_news(*flags: str) -> Figures:
    """From a worker's SIGKILL until the last of its peers' waits has ended."""
    command = [BIN / "muster-run", f"--nnodes={NODES}", f"--nproc-per-node={EACH}"]
    command += ["--keep-survivors", "--rdzv-id=bench", "--no-python"]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(musterd("--listen", *flags))
        env = {"MUSTER_ADDR": server.addr, "PYTHONPATH": str(BIN.parent / "python")}
        launchers = [
            stack.enter_context(
                started(
                    [*command, sys.executable, "-c", WORKER],
                    LOAD_CORES,
                    {**env, "MUSTER_HOST": f"n{node}"},
                )
            )
            for node in range(NODES)
        ]
        victim = int(await_line(launchers[0], r"^victim (\d+)")[1])
        time.sleep(0.2)  # For the others to be in their barrier.
        start = time.monotonic()
        os.kill(victim, signal.SIGKILL)
        peers = [launcher for launcher in launchers for _ in range(EACH)][1:]
        return {"seconds": max(await_figures(peer)["at"] for peer in peers) - start}


def durability(results: Results) -> None:
    cases = [Case("bringup", peer, LARGE, 8) for peer in (IN_MEMORY, "Muster")]
    memory, disk = results.measure(*cases, times=5)
    ratio = disk["seconds"] / memory["seconds"]
    results.judge(
        f"{cases[0]}, 8 a connection, with the journal to --in-memory",
        f"{ratio:.2f} times ({duration(disk['seconds'])} to {duration(memory['seconds'])})",
        "at most 1.5 times",
        ratio <= 1.5,
    )
    restart, *news = results.observe(
        {
            "restart": time_restart,
            "a death, --in-memory": lambda: time_bad_news("--in-memory"),
            "a death, with the journal": time_bad_news,
        }
    )
    results.judge(
        f"{CROWD.ranks:,} ranks, 8 a connection: from the store's SIGKILL until all are served",
        duration(restart["seconds"]),
        "within 5 s",
        restart["seconds"] <= 5,
    )
    for mode, series in zip(("--in-memory", "with the journal"), news, strict=True):
        results.judge(
            f"{NODES} launchers of {EACH}, {mode}: from a worker's SIGKILL until every peer knows",
            duration(series["seconds"]),
            "within 100 ms",
            series["seconds"] <= 0.1,
        )
