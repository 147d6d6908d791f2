"""The store never waits for the reader of its log."""

import contextlib
import fcntl
import json
import os
import re
import uuid

import pytest

from support import wait_until
from support.paths import SANITIZED
from support.wire import Caller

REFUSALS = 8000  # Their lines fill more than the store keeps.


@contextlib.contextmanager
def unread_store(processes, style):
    """Gives a store that has logged REFUSALS lines into a full pipe, and that pipe."""
    addr = f"unix:@muster-test-{uuid.uuid4()}"
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    flags = "--in-memory", "--max-job-keys=1", f"--max-log-repeats={2 * REFUSALS}"
    command = SANITIZED / "bin/musterd", "--listen", addr, f"--log-format={style}", *flags
    store = processes.start(*command, stderr=writer)
    os.close(writer)
    with open(reader) as log:
        wait_until(lambda: "listening on" in log.readline())
        with Caller(addr, job="j" * 100) as caller:
            for _ in range(REFUSALS):
                assert "error" in caller.ask(set={"keys": ["a", "b"], "values": ["", ""]})
        yield store, log


@pytest.mark.parametrize("style", ["text", "json"])
def test_dropped_lines_are_counted_and_the_last_get_out(processes, style):
    with unread_store(processes, style) as (store, log):
        store.terminate()
        lines = [json.loads(line)["message"] if style == "json" else line.strip() for line in log]
    store.finish()
    dropped = sum(map(int, re.findall(r"dropped (\d+) line", "\n".join(lines))))
    assert dropped > 0
    assert dropped + sum("at a limit" in line for line in lines) == REFUSALS
    assert lines[-1].endswith("stopping")


def test_a_store_stops_although_nobody_takes_its_last_words(processes):
    with unread_store(processes, "text") as (store, _):
        store.terminate()
        store.finish()
