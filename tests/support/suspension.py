"""Suspends trees of processes, as a scheduler does."""

import contextlib
import os
import signal
from pathlib import Path


def family(pid):
    """A process and its descendants. Each is yielded before its children are looked up."""
    yield pid
    children = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += (task / "children").read_text().split()
    for child in children:
        yield from family(int(child))


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("T")


@contextlib.contextmanager
def suspended(pids):
    """Processes that were stopped before stay so afterwards."""
    stopped = []
    for pid in pids:
        with contextlib.suppress(OSError):
            if not is_stopped(pid):
                os.kill(pid, signal.SIGSTOP)
                stopped.append(pid)
    try:
        yield
    finally:
        for pid in stopped:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
