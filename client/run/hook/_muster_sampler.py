"""Tells the launcher when this worker's process groups stall, and answers its questions.

A thread does that from the first process group on, when PyTorch has threads of its own anyway.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys
import time

import _muster_groups as groups
import _muster_protocol as protocol
import _muster_stacks as stacks
from _muster_probe import STACK_SIGNAL, Probe, start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _muster_groups import Entry
    from _muster_stacks import Place

RUNNING, STALLED, EXITING, FAILED = 0, 1, 3, 4  # WorkerSample.State
TICK_SECONDS = 0.5
STALL_SECONDS, LONGEST_STALL_SECONDS = 4, 120
# Reading the recorder's entries holds the GIL, and takes long if they list a tensor for each rank.
# Stalls and arrivals then come further apart, so that each reading takes at most this share.
STALL_SHARE, ARRIVALS_SHARE = 0.025, 0.01
# The errors of a rank that has waited in vain for NCCL's id.
AWAITS_ID = "UniqueId from [0]", "nccl_storekey_"
ASK_POSITIONS, AWAIT_FIRST, AWAIT_NEXT = b"p", b"f", b"n"
POSITIONS_SECONDS = 2  # The store may wait so long for other nodes before it compares positions.
# Nothing records when a collective completes, so after a restart the thread looks for the first:
# this often, and later after this share of the time so far.
LOOK_SECONDS, LOOK_SHARE = 0.002, 0.005
# All ranks sample their arrivals at the same multiples of these, often at first.
EARLY_PERIOD, EARLY_ROUNDS, PERIOD = 10, 6, 30


def hide_from_profilers() -> None:
    """From Python 3.12, cProfile would mix this thread's calls into the script's."""
    if sys.version_info >= (3, 12) and (ctypes := sys.modules.get("ctypes")):
        try:
            python = ctypes.PyDLL(None)
            python.PyThreadState_Get.restype = ctypes.c_void_p
            python.PyThreadState_EnterTracing(ctypes.c_void_p(python.PyThreadState_Get()))
        except AttributeError:  # This interpreter does not export its functions.
            pass


class Sampler:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._connection = probe.connection
        self._main = probe.main_thread
        self._lock = _thread.allocate_lock()  # Held while the thread is in PyTorch or sending.
        self._groups: groups.ProcessGroups | None = None
        self._thread_id = 0

        self._counters: object = None
        self._still_seconds = 0.0
        self._entries: list[Entry] | None = None  # As of those counters.
        self._was_asked = False  # Since those counters last moved.
        self._told: object = None
        self._positions_until = 0.0
        self._failed_at = 0.0
        self._has_failed_waiting = False
        self._arrival_rounds = 0
        self._completed: set[object] | None = None  # While a further collective is awaited.
        self._awaited_since = 0.0

    # ---- Samples ----

    def _main_place(self) -> "Place | None":
        places = stacks.places_from(stacks.current_frames().get(self._main))
        return places[0] if places else None

    def _is_in_background(self, entry: "Entry") -> bool:
        threads = sys.modules["threading"].enumerate()
        others = (thread for thread in threads if not thread.name.startswith("Dummy"))
        return str(entry.get("thread_id")) in {
            str(thread.ident) for thread in others if thread.ident != self._main
        }

    def _describe_waits(
        self, place: "Place | None", error: "str | None" = None
    ) -> "dict[int, Any]":
        """`place` is where the main thread is, or where it has failed with `error`."""
        assert self._groups is not None
        if self._entries is None:
            self._entries = self._groups.entries()
        entries = self._entries
        explicit = stacks.explicit_wait(place) if place else ""
        waiting_in = explicit or (stacks.implicit_wait(place) if place else "")
        pending = groups.unfinished(entries, is_in_a_call=bool(waiting_in))
        # NCCL records a group's first collective only once it has its id from another rank.
        is_unrecorded = error is not None and any(sign in error for sign in AWAITS_ID)
        is_transfer = any(word in explicit for word in ("send", "recv"))
        if error is not None and waiting_in and not (is_transfer or is_unrecorded):
            pending = pending or entries[-1:]  # One that fails is retired like any other.
        # On a GPU it is the stream that waits, wherever Python has got to.
        blocking = [
            entry
            for entry in pending
            if (waiting_in or groups.is_on_gpu(entry)) and not self._is_in_background(entry)
        ]
        transfers = [entry for entry in blocking if entry.get("is_p2p")]
        collectives = [entry for entry in pending if not entry.get("is_p2p")]
        fields: dict[int, Any] = {8: self._groups.positions(entries, collectives, blocking)}
        if transfers:
            fields[9] = groups.operation_of(transfers[0])
        elif not blocking:
            fields[9] = waiting_in if is_unrecorded or self._groups.unavailable else explicit
        if pending and not self._is_stalled():
            fields[2] = (time.time_ns() - pending[0]["time_created_ns"]) // 1_000_000
        return fields

    def _is_stalled(self) -> bool:
        assert self._groups is not None
        affordable = min(self._groups.reading_seconds / STALL_SHARE, LONGEST_STALL_SECONDS)
        # A rank that kept quiet after another had told of a stall would pass for the culprit.
        return self._still_seconds >= max(STALL_SECONDS, 0 if self._was_asked else affordable)

    def _state(self) -> int:
        if stacks.uncaught_exception() is not None:
            return FAILED
        if self._probe.is_over or getattr(sys.modules.get("threading"), "_SHUTTING_DOWN", False):
            return EXITING
        return STALLED if self._is_stalled() else RUNNING

    def _state_ms(self, state: int) -> int:
        if state != FAILED or self._has_failed_waiting:
            return int(1000 * self._still_seconds)
        self._failed_at = self._failed_at or time.monotonic()
        return int(1000 * (time.monotonic() - self._failed_at))

    def _sample(self, *, with_stack: bool, with_positions: bool = False) -> "dict[int, Any]":
        """As a WorkerSample message."""
        assert self._groups is not None
        state = self._state()
        state = STALLED if state == RUNNING and with_positions else state
        fields: dict[int, Any] = {
            1: state,
            2: self._state_ms(state),
            10: self._groups.unavailable,
            11: self._thread_id,
        }
        error = stacks.uncaught_exception()
        if error is None and with_positions:
            error = stacks.handled_exception(self._main)
        if error is not None:
            fields.update({6: stacks.traceback_text(error), 7: type(error).__name__})
            place = stacks.place_of(error)
            if place and (stacks.explicit_wait(place) or stacks.implicit_wait(place)):
                self._has_failed_waiting = True
                fields[2] = self._state_ms(state)
                fields.update(self._describe_waits(place, fields[6]))
        if 8 not in fields and (state == STALLED or with_positions):
            fields.update(self._describe_waits(self._main_place()))
        if with_stack or state != RUNNING:
            fields[4] = stacks.stack_text(self._main, _thread.get_ident())
        return fields

    # ---- The thread ----

    def _read_counters(self, seconds: float) -> None:
        assert self._groups is not None
        counters = self._groups.counters()
        if counters != self._counters or not self._groups.can_stall():
            self._counters, self._still_seconds, self._entries = counters, 0, None
            self._was_asked = False
        else:
            self._still_seconds += seconds

    def _tick(self, seconds: float) -> None:
        assert self._groups is not None
        self._read_counters(seconds)
        state = self._state()
        if state == RUNNING and time.monotonic() < self._positions_until:
            self._connection.send(
                protocol.SAMPLE, self._sample(with_stack=True, with_positions=True)
            )
            return
        place = self._main_place() if state == STALLED else None
        waits = place and (stacks.explicit_wait(place) or stacks.implicit_wait(place))
        summary = state, waits, self._groups.unavailable
        if summary != self._told:
            if self._connection.send(protocol.SAMPLE, self._sample(with_stack=False)):
                self._told = summary
        else:
            self._connection.send(protocol.HEARTBEAT, {2: self._state_ms(state)})

    def _look_for_collective(self) -> float:
        """Returns the seconds until the next look."""
        assert self._groups is not None
        if self._completed is None or not self._groups.is_recorded:
            return TICK_SECONDS
        if self._groups.completed() - self._completed:
            self._completed = None
            self._connection.send(protocol.COMPLETED, {})
        return max(LOOK_SECONDS, LOOK_SHARE * (time.monotonic() - self._awaited_since))

    def _answer(self, question: bytes) -> None:
        assert self._groups is not None
        if question in (AWAIT_FIRST, AWAIT_NEXT):
            self._completed = self._groups.completed() if question == AWAIT_NEXT else set()
            self._awaited_since = time.monotonic()
            return
        self._read_counters(0)
        self._was_asked = True
        if self._entries and not all(entry["retired"] for entry in self._entries):
            self._entries = None  # One that finishes after a later one moves no counter.
        fields = self._sample(with_stack=True, with_positions=ASK_POSITIONS in question)
        self._connection.send(protocol.SAMPLE, fields)
        if ASK_POSITIONS in question:
            self._told, self._positions_until = None, time.monotonic() + POSITIONS_SECONDS

    def _send_arrivals(self, before: float, now: float) -> None:
        assert self._groups is not None
        period = EARLY_PERIOD if self._arrival_rounds < EARLY_ROUNDS else PERIOD
        while self._groups.reading_seconds > ARRIVALS_SHARE * period:
            period *= 2  # The ranks that read seldom still do so together with the others.
        if now // period > before // period and self._still_seconds < period:
            self._arrival_rounds += 1
            for arrivals in self._groups.arrivals(int(now // period * period) * 1_000_000_000):
                self._connection.send(protocol.ARRIVALS, arrivals)

    def _serve(self) -> None:
        import select

        questions = select.poll()
        questions.register(self._connection.fileno(), select.POLLIN)
        before = time.time()
        look_in = TICK_SECONDS
        while True:
            # Ticks are on the wall clock, so that all ranks are interrupted at once.
            tick_in = TICK_SECONDS - time.time() % TICK_SECONDS
            is_asked = questions.poll(1000 * min(tick_in, look_in))
            with self._lock:
                if self._probe.is_over:
                    return
                if is_asked:
                    self._answer(os.read(self._connection.fileno(), 1))
                look_in = self._look_for_collective()
                now = time.time()
                if is_asked or now // TICK_SECONDS == before // TICK_SECONDS:
                    continue
                # Time in which the worker was stopped does not count.
                self._tick(min(max(now - before, 0), 2 * TICK_SECONDS))
                self._send_arrivals(before, now)
                before = now

    def _run(self) -> None:
        self._thread_id = _thread.get_native_id()
        try:
            hide_from_profilers()
            self._probe.answer_signal(from_any_thread=True)
            self._serve()
        except ConnectionError:
            self._probe.disown()
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._probe.answer_signal(from_any_thread=False)
        try:
            why = f"the hook cannot follow this PyTorch ({type(error).__name__})"
            self._connection.send(protocol.SAMPLE, {10: why})
        except OSError:
            self._probe.disown()
        self._groups = None

    def start(self) -> None:
        self._groups = groups.ProcessGroups(*self._probe.place)
        # The script's signals must not come to this thread, which inherits the mask.
        others = set(_signal.valid_signals()) - {STACK_SIGNAL}
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, others)
        try:
            start_thread(self._run, ())
        except RuntimeError as error:
            self._give_up(error)
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def finish(self) -> None:
        """A thread that is inside PyTorch when the interpreter ends would abort the process."""
        if self._probe.is_over or self._groups is None or not self._lock.acquire(timeout=2):
            return
        self._probe.is_over = True
        try:
            self._connection.send(protocol.ENDING, {})
            if stacks.uncaught_exception() is not None:
                self._read_counters(0)
                self._connection.send(protocol.SAMPLE, self._sample(with_stack=False))
            self._look_for_collective()
        except Exception:  # It would be printed after the script's own.
            pass
        finally:
            self._lock.release()
