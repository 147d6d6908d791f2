"""What etcd costs, and how soon a job has a leader again. All of it shares this one machine."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from peers import (
    BIN,
    IN_MEMORY,
    LOAD_CORES,
    SERVER_CORES,
    Case,
    Figures,
    Server,
    await_figures,
    musterd_at,
    reserved_port,
    started,
)
from results import Results, duration
from simulated import CROWD, LARGE

ETCD = Path(os.environ.get("MUSTER_DEPS", ""), "etcd/usr/bin/etcd")
MEMBERS, STORES, LEASE = 3, 3, 5
BRINGUP = Case("bringup", IN_MEMORY, LARGE, 8)


@contextlib.contextmanager
def etcd() -> Iterator[str]:
    """The URLs of a new cluster with etcd's default settings. Its folders are on a disk."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=BIN.parent))
        urls = [
            f"http://127.0.0.1:{stack.enter_context(reserved_port())}" for _ in range(2 * MEMBERS)
        ]
        clients, peers = urls[:MEMBERS], urls[MEMBERS:]
        cluster = ",".join(f"m{i}={peer}" for i, peer in enumerate(peers))
        for i, (client, peer) in enumerate(zip(clients, peers, strict=True)):
            flags = [f"--name=m{i}", f"--data-dir={folder}/{i}", f"--initial-cluster={cluster}"]
            flags += [f"--{flag}-urls={client}" for flag in ("listen-client", "advertise-client")]
            flags += [f"--{flag}-urls={peer}" for flag in ("listen-peer", "initial-advertise-peer")]
            flags += ["--logger=zap", f"--log-outputs={folder}/{i}.log"]
            stack.enter_context(started([ETCD, *flags], SERVER_CORES | LOAD_CORES))
        yield ",".join(clients)


@contextlib.contextmanager
def stores() -> Iterator[list[Server]]:
    """The first leads."""
    with etcd() as urls, contextlib.ExitStack() as stack:
        servers = []
        for _ in range(STORES):
            port = stack.enter_context(reserved_port())
            flags = f"--etcd={urls}", f"--etcd-lease={LEASE}"
            servers.append(stack.enter_context(musterd_at(port, *flags)))
            status = [BIN / "storectl", f"--addr={servers[-1].addr}", "--timeout=1m", "status"]
            subprocess.check_output([str(word) for word in status])
        yield servers


def time_bringup() -> Figures:
    with stores() as (leader, *_), BRINGUP.load(leader) as figures:
        return {**figures, "peak_mb": leader.megabytes()}


def time_failover() -> Figures:
    """From the kill until each of the crowd's connections has had a request committed."""
    with stores() as servers:
        everyone = f"--addr={','.join(server.addr for server in servers)}"
        with started([*CROWD.command(servers[0]), everyone, "--each-round"], LOAD_CORES) as crowd:
            await_figures(crowd)
            start = time.monotonic()
            servers[0].kill()
            assert crowd.stdin is not None
            crowd.stdin.close()  # Every rank now leaves, which it can only as a member.
            served = await_figures(crowd)["left_at"]
            for server in servers[1:]:
                server.kill()  # First, so that the crowd's ports do not stay in TIME_WAIT.
            return {"seconds": served - start}


def cost(results: Results) -> None:
    if not ETCD.exists():
        results.judge("--etcd", "not measured: there is no etcd")
        return
    memory, shared = results.observe(
        {"bring-up in memory": BRINGUP.measure, "bring-up with --etcd": time_bringup}
    )
    ratio = shared["seconds"] / memory["seconds"]
    results.judge(
        f"{BRINGUP}, 8 a connection, with --etcd on {MEMBERS} members to --in-memory",
        f"{ratio:.2f} times ({duration(shared['seconds'])} to {duration(memory['seconds'])})",
        "at most 3 times",
        ratio <= 3,
    )


def failover(results: Results) -> None:
    if not ETCD.exists():
        results.judge("failover", "not measured: there is no etcd")
        return
    (back,) = results.observe({"failover": time_failover})
    results.judge(
        f"{CROWD.ranks:,} ranks, 8 a connection: from the leader's SIGKILL until all are served",
        duration(back["seconds"]),
        f"within the lease of {LEASE} s and 3 s more",
        back["seconds"] <= LEASE + 3,
    )
