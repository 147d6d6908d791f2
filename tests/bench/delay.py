"""
A small bring-up between two network namespaces whose link has a delay, so that round trips decide.

Run as a program, inside a namespace of its own, it is that link: it carries packets between two
TUN devices, since not every kernel has netem.
"""

import contextlib
import fcntl
import json
import os
import queue
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from peers import (
    BIN,
    LOAD_CORES,
    SERVER_CORES,
    Figures,
    await_figures,
    await_line,
    data_folder,
    started,
)
from results import Results, duration

ONE_WAY = 0.0025  # Seconds.
RANKS = 64
SERVER, CLIENT, PORT = "10.99.0.1", "10.99.0.2", 29600

TCPSTORE = f"""
import socket, sys
from torch.distributed import TCPStore
listener = socket.create_server(("{SERVER}", {PORT}), backlog=1024)
store = TCPStore("{SERVER}", {PORT}, is_master=True, master_listen_fd=listener.detach())
print("listening on", flush=True)
sys.stdin.read()
"""


def open_tun(name: str) -> int:
    set_interface, tun_without_header = 0x400454CA, 0x1001
    fd = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(fd, set_interface, struct.pack("16sH22x", name.encode(), tun_without_header))
    return fd


def carry(source: int, target: int) -> None:
    packets: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def receive() -> None:
        while packet := os.read(source, 65536):
            packets.put((time.monotonic() + ONE_WAY, packet))

    def deliver() -> None:
        while True:
            due, packet = packets.get()
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            with contextlib.suppress(OSError):  # The other end may not be up yet.
                os.write(target, packet)

    for work in (receive, deliver):
        threading.Thread(target=work, daemon=True).start()


def be_the_link() -> None:
    """This namespace is the server's. Prints the pid of a process in the client's."""
    script = "echo; read -r _"
    with subprocess.Popen(
        ["unshare", "--net", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout is not None
        holder.stdout.readline()
        near, far = open_tun("near"), open_tun("far")
        inside = f"nsenter --net --target {holder.pid}"
        for command in (
            "ip link set lo up",
            f"ip link set far netns {holder.pid}",
            f"ip address add {SERVER} peer {CLIENT} dev near",
            "ip link set near up",
            f"{inside} ip address add {CLIENT} peer {SERVER} dev far",
            f"{inside} ip link set far up",
        ):
            subprocess.run(command.split(), check=True)
        carry(near, far)
        carry(far, near)
        print(json.dumps({"pid": holder.pid}), flush=True)
        sys.stdin.read()


@contextlib.contextmanager
def delayed_link() -> Iterator[tuple[list[str], list[str]]]:
    """Yields the words that run a command on the server's side, and on the client's."""
    with started(["unshare", "--net", sys.executable, __file__], LOAD_CORES) as link:
        pids = (link.pid, int(await_figures(link)["pid"]))
        server_side, client_side = (["nsenter", "--net", f"--target={pid}"] for pid in pids)
        yield server_side, client_side


def bring_up(peer: str) -> Figures:
    addr = f"{SERVER}:{PORT}"
    server = [BIN / "musterd", f"--listen={addr}", "--insecure"]
    if peer == "tcpstore":
        server = [sys.executable, "-c", TCPSTORE]
    load = [BIN / "muster-bench", "bringup", f"--addr={addr}", f"--peer={peer}", f"--ranks={RANKS}"]
    with (
        delayed_link() as (server_side, client_side),
        data_folder() as folder,
        started([*server_side, *server], SERVER_CORES, {"STATE_DIRECTORY": folder}) as process,
    ):
        await_line(process, "listening on")
        if peer == "muster":  # It answers once it has made its database.
            subprocess.check_output([*server_side, BIN / "storectl", f"--addr={addr}", "status"])
        with started([*client_side, *load, "--json"], LOAD_CORES) as client:
            return await_figures(client)


def delayed(results: Results) -> None:
    work = f"bringup, {RANKS} ranks, across a link with a round trip of {duration(2 * ONE_WAY)}"
    if os.geteuid() != 0:
        results.judge(work, "not run: making network namespaces needs root")
        return
    ours, theirs = results.observe(
        {f"delayed {peer}": lambda peer=peer: bring_up(peer) for peer in ("muster", "tcpstore")}
    )
    ratio = theirs["seconds"] / ours["seconds"]
    results.judge(
        f"{work}, to TCPStore",
        f"{ratio:.3g} times ({duration(ours['seconds'])} to {duration(theirs['seconds'])})",
    )


if __name__ == "__main__":
    be_the_link()
