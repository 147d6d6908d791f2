"""Only those who may write to a job see its source lines, stacks and tracebacks."""

import sys

import pytest

from support.samples import Launchers
from support.security import sign
from support.web import Site
from support.wire import Caller

DENIED = 5
PRIVATE = "private_code"
VIEWS = "status", "jobs", "members", "groups", "keys", "stragglers", "bringup", "events"


@pytest.mark.parametrize("trouble", ["hang", "failure"])
def test_no_route_shows_them_to_a_reader(start_store, secret, trouble):
    store = start_store("--http=127.0.0.1:0", "--token-file", secret.path, "--log-level=debug")
    reader, writer = (sign(secret.text, "job", access) for access in ("ro", "rw"))
    env = {"MUSTER_TOKEN": reader}
    with (
        Launchers(store, token=writer) as job,
        Caller(store.addr, job="job", token=reader) as caller,
    ):
        caller.ask(ping={})
        job.hang(3, [f"/work/{PRIVATE}.py:1 in {PRIVATE}"])
        if trouble == "failure":
            job.fail(3, PRIVATE)
        seen = [store.ctl(view, "--json", env=env).out for view in VIEWS]
        assert "rank 3 (node1)" in seen[0]
        assert "read-only" in store.ctl("stacks", env=env, code=DENIED).err
        seen += [repr(caller.ask(status={"stacks": 1})), repr(caller.ask(nodes={}))]
        for path in "/api/status?stacks=1", "/api/status?job=job&stacks=1&map=1":
            seen.append(Site(store, reader).get(path).text)
            assert PRIVATE in Site(store, writer).get(path).text
        for path in "/metrics?stacks=1", "/api/jobs?stacks=1", "/api/events", "/api/status":
            seen.append(Site(store, secret.text).get(path).text)
    assert PRIVATE not in "".join(seen) + store.log


FETCH = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1])
connection.request("GET", "/api/status?stacks=1")
print(connection.getresponse().read().decode())
"""


def test_without_tokens_a_page_beyond_loopback_leaves_them_out(
    processes, start_store, host, tmp_path
):
    address, there = host
    listen = [f"unix:{tmp_path}/socket"]
    store = start_store(f"--http={address}:0", "--insecure", listen=listen, via=there)
    with Launchers(store) as job:
        job.hang(3, [f"/work/{PRIVATE}.py:1 in {PRIVATE}"])
        port = Site(store).url.removeprefix("http://")
        seen = processes.run(*there, sys.executable, "-c", FETCH, port).out
    assert "rank 3 (node1)" in seen
    assert PRIVATE not in seen
