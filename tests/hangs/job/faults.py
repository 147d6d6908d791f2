"""What goes wrong in train.py, and what only looks so. A finding should name these functions."""

import atexit
import contextlib
import os
import socket
import threading

import torch
from orders import LIBC


def sleep(mailbox):
    mailbox.await_release()


def spin(mailbox):
    LIBC.pthread_spin_lock(mailbox.lock())


def read(mailbox):
    with open(os.open(mailbox.pipe, os.O_RDWR), "rb", buffering=0) as pipe:
        if not mailbox.is_released():
            pipe.read(1)


class StuckDataset(torch.utils.data.Dataset):
    def __init__(self, mailbox):
        self._mailbox = mailbox

    def __len__(self):
        return 1

    def __getitem__(self, index):
        read(self._mailbox)
        return index


def load(mailbox):
    list(torch.utils.data.DataLoader(StuckDataset(mailbox), num_workers=1))


def hang_up():
    """Ends this process's TCP connections, as the teardown of its process groups would."""
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                with socket.socket(fileno=os.dup(int(name))) as connection:
                    if connection.family != socket.AF_UNIX and connection.getpeername():
                        connection.shutdown(socket.SHUT_RDWR)


def throw(mailbox, hangs_up):
    """With `hangs_up`, its peers fail and exit while it lingers."""
    atexit.register(mailbox.await_release)
    if hangs_up:
        atexit.register(hang_up)
    raise ValueError("a bad sample")


def make_up(mailbox, collectives):
    """At the release, a thread enters what the main thread has left out, which frees everybody."""

    def run():
        mailbox.await_release()
        collectives()

    threading.Thread(target=run, daemon=True).start()


STALLS = {"sleep": sleep, "spin": spin, "read": read, "load": load}
