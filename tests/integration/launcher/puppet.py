"""A worker that evaluates what its test sends, and sends back the value or the exception."""

import os
import signal
from multiprocessing.connection import Client

import muster


def interrupt(*_):
    raise InterruptedError


signal.signal(signal.SIGUSR1, interrupt)
world = muster.join()
with Client("strings") as test:
    test.send((world.rank, os.getpid(), os.environ["MUSTER_ADDR"]))
    while expression := test.recv():
        try:
            test.send(eval(expression, {"world": world, "rank": world.rank}))
        except muster.Error as error:
            test.send(("failed", error.status, error.ranks, str(error)))
        except InterruptedError:
            test.send("interrupted")
world.leave()
