"""Connects a worker to the launcher as it starts, so that the launcher can get its stacks.

Until there is a sampler, and while native code holds the GIL, the launcher sends a signal, and
faulthandler writes the stacks to it. The sampler is loaded with the first process group.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import faulthandler
import os

from _muster_protocol import Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _muster_sampler import Sampler

STACK_SIGNAL = _signal.SIGURG  # Ignored by default, so a late one harms nothing.
start_thread = _thread.start_new_thread  # gevent replaces it.


class Probe:
    def __init__(self, address: str) -> None:
        self.connection = Connection(address)
        self.main_thread = _thread.get_ident()
        self.place = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        self.is_over = False
        self._sampler: Sampler | None = None

        self.answer_signal(from_any_thread=False)
        os.register_at_fork(after_in_child=self.disown)
        atexit.register(self._finish)  # The first to register is the last to run.

    def answer_signal(self, *, from_any_thread: bool) -> None:
        """Reading another thread's frames while it runs Python can crash the process. That is safe
        only beside the sampler, since the signal then comes only while the GIL is stuck."""
        if not self.is_over:
            faulthandler.register(STACK_SIGNAL, self.connection.fileno(), from_any_thread)

    def disown(self) -> None:
        if not self.is_over:
            self.is_over = True
            faulthandler.unregister(STACK_SIGNAL)
            try:  # noqa: SIM105
                self.connection.close()
            except OSError:
                pass

    def start_sampler(self) -> None:
        if self._sampler is not None or self.is_over:
            return
        try:
            from _muster_sampler import Sampler
        except ImportError:  # Something has emptied the temporary folder.
            return
        self._sampler = Sampler(self)
        self._sampler.start()

    def _finish(self) -> None:
        if self._sampler is not None:
            self._sampler.finish()
