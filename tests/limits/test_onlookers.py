"""Those who only watch a job can crowd out neither that job nor the operator."""

import contextlib

import pytest

from support.security import Secret, sign
from support.wire import Caller


@pytest.fixture
def secret(tmp_path):
    return Secret(tmp_path / "secret")


def crowd(stack, store, **hello):
    """Connects until the store refuses. Returns how many got in, and the refusal."""
    for count in range(100):
        reply = stack.enter_context(Caller(store.addr, lease_ms=60000, **hello)).reply_to(1)
        if "error" in reply:
            return count, reply["error"]["message"]
    raise AssertionError("the store refused nobody")


def test_a_teams_status_leaves_room_for_the_operators_and_other_teams(start_store, secret):
    store = start_store("--token-file", secret.path, "--max-connections=32")
    with contextlib.ExitStack() as stack:
        assert crowd(stack, store, job="full", token=sign(secret.text, "full"))[0] == 30
        for team in "ours", "theirs":
            count, refusal = crowd(stack, store, token=sign(secret.text, team))
            assert count == 16
            assert f'the onlookers of job "{team}"' in refusal
        assert crowd(stack, store, token=secret.text)[0] == 16


def test_readers_spend_none_of_their_jobs_clients_and_waits(start_store, secret):
    store = start_store("--token-file", secret.path, "--max-job-clients=2", "--max-job-waits=1")
    reader, writer = ({"job": "job", "token": sign(secret.text, "job", a)} for a in ("ro", "rw"))
    wait = {"get": {"keys": ["key"]}, "timeout_ms": 60000}
    with contextlib.ExitStack() as stack:
        watcher = stack.enter_context(Caller(store.addr, **reader))
        watched = watcher.queue(**wait)
        assert "onlookers" in watcher.ask(**wait)["error"]["message"]
        assert crowd(stack, store, **reader)[0] == 1

        worker = stack.enter_context(Caller(store.addr, **writer))
        awaited = worker.queue(**wait)
        worker.queue(set={"keys": ["key"], "values": ["value"]})
        assert "error" not in worker.reply_to(awaited)
        assert "error" not in watcher.reply_to(watched)
        assert crowd(stack, store, **writer)[0] == 1
