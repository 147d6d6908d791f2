"""Every type of request against every kind of token."""

import re
import time

import pytest

import muster
from support import PATIENCE, ROOT
from support.security import sign
from support.wire import Caller, request_types, schema

INVALID, STALE, DENIED = 1, 7, 11
BOOL = 8  # From protobuf's descriptor.proto.
KEY, KEYS = {"key": "key"}, {"keys": ["key"]}
PAIR = {"key": "key", "value": "changed"}

# What each request needs, and an example that would do harm, or show something, if let through.
REQUESTS = {
    "hello": ("read", {}),
    "ping": ("read", {}),
    "goodbye": ("read", {}),
    "status": ("read", {}),
    "events": ("read", {}),
    "nodes": ("read", {}),
    "node_ranks": ("read", {}),
    "links": ("read", {}),
    "members": ("read", {"id": 1}),
    "get": ("read", KEYS),
    "wait": ("read", KEYS),
    "check": ("read", KEYS),
    "list": ("read", {}),
    "watch": ("read", KEY),
    "queue_length": ("read", KEY),
    "join": ("write", {"host": "intruder", "count": 1, "world_size": 1, "attempt": [9]}),
    "attach": ("write", {}),
    "leave": ("write", {"all": 1}),
    "mark": ("write", {"processes": [0]}),
    "sample": ("write", {"workers": [{"stack": "forged"}]}),
    "report_links": ("write", {"hosts": ["a", "b"], "pairs": [{"b": 1}]}),
    "inspect": ("write", {}),
    "abort": ("write", {"message": "intruder"}),
    "intervene": ("write", {"kind": 2}),
    "arrive": ("write", {"name": "step", "ranks": [0]}),
    "release": ("write", {"id": 1, "ranks": [0]}),
    "set": ("write", {"keys": ["key"], "values": ["changed"]}),
    "add": ("write", {"key": "counter", "amount": 2}),
    "compare_set": ("write", {"key": "new", "desired": "x", "if_missing": 1}),
    "append": ("write", PAIR),
    "remove": ("write", KEY),
    "meet": ("write", {"key": "meeting", "size": 2, "counted": 1}),
    "push": ("write", PAIR),
    "pop": ("write", KEY),
    "backup": ("admin", {}),
    "restore": ("admin", {"last": 1, "force": 1}),
    "salvage": ("admin", {}),
}


def code(reply):
    return reply.get("error", {}).get("code", 0)


def answers(store, token, job="job"):
    """What each request gets, on a connection of its own, in one packet with the hello."""
    replies = {}
    for name in request_types():
        with Caller(store.addr, job=job, token=token) as caller:
            replies[name] = caller.ask(**{name: REQUESTS[name][1]})
    return replies


@pytest.fixture
def victim(secret, worlds):
    """A running job, which must come through the test untouched."""
    (world,) = worlds(1, token=secret.token("job"))
    world.job_keys.set("key", "private")
    world.job_keys.queue_push("key", "private")
    yield world
    world.barrier("step")
    assert world.job_keys.list_keys() == [b"key"]
    assert world.job_keys.get("key") == b"private"
    assert world.job_keys.queue_length("key") == 1


def test_every_request_type_has_a_row_here_and_in_the_store():
    rows = re.findall(r"OP\(([A-Z]\w+)\) = {RIGHT_(\w+)", (ROOT / "proto/operation.c").read_text())
    assert sorted(REQUESTS) == sorted(request_types())
    assert {op.lower(): right.lower() for op, right in rows} == {
        name: right for name, (right, _) in REQUESTS.items()
    }


def test_a_request_that_names_a_job_does_so_where_the_store_looks():
    for name in request_types():
        for field, facts in schema()[schema()["Request"][name]["message"]].items():
            if "job" in field and facts["type"] != BOOL:
                assert (field, facts["repeated"], facts["type"]) == ("job", False, 9), name


OUTSIDERS = {
    "none": (lambda secret: "", "needs a token"),
    "wrong": (lambda secret: sign("another secret", "job"), "token is wrong"),
    "noise": (lambda secret: "open sesame", "token is wrong"),
    "the secret's start": (lambda secret: secret[:-1], "token is wrong"),
    "expired": (lambda secret: sign(secret, "job", expires=int(time.time()) - 1), "expired at"),
    "another job's": (lambda secret: sign(secret, "other"), 'for job "other", not "job"'),
    "a longer name's": (lambda secret: sign(secret, "job2"), 'for job "job2", not "job"'),
    "renamed": (lambda secret: sign(secret, "other").replace("other", "job"), "token is wrong"),
    "widened": (lambda secret: sign(secret, "job", "ro").replace(".ro.", ".rw."), "token is wrong"),
    "prolonged": (lambda secret: sign(secret, "job", "rw", 1).replace(".1.", ".0."), "is wrong"),
}


@pytest.mark.parametrize("kind", OUTSIDERS)
def test_an_outsider_is_refused_before_any_read_or_write(store, secret, victim, kind):
    make, words = OUTSIDERS[kind]
    token = make(secret.text)
    for name, reply in answers(store, token).items():
        assert list(reply) == ["error"], name
        assert code(reply) == DENIED, name
        assert words in reply["error"]["message"], name
        assert not token or token[-11:] not in reply["error"]["message"] + store.log


@pytest.mark.parametrize(
    ("access", "refused"), [("ro", {"write", "admin"}), ("rw", {"admin"}), ("secret", set())]
)
def test_a_token_allows_what_its_kind_does_and_no_more(store, secret, request, access, refused):
    if access == "ro":
        request.getfixturevalue("victim")
    replies = answers(
        store, secret.text if access == "secret" else sign(secret.text, "job", access)
    )
    denied = {name for name, reply in replies.items() if code(reply) == DENIED}
    assert denied == {name for name, (right, _) in REQUESTS.items() if right in refused}
    assert access != "ro" or replies["get"]["values"] == [b"private"]


def test_another_jobs_token_gets_nowhere_by_leaving_the_name_out(store, secret, victim):
    token = secret.token("other")
    for job in ("", "other"):
        shown = repr(answers(store, token, job))
        assert "private" not in shown
        assert "'job'" not in shown.replace("'job':", "")
    naming = [n for n in request_types() if "job" in schema()[schema()["Request"][n]["message"]]]
    assert {"status", "events", "inspect"} <= set(naming)
    with Caller(store.addr, token=token) as caller:
        for name in naming:
            assert code(caller.ask(**{name: {"job": "job"}})) == DENIED, name


def test_a_refused_request_leaves_the_connection_in_use(store, secret, victim):
    with muster.connect(store.addr, "job", token=secret.token("job", "--read-only")) as keys:
        with pytest.raises(muster.Error, match=r'read-only.*"set"') as caught:
            keys.set("key", "changed")
        assert caught.value.status == "DENIED"
        assert keys.get("key") == b"private"


def test_a_reader_cannot_take_a_queues_wakeup(store, secret):
    with Caller(store.addr, job="job", token=sign(secret.text, "job", "ro")) as caller:
        assert code(caller.ask(wait={"keys": ["key"], "or_queues": 1})) == DENIED


def test_knowing_a_sessions_id_does_not_let_another_token_resume_it(store, secret):
    alone = {"host": "node", "count": 1, "world_size": 1}
    token = secret.token("job")
    with Caller(store.addr, job="job", token=token, lease_ms=int(PATIENCE * 1000)) as owner:
        generation = owner.ask(join=alone, timeout_ms=10_000)["joined"]["generation"]
        for job, other in [
            ("other", secret.token("other")),
            ("", secret.token("other")),
            ("job", secret.token("job", "--read-only")),
            ("other", secret.text),
        ]:
            hello = {"job": job, "token": other, "session": owner.session}
            with Caller(store.addr, **hello, resume_only=1) as thief:
                assert code(thief.ask(ping={})) == STALE
            with Caller(store.addr, **hello) as thief:
                assert "error" not in thief.ask(goodbye={})
        step = {"generation": generation, "arrive": {"name": "step", "ranks": [0]}}
        with Caller(store.addr, job="other", token=secret.token("other")) as thief:
            for request in (step, {"abort": {}}, {"list": {}}, {"nodes": {}}):
                assert code(thief.ask(**{"generation": generation, **request})) == STALE
        assert "error" not in owner.ask(**step, timeout_ms=10_000)

    renewed = secret.token("job", "--expires=1h")
    with Caller(store.addr, job="job", token=renewed, session=owner.session) as heir:
        assert "error" not in heir.ask(id=99, **step, timeout_ms=10_000)


def test_a_member_cannot_speak_for_another(store, secret):
    token = secret.token("job")
    join = {"host": "node", "count": 1, "world_size": 2}
    with Caller(store.addr, job="job", token=token) as first:
        first.queue(join={**join, "rank": {"value": 0}}, timeout_ms=10_000)
        first.ask(ping={})
        with Caller(store.addr, job="job", token=token) as second:
            joined = second.ask(join={**join, "rank": {"value": 1}}, timeout_ms=10_000)["joined"]
            for request in (
                {"arrive": {"name": "step", "ranks": [0]}},
                {"leave": {"ranks": [0]}},
                {"mark": {"processes": [0]}},
                {"attach": {"rank": 0}},
            ):
                assert code(second.ask(generation=joined["generation"], **request)) == INVALID
            (job,) = second.ask(status={})["status"]["jobs"]
            assert "waits" not in job
            assert job["members"]["alive"] and not job["members"].get("left")
