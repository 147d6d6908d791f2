"""A standby: a worker's own command line, held in Python's start-up, before it has read the script.

It imports what the worker's journal lists, and keeps one fork of itself waiting: the successor.
That takes the next worker's environment and streams from the keeper, and lets the start-up go on.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import fcntl
import gc
import os
import select
import site
import sys

import _muster_sampler  # noqa: F401  # Or each worker would load it on its way to the first step.
from _muster_handover import Handover, replay
from _muster_imports import Journal, change_variables, difference, read_journal, variables
from _muster_preload import Preload, stamp, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, NoReturn

# The first byte of a packet for the keeper, as in standbys.c.
READY, BUSY, STARTED, NOTE, STALE = b"r", b"i", b"b", b"n", b"s"
RELEASE_SIGNAL = _signal.SIGRTMIN
PR_SET_PDEATHSIG = 1
LOOK_EVERY_MS = 100
CALM_MS = 1000  # A fork takes CPU that a starting worker needs.
HIGH_FD = 100  # The script's own files get the numbers that they would in a cold start.
LAUNCHERS_OWN = "PYTHONPATH", "MUSTER_HOOK", "MUSTER_WARM"


def read_strings(file: "str | int") -> "list[str]":
    with open(file, "rb") as strings:
        strings.seek(0)
        return os.fsdecode(strings.read()).split("\0")[:-1]


def read_environment(file: "str | int") -> "dict[str, str]":
    return dict(each.partition("=")[::2] for each in read_strings(file))


def first_path_entry() -> "list[str]":
    """Returns the entry that Python puts first in sys.path, but only after its start-up."""
    if getattr(sys.flags, "safe_path", False):
        return []
    script = sys.argv[0]
    return [{"-m": os.getcwd(), "-c": ""}.get(script, os.path.dirname(os.path.realpath(script)))]


def reopen(stream: "Any") -> None:
    """Reopens a stream in place: packages hold the object, and it remembers its old file's kind."""
    is_buffered = hasattr(stream.buffer, "raw")
    buffer: Any = open(stream.fileno(), "wb", -1 if is_buffered else 0, closefd=False)  # noqa: SIM115
    getattr(buffer, "raw", buffer).name = stream.name
    by_line = stream.line_buffering or (is_buffered and buffer.isatty())
    stream.__init__(buffer, stream.encoding, stream.errors, "\n", by_line, stream.write_through)


def is_readable(fds: "list[int]", ms: "int | None") -> "list[int]":
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return [fd for fd, _ in poll.poll(ms)]


class Standby:
    def __init__(self, setting: str, journal: str, startup: "set[str]") -> None:
        """`setting` has the keeper's socket, the modules to guess, and the one to stop before."""
        fd, self._guesses, self._last = [*setting.split(" "), ""][:3]
        self._socket = fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, HIGH_FD)
        os.close(int(fd))
        self._inode = os.fstat(self._socket).st_ino
        attempt, self._journal = journal.split(" ", 1)
        self._attempt = int(attempt)
        self._startup = startup
        self._keeper = os.getppid()
        self._command = read_strings("/proc/self/cmdline")
        self._environment = read_environment("/proc/self/environ")
        self._folder = os.getcwd()
        self._policy = os.sched_getscheduler(0)
        self._is_complete = self._has_request = self._has_started = False
        self._successor: Any = None  # A socket, which it closes as it goes.

    def _tell(self, kind: bytes, text: str = "") -> None:
        if os.fstat(self._socket).st_ino == self._inode:  # A script may have closed it.
            os.write(self._socket, kind + text.encode(errors="backslashreplace")[:400])

    def _execute(self, environment: "dict[str, str]") -> "NoReturn":
        os.chdir(self._folder)
        os.execve(sys.executable, self._command, environment)

    def _set_policy(self, policy: int) -> None:
        if self._policy == os.SCHED_OTHER:
            os.sched_setscheduler(0, policy, os.sched_param(0))

    def fail(self) -> "NoReturn":
        """Handles an exception in serve(). Python would print it, and go on to run the script."""
        try:
            if isinstance(sys.exc_info()[1], KeyboardInterrupt):
                _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
                os.kill(os.getpid(), _signal.SIGINT)
            reason = f"a standby has failed with {sys.exc_info()[1]!r}"
            if self._has_started:  # Otherwise the keeper starts this worker itself.
                self._start_cold("", reason)
            self._tell(STALE if self._has_request else NOTE, reason)
        finally:
            os._exit(1)

    # ---- In the standby ----

    def serve(self) -> None:
        """Returns only in a successor that has become a worker."""
        if site.ENABLE_USER_SITE:
            site.execusercustomize()
        self._variables, self._path = variables(), list(sys.path)
        self._preload = Preload(self._startup, os.path.dirname(self._journal), self._give_up)
        sys.path[:0] = first_path_entry()
        unchanged: dict[str, Any] = {
            "is_late": False,
            "changes": {},
            "path": None,
            "folder": self._folder,
        }
        self._follow(
            dict(unchanged, name=name, is_explicit=name.partition(".")[0] not in sys.modules)
            for name in filter(None, self._guesses.split(","))
        )
        seen, calm_ms = None, 0
        while True:
            if seen != (seen := stamp(self._journal)):
                header, *records = read_journal(self._journal) or [{"attempt": -1}]
                self._follow(records if header["attempt"] >= self._attempt else [])
            elif self._successor is not None:
                if is_readable([self._successor.fileno()], LOOK_EVERY_MS):
                    self._dismiss_successor()
                    calm_ms = CALM_MS
            elif is_readable([self._socket], min(calm_ms, LOOK_EVERY_MS)) or calm_ms <= 0:
                if not self._preload.steps:
                    calm_ms = CALM_MS
                elif self._fork_successor():
                    return
            else:
                calm_ms -= LOOK_EVERY_MS

    def _follow(self, records: "Iterable[dict[str, Any]]") -> None:
        doubts = text_of(self._journal + ".doubts").split()
        count = len(self._preload.steps)
        for record in records:
            name = record["name"]
            if self._is_complete or (name in sys.modules and "obstacle" not in record):
                continue
            # One wrong guess may come of an edit. After two, the script differs from run to run.
            obstacle = record.get("obstacle", doubts.count(name) > 1 and "its conditions vary")
            if obstacle:
                self._explain(name, obstacle)
            self._is_complete = bool(obstacle) or name == self._last
            if not self._is_complete:
                self._dismiss_successor()
                self._tell(BUSY)
                self._set_policy(os.SCHED_BATCH)
                self._preload.load(record)
                self._set_policy(self._policy)
        if len(self._preload.steps) > count:
            self._preload.seeds.find_generators()
            gc.freeze()  # A collection in a fork would copy every page.

    def _explain(self, name: str, obstacle: str) -> None:
        self._tell(NOTE, f"{name} and what follows it are imported cold, as {obstacle}")

    def _give_up(self, name: str, hazard: str) -> "NoReturn":
        """Nothing undoes an import but a new process."""
        self._explain(name, hazard)
        self._set_policy(self._policy)
        os.set_inheritable(self._socket, True)
        for fd in 1, 2:
            os.ftruncate(fd, 0)
            os.lseek(fd, 0, os.SEEK_SET)
        os.closerange(3, self._socket)
        setting = f"{self._socket} {self._guesses} {name}"
        self._execute({**self._environment, "MUSTER_STANDBY": setting})

    def _dismiss_successor(self) -> None:
        if self._successor is not None:
            self._successor.shutdown(_socket.SHUT_WR)
            self._successor.recv(1)
            self._successor.close()
            self._successor = None

    def _fork_successor(self) -> bool:
        """Forks twice, so that the keeper adopts the successor. Returns true in a worker."""
        self._successor, standby = _socket.socketpair()
        child = os.fork()
        if child == 0:
            if os.fork() != 0:
                os._exit(0)
            self._successor.close()
            self._wait_for_work(standby)
            return True
        standby.close()
        os.waitpid(child, 0)
        self._successor.send(b"k")
        return False

    # ---- In the successor ----

    def _wait_for_work(self, standby: "Any") -> None:
        preload = self._preload
        preload.seeds.refresh()
        handover = Handover(preload.steps, self._start_cold)
        sys.path_importer_cache.clear()  # In a fork that is slow, so it is done in advance.
        if not standby.recv(1) or os.getppid() != self._keeper:
            os._exit(0)
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(_signal.SIGKILL))
        self._tell(READY)
        if self._socket not in is_readable([self._socket, standby.fileno()], None):
            os._exit(0)
        self._has_request = True
        self._read_request()
        standby.close()
        os.setsid()
        self._tell(STARTED, str(os.getpid()))
        self._has_started = True
        change = preload.change_on_disk()
        _signal.sigwait([RELEASE_SIGNAL])
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [RELEASE_SIGNAL])
        if change:
            self._start_cold("", change)
        for step in preload.steps:
            for name in step.reads.keys() & self._renewed.keys() - step.changes.keys():
                self._start_cold("", f"{step.name} reads {name} at import, and that has changed")

        os.chdir(self._folder)
        sys.path[:] = self._path
        change_variables(difference(variables(), {**self._variables, **self._renewed}))
        replay(preload.startup_output)
        sys.modules["_muster_hook"].install(self._environment["MUSTER_HOOK"])
        handover.journal = Journal(self._environment["MUSTER_WARM"])
        handover.journal.install(handover)

    def _read_request(self) -> None:
        keeper = _socket.socket(fileno=self._socket)
        _, ancillary, _, _ = keeper.recvmsg(1, _socket.CMSG_SPACE(3 * 4))
        keeper.detach()
        output, errors, environment = memoryview(ancillary[0][2]).cast("i")
        for source, fd, stream in (output, 1, sys.__stdout__), (errors, 2, sys.__stderr__):
            os.dup2(source, fd)
            os.close(source)
            reopen(stream)
        old, self._environment = self._environment, read_environment(environment)
        self._renewed = difference(old, self._environment)
        for name in (*LAUNCHERS_OWN, "MUSTER_STANDBY"):
            self._renewed.pop(name, None)

    def _start_cold(self, name: str, reason: str) -> "NoReturn":
        """`name` is the module about which the standby guessed wrong, if any."""
        try:
            with open(self._journal, "w"), open(self._journal + ".doubts", "a") as doubts:
                doubts.write(name and name + "\n")
            self._tell(STALE, f"starting cold, as {reason}")
        except OSError:
            pass
        self._execute(self._environment)
