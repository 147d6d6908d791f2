"""Decides whether the flight recorder's entries can be read without harm to a job on GPUs.

Reading them queries the event of each entry that is not retired. PyTorch never retires what a graph
has captured or what a blocking wait has awaited, and frees those events unless it caches them. A
query of a captured event also ruins its capture.
"""

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GRAPHS = ("cuda", "CUDAGraph"), ("xpu", "XPUGraph"), ("accelerator", "Graph")
BLOCKING_WAITS = "TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT", "TORCH_XCCL_BLOCKING_WAIT"
EVENT_CACHE = "TORCH_NCCL_CUDA_EVENT_CACHE"
UNCACHED_RELEASES = "2.3.", "2.4.", "2.5."
CAPTURE_MODE_RELAXED = 2


def _is_on(variable: str, default: str = "0") -> bool:
    return os.environ.get(variable, default).lower() in ("1", "y", "yes", "t", "true")


def harmful_setting() -> str:
    """Says which of PyTorch's settings makes its events unsafe to query, if any does."""
    if any(map(_is_on, BLOCKING_WAITS)):
        return "PyTorch's blocking wait is turned on"
    is_old = sys.modules["torch"].__version__.startswith(UNCACHED_RELEASES)
    if is_old or not _is_on(EVENT_CACHE, "1"):
        return "PyTorch's CUDA event cache is off"
    return ""


def prepare_for_cuda() -> bool:
    """Keeps this thread's queries from opening another GPU or disturbing other libraries' captures.

    Returns false if the process has opened no GPU.
    """
    torch = sys.modules["torch"]
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    in_use = [device for device in range(count) if torch._C._cuda_hasPrimaryContext(device)]
    if not in_use:
        return False
    import ctypes

    torch.cuda.set_device(in_use[-1])
    mode = ctypes.c_int(CAPTURE_MODE_RELAXED)
    ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    return True


class CaptureWatch:
    """Learns of the script's first capture of a graph, before that begins."""

    def __init__(self) -> None:
        self.has_begun = False
        self.lock = _thread.allocate_lock()  # The first capture waits while this is held.
        for package, name in GRAPHS:
            graph_class = getattr(sys.modules.get(f"torch.{package}"), name, None)
            if hasattr(graph_class, "capture_begin"):
                self._patch(graph_class)

    def _patch(self, graph_class: "Any") -> None:
        import functools

        begin = graph_class.capture_begin

        @functools.wraps(begin)
        def capture_begin(*args: "Any", **kwargs: "Any") -> "Any":
            if not self.has_begun:
                with self.lock:
                    self.has_begun = True
            try:
                return begin(*args, **kwargs)
            except BaseException as error:
                # Leaves this frame out of the traceback.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        graph_class.capture_begin = capture_begin
