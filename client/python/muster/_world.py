"""join() and the World that it returns."""

from __future__ import annotations

import atexit
import os
import threading
import traceback
from collections.abc import Callable

from muster import _native
from muster._errors import Error
from muster._group import Group
from muster._keys import Keys
from muster._types import FilePath, Seconds, credentials

atexit.register(_native.leave_at_exit)

# The worlds that the process has joined and not left.
worlds: set[World] = set()
after_rejoin: list[Callable[[World], None]] = []  # Each gets the old world.


class World(Group):
    """The group of all the job's ranks, from join().

    The caller stays a member until leave(), or until its process ends. Exit code 0 leaves in good
    order. After an uncaught exception, another exit code, a fatal signal or os._exit(), the rank is
    lost: at once under muster-run, and otherwise when its lease ends. A multiprocessing child that
    was not started by "spawn" ends with os._exit(), so it should call leave().
    """

    job: str
    host: str
    generation: int
    """How many times the job's world has formed, counting this time."""
    node_rank: int
    node_count: int
    local_rank: int
    local_size: int
    job_keys: Keys
    """Unlike the generation's keys, which are the world's own, these outlive restarts."""

    def __init__(self, handle: _native.Handle) -> None:
        super().__init__(handle, self)
        job, host, *numbers = _native.world_facts(handle)
        self.job, self.host = job.decode(errors="replace"), host.decode(errors="replace")
        self.generation, self.node_rank, self.node_count, self.local_rank, self.local_size = numbers
        self.job_keys = Keys(_native.keys(handle, True))
        self._alarm_callback: Callable[[Error], object] | None = None
        worlds.add(self)

    def _wrap(self, handle: _native.Handle) -> Group:
        return self if handle is self._handle else Group(handle, self)

    def leave(self) -> None:
        """Leaves the job, and frees every group, mesh and communicator made from the world.

        The waits of other threads end with an Error. Leaving twice is harmless.
        """
        self._alarm_callback = None
        worlds.discard(self)
        _native.close(self._handle)

    def rejoin(self, timeout: Seconds = None) -> World:
        """Under `muster-run --restart-scope=rank`, returns a whole world again after a loss.

        The caller keeps its rank. This world is left, and the new one's keys start empty.
        """
        world = World(_native.join_next(self._handle, timeout))
        self.leave()
        for forget in after_rejoin:
            forget(self)
        return world

    @property
    def replaced(self) -> list[int]:
        """The ranks that are new among survivors. It is empty after the whole job starts."""
        return _native.replaced(self._handle)

    def free_named(self) -> None:
        """Frees every named mesh of the caller, and every group from create_group()."""
        _native.free_named(self._handle)

    def abort(self, message: str) -> None:
        """Aborts the job. Every member's waits fail, now and later, with this message."""
        _native.abort(self._handle, message)

    def progress(self, step: int) -> None:
        """Records how far the caller has come, so that status can name the ranks that lag."""
        _native.progress(self._handle, step)

    @property
    def alarm_fd(self) -> int:
        """An eventfd that becomes readable at each alarm. It is the world's: do not close it."""
        return _native.alarm_fd(self._handle)

    def on_alarm(self, callback: Callable[[Error], object] | None) -> None:
        """Calls `callback` with health()'s error when a member is lost or the job is aborted.

        If that has happened already, it is called at once. It runs on a daemon thread of its own,
        and may call anything. It replaces the callback before; None only removes that.
        """
        self._alarm_callback = callback
        if callback is None:
            _native.send_alarms(self._handle, -1)
            return
        reader, writer = os.pipe()
        try:
            os.set_blocking(writer, False)
            _native.send_alarms(self._handle, writer)
        except BaseException:
            os.close(reader)
            raise
        finally:
            os.close(writer)
        arguments = reader, callback
        threading.Thread(None, self._relay_alarms, "muster-alarm", arguments, daemon=True).start()

    def _relay_alarms(self, reader: int, callback: Callable[[Error], object]) -> None:
        with open(reader, "rb", buffering=0) as pipe:
            while pipe.read(4096):
                try:
                    self.health()
                except Error as alarm:
                    if self._alarm_callback is callback:
                        _call_and_survive(callback, alarm)


def _call_and_survive(callback: Callable[[Error], object], alarm: Error) -> None:
    try:
        callback(alarm)
    except Exception:
        traceback.print_exc()


def join(
    addr: str | None = None,
    job: str | None = None,
    world_size: int | None = None,
    rank: int | None = None,
    *,
    host: str | None = None,
    token: str | None = None,
    lease: Seconds = None,
    timeout: Seconds = None,
    topology: str | None = None,
    node_rank: int | None = None,
    threads: int | None = None,
    thread: int | None = None,
    attempt: int | None = None,
    token_file: FilePath = None,
    tls_ca: FilePath = None,
    tls_cert: FilePath = None,
    tls_key: FilePath = None,
) -> World:
    """Waits until the job's world has formed, and makes the caller one of its ranks.

    What is None comes from the environment, as muster_config describes in C. `timeout` is also the
    default of the world's later waits. After three seconds without a store, it says why in a
    warning of the logger "muster", and goes on trying.
    """
    store = addr, job, *credentials(token, token_file, tls_ca, tls_cert, tls_key), timeout
    place = host, topology, world_size, rank, node_rank, threads, thread
    return World(_native.join(*store, *place, attempt, lease))
