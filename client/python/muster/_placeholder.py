"""The worker that holds torchrun's place under muster-run, for one generation.

It tells torchrun's agent where the generation is, closes its half of the socket when that must
end, and then ends as the agent orders. Each message is a line of JSON.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import threading

import muster

GREETING = (
    "MASTER_ADDR",
    "MASTER_PORT",
    "GROUP_RANK",
    "GROUP_WORLD_SIZE",
    "MUSTER_HOOK",
    "PYTHONPATH",
)
STOP_SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT
WARNING_SIGNALS = signal.SIGUSR1, signal.SIGUSR2


def greeting() -> dict[str, str]:
    """Reads the environment as muster-run gave it, before the hook removed its variables."""
    with open("/proc/self/environ", "rb") as file:
        pairs = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
    return {name: value for name, _, value in pairs if name in GREETING}


def pass_on_stop(agent: socket.socket) -> None:
    signal.sigwait(STOP_SIGNALS)
    with contextlib.suppress(OSError):
        agent.shutdown(socket.SHUT_WR)


def main(agent_path: str) -> str | None:
    """Returns the failure to exit with."""
    # A scheduler may signal every process. torchrun's workers would lose the gateway and be killed
    # if we died of that, so we stay until it has stopped them.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS + WARNING_SIGNALS)
    agent = socket.socket(socket.AF_UNIX)
    with contextlib.suppress(ConnectionError, FileNotFoundError):
        agent.connect(agent_path)
        agent.sendall(json.dumps(greeting()).encode() + b"\n")
    stop = threading.Thread(target=pass_on_stop, args=(agent,), daemon=True)
    stop.start()
    try:
        order = json.loads(agent.makefile().readline())
    except (OSError, ValueError):
        stop.join()  # torchrun is gone, so muster-run is about to leave, and must not restart.
        return None
    failure: str | None = order.get("failure")
    if failure is not None and order.get("final"):
        with contextlib.suppress(muster.Error):
            muster.join().abort(failure)
    return failure if stop.is_alive() else None


if __name__ == "__main__":
    sys.exit(main(os.environ["TORCHRUN_AGENT_SOCKET"]))
