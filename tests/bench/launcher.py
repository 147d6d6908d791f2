"""muster-run beside torchrun: start-up, memory and restart. Runs alternate; figures are medians."""

import argparse
import contextlib
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypedDict

PATIENCE = 120  # Seconds.
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1")
DEFAULT_PROGRAM = Path(__file__).resolve().parents[2] / "build/bin/muster-run"

# Prints its pid, then sleeps. torchrun would turn "$$" into "$".
WORKER = ("--no-python", "sh", "-c", "read -r pid _ </proc/self/stat; echo $pid; exec sleep 600")

Command = Sequence[str]


class Row(TypedDict):
    work: str
    unit: str
    muster: float
    torchrun: float
    ratio: float
    required: str
    met: bool


@contextlib.contextmanager
def running(commands: Sequence[Command]) -> Iterator[tuple[list[int], Callable[[int], list[int]]]]:
    """Yields the launchers' pids, and a function that awaits so many more workers' pids."""
    reader, writer = os.pipe()
    with tempfile.TemporaryDirectory() as folder, open(reader) as lines:
        log = Path(folder, "log")
        with log.open("wb") as errors:
            env = {**os.environ, "TMPDIR": folder}
            launchers = [
                subprocess.Popen(command, stdout=writer, stderr=errors, env=env)
                for command in commands
            ]
        os.close(writer)

        def stop() -> None:
            for launcher in launchers:
                launcher.terminate()

        def await_workers(count: int) -> list[int]:
            words = [lines.readline() for _ in range(count)]
            if not all(words):
                raise RuntimeError(f"the workers did not start:\n{log.read_text()[-4000:]}")
            return [int(word) for word in words]

        watchdog = threading.Timer(PATIENCE, stop)
        watchdog.start()
        try:
            yield [launcher.pid for launcher in launchers], await_workers
        finally:
            watchdog.cancel()
            stop()
            for launcher in launchers:
                launcher.wait(PATIENCE)


def time_start(launcher: Command) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [*launcher, "--nproc-per-node=8", "--no-python", "true"]
        env = {**os.environ, "TMPDIR": folder}
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=env)
        return time.perf_counter() - start


def status_field(pid: int | str, name: str) -> int:
    """0 if the process has gone."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith(f"{name}:"):
                return int(line.split()[1])
    return 0


def measure_memory(launcher: Command) -> float:
    """The peaks of the launcher and of its helpers, a private store included, added up."""
    with running([[*launcher, "--nproc-per-node=8", *WORKER]]) as ((pid,), await_workers):
        workers = await_workers(8)
        everyone = (int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
        helpers = [p for p in everyone if status_field(p, "PPid") == pid and p not in workers]
        return sum(status_field(each, "VmHWM") for each in (pid, *helpers)) * 1024 / 1e6


def time_restart(launcher: Command) -> float:
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        line = "--nnodes=4 --nproc-per-node=2 --max-restarts=3 --rdzv-backend=c10d --rdzv-id=bench"
        endpoint = f"--rdzv-endpoint=127.0.0.1:{reserved.getsockname()[1]}"
        with running([[*launcher, *line.split(), endpoint, *WORKER]] * 4) as (_, await_workers):
            victim = await_workers(8)[0]
            start = time.perf_counter()
            os.kill(victim, signal.SIGKILL)
            await_workers(8)
            return time.perf_counter() - start


def compare(
    measure: Callable[[Command], float], program: Path, repeats: int
) -> tuple[float, float]:
    pairs = [(measure([str(program)]), measure(TORCHRUN)) for _ in range(repeats)]
    ours, theirs = zip(*pairs, strict=True)
    return statistics.median(ours), statistics.median(theirs)


def run(program: Path = DEFAULT_PROGRAM, repeats: int = 5) -> list[Row]:
    """Measures each kind of work `repeats` times with each launcher."""

    def row(work: str, unit: str, medians: tuple[float, float], required: str, met: bool) -> Row:
        ours, theirs = medians
        return Row(
            work=work,
            unit=unit,
            muster=ours,
            torchrun=theirs,
            ratio=theirs / ours,
            required=required,
            met=met,
        )

    start, memory, restart = (
        compare(measure, program, repeats) for measure in (time_start, measure_memory, time_restart)
    )
    return [
        row(
            "Start and reap 8 workers that exit at once, private store included",
            "s",
            start,
            "40 times faster",
            start[1] >= 40 * start[0],
        ),
        row(
            "Peak memory of the launcher and its helpers",
            "MB",
            memory,
            "under 16 MB",
            memory[0] < 16,
        ),
        row(
            "4 nodes of 2: from one worker's exit until all 8 run again",
            "s",
            restart,
            "25 times faster",
            restart[1] >= 25 * restart[0],
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=DEFAULT_PROGRAM, help="muster-run's path")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    rows = run(arguments.program, arguments.repeats)
    if arguments.json:
        print(json.dumps(rows, indent=2))
        return
    print("| Work | muster-run | torchrun | Ratio | Required | Met |\n|---|---|---|---|---|---|")
    for row in rows:
        print(
            f"| {row['work']} | {row['muster']:.3g} {row['unit']} "
            f"| {row['torchrun']:.3g} {row['unit']} | {row['ratio']:.0f} "
            f"| {row['required']} | {'yes' if row['met'] else 'no'} |"
        )


if __name__ == "__main__":
    main()
