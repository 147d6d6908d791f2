import contextlib
import itertools
import signal
import sys
from dataclasses import dataclass

import pytest

from support import SANITIZED, Process, wait_until
from support.tcpstore import Op, RawClient


@dataclass
class Server:
    """Something that speaks TCPStore on a loopback port."""

    port: int
    process: Process


@pytest.fixture(scope="session")
def dist():
    return pytest.importorskip("torch.distributed")


@pytest.fixture
def launch(processes, store):
    """Starts muster-run as a node of the job "train"."""

    def launch(*words, env=None):
        env = {"PYTHON_EXEC": sys.executable, **(env or {})}
        flags = ("--rdzv-backend=c10d", f"--rdzv-endpoint={store.addr}", "--rdzv-id=train")
        return processes.start(SANITIZED / "bin/muster-run", *flags, *words, env=env)

    return launch


@pytest.fixture
def start_gateways(launch):
    """Starts nodes whose workers idle, so that the test can use their gateways."""

    nodes = []

    def start(count):
        idle = ("--no-python", "sh", "-c", "echo port $MASTER_PORT; exec sleep 600")
        for n in range(count):
            nodes.append(launch(f"--nnodes={count}", *idle, env={"MUSTER_HOST": f"node{n}"}))
        return [Server(int(node.wait_for_output(r"^port (\d+)$")[1]), node) for node in nodes]

    yield start
    for node in nodes:
        node.terminate()
    for node in nodes:
        node.finish(128 + signal.SIGTERM)  # A crash, or a sanitizer's finding, has another code.


@pytest.fixture
def gateway(start_gateways):
    return start_gateways(1)[0]


@pytest.fixture
def torch_store(start_store):
    return start_store("--torch-listen", "127.0.0.1:0", "--log-level", "debug")


@pytest.fixture
def listener(torch_store):
    return Server(int(torch_store.addrs[1].rpartition(":")[2]), torch_store.process)


@pytest.fixture(params=["gateway", "listener"])
def server(request):
    """Each of Muster's two TCPStore servers."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def connect():
    """Opens a RawClient for the length of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(RawClient(*arguments))


@pytest.fixture
def park(connect):
    """Sends a WAIT or BARRIER on a new connection, and returns that once the store has it."""
    marks = (b"parked %d" % n for n in itertools.count())

    def park(port, *request):
        mark, observer = next(marks), connect(port)
        client = connect(port).ask(*request).ask(Op.SET, mark, b"")
        wait_until(lambda: observer.ask(Op.DELETE, mark).number(), "the request to be parked")
        return client

    return park
