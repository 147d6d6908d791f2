"""How a test plants a fault in train.py and releases it: through files in the job's folder."""

import ctypes
import json
import mmap
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path

LIBC = ctypes.PyDLL(None)  # Its calls keep the GIL.


@dataclass(frozen=True)
class Order:
    kind: str
    rank: int
    variant: str  # Where in the step, or in which way.


class Mailbox:
    """The files of one order."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self.pipe = self._folder / "pipe"

    def post(self, order):
        self._folder.mkdir()
        os.mkfifo(self.pipe)
        (self._folder / "lock").write_bytes(bytes(8))
        LIBC.pthread_spin_init(self.lock(), 1)
        LIBC.pthread_spin_lock(self.lock())
        (self._folder / "order").write_text(json.dumps(asdict(order)))
        (self._folder.parent / "next").symlink_to(self._folder.name)

    def read(self):
        return Order(**json.loads((self._folder / "order").read_text()))

    def lock(self):
        """A spin lock that the test holds until the release."""
        with (self._folder / "lock").open("r+b") as file:
            return ctypes.byref(ctypes.c_int.from_buffer(mmap.mmap(file.fileno(), 0)))

    def strike(self):
        (self._folder / "struck").touch()

    def struck_at(self):
        struck = self._folder / "struck"
        return struck.stat().st_mtime if struck.exists() else None

    def release(self):
        (self._folder / "released").touch()
        LIBC.pthread_spin_unlock(self.lock())
        with open(os.open(self.pipe, os.O_RDWR), "wb") as pipe:
            pipe.write(b"x")

    def is_released(self):
        return (self._folder / "released").exists()

    def await_release(self):
        while not self.is_released():
            time.sleep(0.1)


def collect(step, rank):
    """This step's mailbox, or None. Rank 0 dates an order one step ahead, so all ranks agree."""
    if rank == 0 and os.path.lexists("next"):
        os.rename("next", f"step{step + 1}")
    return Mailbox(f"step{step}") if os.path.exists(f"step{step}") else None
