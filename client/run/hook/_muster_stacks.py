"""Finds where the script is, whether it waits for other ranks there, and why it has failed."""

import gc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    Place = tuple[str, int, str]  # A file, a line and a function.

MOST_FRAMES = 100
MOST_CHARACTERS = 8000
# A thread that rests in one of these says nothing about a hang.
IDLE_FILES = "/threading.py", "/queue.py", "/selectors.py", "/futures/thread.py", "/connection.py"
WAIT_CALLS = ".wait(", "wait_tensor", ".monitored_barrier("
# Code in these may wait for a collective from C++.
WAITING_PACKAGES = "/torch/distributed/", "/torch/autograd/", "/torch/nn/parallel/", "/torch/_ops."
OPERATION_NAMES = {"_wait_batch_p2p": "send or recv", "_engine_run_backward": "backward"}


def _of_threads(read: "Callable[[], dict[int, Any]]") -> "dict[int, Any]":
    """Before Python 3.12, a collection can start while `read` holds a lock, and deadlock on it."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return {}  # Without the GIL, a frame can go away while it is being read.
    was_enabled = sys.version_info < (3, 12) and gc.isenabled()
    if was_enabled:
        gc.disable()
    try:
        return read()
    finally:
        if was_enabled:
            gc.enable()


def current_frames() -> "dict[int, FrameType]":
    return _of_threads(sys._current_frames)


def places_from(frame: "FrameType | None") -> "list[Place]":
    """Innermost first."""
    places: list[Place] = []
    while frame is not None and len(places) < MOST_FRAMES:
        places.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = frame.f_back
    return places


def _lines(places: "list[Place]") -> "list[str]":
    return [f"{file}:{line} in {function}".replace("\n", " ") for file, line, function in places]


def stack_text(main: int, hook: int) -> str:
    """As WorkerSample.stack. The arguments are threads."""
    threads = {ident: places_from(frame) for ident, frame in current_frames().items()}
    # The last sample is taken on the main thread, by the hook's own exit handler.
    lines = _lines([place for place in threads.pop(main, []) if "/_muster_" not in place[0]])
    threads.pop(hook, None)
    for places in sorted(threads.values()):
        if not places[0][0].endswith(IDLE_FILES):
            lines += ["another thread:", *_lines(places)]
    return "\n".join(lines)[:MOST_CHARACTERS]


def explicit_wait(place: "Place") -> str:
    """The operation, if the line waits for one, as PyTorch's own functions and scripts both do."""
    import linecache

    file, line, function = place
    source = linecache.getline(file, line)
    if not any(call in source for call in WAIT_CALLS):
        return ""
    return OPERATION_NAMES.get(function, function) if "/torch/" in file else "wait"


def implicit_wait(place: "Place") -> str:
    """The operation, if the line could be waiting for a collective that is under way."""
    file, _, function = place
    suits = any(package in file for package in WAITING_PACKAGES)
    return OPERATION_NAMES.get(function, function) if suits else ""


def uncaught_exception() -> "BaseException | None":
    """Python sets it before sys.excepthook and exit hooks. So do consoles, which then go on."""
    error: BaseException | None = getattr(sys, "last_value", None)
    outermost = error.__traceback__ if isinstance(error, BaseException) else None
    return error if outermost is not None and outermost.tb_frame.f_back is None else None


def handled_exception(main: int) -> "BaseException | None":
    """The one for which the main thread is in an `except` or a `finally`. From Python 3.10."""
    found: object = _of_threads(getattr(sys, "_current_exceptions", dict)).get(main)
    found = found[1] if isinstance(found, tuple) else found
    return found if isinstance(found, Exception) else None


def place_of(error: BaseException) -> "Place | None":
    step = error.__traceback__
    while step is not None and step.tb_next is not None:
        step = step.tb_next
    code = step and step.tb_frame.f_code
    return (code.co_filename, step.tb_lineno, code.co_name) if step and code else None


def traceback_text(error: BaseException) -> str:
    import traceback

    lines = traceback.format_exception(type(error), error, error.__traceback__)
    return "".join(lines)[-MOST_CHARACTERS:]
