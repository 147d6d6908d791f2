"""The limits that involve time, just under, at and just over their values."""

import re
import uuid

import pytest

from support import wait_until
from support.standins import StoppedClock
from support.wire import Caller

# One step of about this length is longer than the store's tick, and too short to count as a stall.
LIMIT_MS = 150
STEPS = pytest.mark.parametrize("ms", [LIMIT_MS - 1, LIMIT_MS, LIMIT_MS + 1])


@pytest.fixture
def clock(tmp_path):
    return StoppedClock(tmp_path / "clock")


def let_pass(ms, clock, store):
    """The store does what it has been sent, and then what falls due."""
    store.neighbour.passes_barriers(3)
    clock.advance(ms)
    store.neighbour.passes_barriers(3)


def complaint(reply):
    assert reply, "the connection closed without a reason"
    return reply.get("error", {}).get("message", "")


@STEPS
def test_the_time_for_a_hello(shared_store, clock, ms):
    store = shared_store(f"--max-handshake-time={LIMIT_MS}ms", env=clock.env)
    with Caller(store.addr, job="slow") as caller:
        caller.send(leave=1)
        let_pass(ms, clock, store)
        assert ("--max-handshake-time" in complaint(caller.reply_to(1))) == (ms >= LIMIT_MS)


@STEPS
def test_the_time_for_a_request(shared_store, clock, ms):
    store = shared_store(f"--max-frame-time={LIMIT_MS}ms", env=clock.env)
    with Caller(store.addr, job="slow") as caller:
        ping = caller.queue(ping={})
        caller.send(leave=1)
        let_pass(ms, clock, store)
        assert ("--max-frame-time" in complaint(caller.reply_to(ping))) == (ms >= LIMIT_MS)


@STEPS
def test_the_time_for_reading_a_reply(shared_store, clock, ms):
    addr = f"unix:@muster-test-{uuid.uuid4()}"  # Unlike TCP's, its buffer is full once and for all.
    store = shared_store(f"--max-stall-time={LIMIT_MS}ms", "--listen", addr, env=clock.env)
    with Caller(addr, job="deaf") as caller:
        assert not complaint(caller.ask(set={"keys": ["large"], "values": [bytes(1 << 20)]}))
        get = caller.queue(get={"keys": ["large"]})
        caller.send()
        let_pass(ms, clock, store)
        wait_until(lambda: ("--max-stall-time" in store.log) == (ms >= LIMIT_MS))
        assert ms >= LIMIT_MS or not complaint(caller.reply_to(get))


@pytest.mark.parametrize("count", [2, 3, 4])
def test_like_log_lines(shared_store, clock, count):
    store = shared_store("--max-log-repeats=3", "--max-job-keys=1", env=clock.env)
    with Caller(store.addr, job="loud") as caller:

        def offend():
            assert complaint(caller.ask(set={"keys": ["a", "b"], "values": ["", ""]}))

        for _ in range(count):
            offend()
        let_pass(9999, clock, store)
        wait_until(lambda: store.log.count("at a limit") == min(count, 3))
        assert "left out" not in store.log
        let_pass(LIMIT_MS, clock, store)
        wait_until(lambda: re.findall(r"left out (\d+) more", store.log) == ["1"] * (count > 3))
        offend()
        wait_until(lambda: store.log.count("at a limit") == count + 1)
