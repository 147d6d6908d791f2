"""The servers under test and the load against them, each pinned to a core of its own."""

import contextlib
import json
import multiprocessing
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

BIN = Path(__file__).resolve().parents[2] / "build/bin"
PATIENCE = 120  # Seconds.
MEMORY_CAP = 8 << 30

_cores = sorted(os.sched_getaffinity(0))
SERVER_CORES = {_cores[0]}
LOAD_CORES = set(_cores[1:] or _cores)

Figures = dict[str, float]


def confine(cores: set[int]) -> None:
    os.sched_setaffinity(0, cores)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


@contextlib.contextmanager
def started(
    command: Sequence[object], cores: set[int], env: dict[str, str] | None = None
) -> Iterator[subprocess.Popen[str]]:
    """A process with piped input and output, which is killed at the end of the block."""
    with subprocess.Popen(
        [str(word) for word in command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **(env or {})},
        preexec_fn=lambda: confine(cores),  # noqa: PLW1509 (this program has one thread then)
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def await_line(process: subprocess.Popen[str], pattern: str) -> re.Match[str]:
    assert process.stdout is not None
    seen = []
    for line in process.stdout:
        if match := re.search(pattern, line):
            return match
        seen.append(line)
    raise RuntimeError(f"{process.args!r} ended early:\n{''.join(seen[-20:])}")


def await_figures(process: subprocess.Popen[str]) -> Figures:
    """The numbers in the next line of JSON from muster-bench."""
    line = json.loads(await_line(process, r"^\{.*\}$")[0])
    return {name: value for name, value in line.items() if not isinstance(value, str)}


@dataclass
class Server:
    pid: int
    port: int
    wait: Callable[[], object]
    scheme: str = ""
    job: str = ""  # The only one that its clients may use.
    client_env: dict[str, str] | None = None

    @property
    def addr(self) -> str:
        return f"{self.scheme}127.0.0.1:{self.port}"

    def megabytes(self, field: str = "VmHWM") -> float:
        """The peak of its resident memory, or with "VmRSS" the present amount."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024 / 1e6

    def kill(self) -> None:
        """Returns once its sockets are closed."""
        os.kill(self.pid, signal.SIGKILL)
        self.wait()

    def cpu_seconds(self) -> float:
        process_cpu_clock = (~self.pid << 3) | 2  # As clock_getcpuclockid() makes it.
        return time.clock_gettime(process_cpu_clock)


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A free port that only a server with SO_REUSEADDR can take."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@contextlib.contextmanager
def data_folder() -> Iterator[str]:
    """A new one. It is beside the build, since /tmp may not be on a disk."""
    with tempfile.TemporaryDirectory(dir=BIN.parent) as folder:
        yield folder


@contextlib.contextmanager
def musterd_at(port: int, *flags: str, listener: str = "--listen") -> Iterator[Server]:
    """In its default mode, with a new journal, unless the flags say otherwise."""
    native = [] if listener == "--listen" else ["--listen=127.0.0.1:0"]
    command = [BIN / "musterd", "--log-level=error", f"{listener}=127.0.0.1:{port}", *native]
    with (
        data_folder() as folder,
        started([*command, *flags], SERVER_CORES, {"STATE_DIRECTORY": folder}) as process,
    ):
        await_listener(port)
        yield Server(process.pid, port, process.wait)


@contextlib.contextmanager
def musterd(listener: str = "--listen", *flags: str, **client: Any) -> Iterator[Server]:
    """Ready to serve. `client` has the fields of Server that its clients need."""
    with reserved_port() as port, musterd_at(port, *flags, listener=listener) as listening:
        server = replace(listening, **client)
        if "--in-memory" not in flags:  # It answers once it has made its database.
            status = BIN / "storectl", f"--addr={server.addr}", "status"
            subprocess.check_output(status, env={**os.environ, **(server.client_env or {})})
        yield server


def await_listener(port: int) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            return
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.005)


@contextlib.contextmanager
def echo() -> Iterator[Server]:
    command = [BIN / "muster-bench", "echo-server", "--addr=127.0.0.1:0", "--json"]
    with started(command, SERVER_CORES) as process:
        yield Server(process.pid, int(await_figures(process)["port"]), process.wait)


def valkey_program() -> str | None:
    folder = Path(os.environ.get("MUSTER_DEPS", ""), "valkey/bin")
    return shutil.which("valkey-server", path=f"{folder}{os.pathsep}{os.environ['PATH']}")


@contextlib.contextmanager
def valkey() -> Iterator[Server]:
    with reserved_port() as port:
        settings = f"--bind 127.0.0.1 --port {port} --maxclients 17000 --tcp-backlog 65535"
        with started([valkey_program(), *settings.split(), "--save", ""], SERVER_CORES) as process:
            await_line(process, "Ready to accept")
            yield Server(process.pid, port, process.wait)


def serve_tcpstore(pipe: Connection, host: str) -> None:
    from torch.distributed import TCPStore

    confine(SERVER_CORES)
    listener = socket.create_server((host, 0), backlog=65535)
    port = listener.getsockname()[1]
    store = TCPStore(host, port, is_master=True, master_listen_fd=listener.detach(), use_libuv=True)
    pipe.send(store.port)
    pipe.recv()


@contextlib.contextmanager
def tcpstore() -> Iterator[Server]:
    """PyTorch's own libuv server, forked from a process that has imported PyTorch once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch.distributed"])
    ours, theirs = context.Pipe()
    process = context.Process(target=serve_tcpstore, args=(theirs, "127.0.0.1"), daemon=True)
    process.start()
    theirs.close()
    assert process.pid is not None
    try:
        yield Server(process.pid, ours.recv(), process.join)
    finally:
        process.kill()
        process.join()


IN_MEMORY, TORCH_LISTEN = "Muster --in-memory", "Muster --in-memory --torch-listen"
LEANEST = "TCPStore's leanest"

# How to start each peer, and the protocol in which muster-bench speaks to it.
PEERS: dict[str, tuple[Callable[[], contextlib.AbstractContextManager[Server]], str]] = {
    "Muster": (musterd, "muster"),
    IN_MEMORY: (lambda: musterd("--listen", "--in-memory"), "muster"),
    TORCH_LISTEN: (lambda: musterd("--torch-listen", "--in-memory"), "tcpstore"),
    "TCPStore": (tcpstore, "tcpstore"),
    LEANEST: (tcpstore, "tcpstore-lean"),
    "TCPStore, one key": (tcpstore, "tcpstore-append"),
    "Valkey": (valkey, "valkey"),
    "echo": (echo, "echo"),
}


@dataclass(frozen=True)
class Case:
    """One piece of work for simulated ranks."""

    work: str
    peer: str
    ranks: int
    per_connection: int = 1
    jobs: int = 1

    def __str__(self) -> str:
        jobs = f"{self.jobs:,} jobs of " if self.jobs > 1 else ""
        return f"{self.work}, {jobs}{self.ranks:,} ranks"

    @property
    def rounds(self) -> int:
        """Small cases take more, so that a hiccup weighs as little in them."""
        if self.work in ("bringup", "collapse"):
            return 1
        return 3 if self.ranks // self.per_connection > 2_048 else 10

    def command(self, server: Server) -> list[object]:
        """Does the work, prints its figures, and keeps the ranks until its input ends."""
        return [
            BIN / "muster-bench",
            self.work,
            f"--addr={server.addr}",
            f"--peer={PEERS[self.peer][1]}",
            f"--ranks={self.ranks}",
            f"--ranks-per-connection={self.per_connection}",
            f"--jobs={self.jobs}",
            f"--rounds={self.rounds}",
            f"--server-pid={server.pid}",
            "--hold",
            "--json",
            *([f"--job={server.job}"] if server.job else []),
        ]

    @contextlib.contextmanager
    def load(self, server: Server) -> Iterator[Figures]:
        """Does the work, and keeps the ranks connected for the rest of the block."""
        with started(self.command(server), LOAD_CORES, server.client_env) as process:
            yield await_figures(process)
            # The side that closes first keeps the port in TIME_WAIT, which would slow the
            # next run's connects.
            server.kill()

    def measure(self) -> Figures:
        with PEERS[self.peer][0]() as server:
            before = server.megabytes("VmRSS")
            with self.load(server) as figures:
                peak = server.megabytes()
                return {**figures, "peak_mb": peak, "added_mb": peak - before}
