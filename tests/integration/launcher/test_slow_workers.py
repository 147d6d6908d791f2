"""A worker that asks for much and reads nothing is paced, and costs the launcher little."""

import re
from pathlib import Path

import pytest

from support import program, wait_until
from support.tcpstore import Op, RawClient, request
from support.wire import Caller

SIZE = 8 << 20
COUNT = 48  # Together they are several times what the launcher may hold.
MOST_KIB = 160 << 10


@pytest.fixture
def launcher(processes, store):
    """Not the sanitized build, whose memory says little."""
    script = "echo $MUSTER_ADDR $MASTER_PORT; exec sleep 600"
    flags = (f"--rdzv-endpoint={store.addr}", "--rdzv-id=j")
    launcher = processes.start(program("muster-run"), *flags, "sh", "-c", script)
    launcher.addr, launcher.port = launcher.wait_for_output(r"^(unix:\S+) (\d+)$").groups()
    yield launcher
    status = Path(f"/proc/{launcher.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < MOST_KIB
    launcher.terminate()
    launcher.finish(143)


def wait_until_quiet(launcher):
    """Until the launcher has taken all that it will: three round trips pass without it growing."""
    sizes = []

    def is_quiet():
        with Caller(launcher.addr) as other:
            other.ask(check={"keys": [b"any"]})
        sizes.append(Path(f"/proc/{launcher.pid}/statm").read_text().split()[1])
        return len(sizes) > 3 and len(set(sizes[-4:])) == 1

    wait_until(is_quiet, "the launcher to stop reading")


def value(number):
    return bytes([number]) * SIZE


def test_pipelined_gets_wait_for_their_reader(launcher):
    with Caller(launcher.addr) as worker:
        for number in range(2):
            worker.ask(set={"keys": [b"%d" % number], "values": [value(number)]})
        ids = [worker.queue(get={"keys": [b"%d" % (i % 2)]}) for i in range(COUNT)]
        worker.send()
        wait_until_quiet(launcher)
        for i, each in enumerate(ids):
            assert worker.reply_to(each)["values"] == [value(i % 2)]


def test_many_waits_neither_block_their_connection_nor_each_cost_a_copy(launcher):
    with Caller(launcher.addr) as worker:
        ids = [worker.queue(get={"keys": [b"late"]}, timeout_ms=60_000) for _ in range(COUNT)]
        worker.queue(set={"keys": [b"late"], "values": [value(7)]})
        worker.send()
        wait_until_quiet(launcher)
        assert all(worker.reply_to(each)["values"] == [value(7)] for each in ids)


def test_pytorch_s_pipelined_gets_wait_for_their_reader(launcher):
    with RawClient(int(launcher.port)) as worker:
        worker.ask(Op.SET, b"big", value(1)).sendall(request(Op.GET, b"big") * COUNT)
        wait_until_quiet(launcher)
        assert all(worker.value() == value(1) for _ in range(COUNT))


@pytest.mark.parametrize("wire", ["native", "tcpstore"])
def test_a_slow_reader_that_hangs_up_leaves_no_connection(launcher, wire):
    def count_descriptors():
        return len(list(Path(f"/proc/{launcher.pid}/fd").iterdir()))

    with RawClient(
        int(launcher.port)
    ) as first:  # The launcher keeps the socket that names callers.
        first.ask(Op.ADD, b"n", 1).take()
        before = count_descriptors() - 1
    if wire == "native":
        with Caller(launcher.addr) as worker:
            worker.ask(set={"keys": [b"big"], "values": [value(1)]})
            first, *_ = [worker.queue(get={"keys": [b"big"]}) for _ in range(COUNT)]
            worker.reply_to(first)
    else:
        with RawClient(int(launcher.port)) as worker:
            worker.ask(Op.SET, b"big", value(1)).sendall(request(Op.GET, b"big") * COUNT)
            worker.take()
    wait_until(lambda: count_descriptors() <= before, "the connection to be closed")
