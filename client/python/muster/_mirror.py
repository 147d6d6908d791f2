"""Pauses or kills torchrun's workers when muster-run does so to their placeholder.

muster-run pauses or kills its workers when the job may have gone on without this node. torchrun's
are not its descendants, so they would run on beside their successors.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
import threading
from pathlib import Path

_POLL_SECONDS = 0.1


def _state(pid: int) -> str:
    """The state of a process as ps shows it. A process that is gone counts as a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[0]
    except (OSError, IndexError):
        return "Z"


def _descendants(pid: int, but: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += (child for child in map(int, listing.read_text().split()) if child != but)
    return children + [each for child in children for each in _descendants(child, but)]


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


class Mirror:
    """Follows one placeholder, which ends by itself only after stop()."""

    def __init__(self, placeholder: socket.socket, launcher: int) -> None:
        credentials = placeholder.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4)
        self._pid = int.from_bytes(credentials, sys.byteorder)
        self._placeholder = placeholder
        self._launcher = launcher
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def _workers(self) -> list[int]:
        return _descendants(os.getpid(), but=self._launcher)

    def follow_death(self) -> bool:
        """Kills the workers if the placeholder was killed, and returns whether it was."""
        hangup = select.poll()
        hangup.register(self._placeholder, select.POLLHUP)
        if not hangup.poll(0):
            return False
        _signal(self._workers(), signal.SIGKILL)
        return True

    def _follow(self) -> None:
        paused: list[int] = []
        while not self._stopped.wait(_POLL_SECONDS) and not self.follow_death():
            if _state(self._pid) == "T":
                running = [pid for pid in self._workers() if _state(pid) not in "Tt"]
                _signal(running, signal.SIGSTOP)
                paused += running
            elif _state(self._pid) == "S":  # One that was killed runs for a moment, to exit.
                _signal(paused, signal.SIGCONT)
                paused = []
        if not self.follow_death():
            _signal(paused, signal.SIGCONT)

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
