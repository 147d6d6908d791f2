"""One job takes all that it can get, and the others do not notice."""

import contextlib
import re
import socket

import pytest

import muster
from support import PATIENCE, Worlds, outcomes, wait_until
from support.tcpstore import Op, RawClient, request
from support.web import Site
from support.wire import MAGIC, Caller, field, frame

MB = 1 << 20
MEMORY = 256 * MB  # Half of the cap.


def fill(keys):
    """Stores values until the store refuses. Returns how many it took."""
    for count in range(MEMORY // MB):
        try:
            keys.set(str(count), bytes(MB))
        except muster.Error as error:
            assert error.status == "TOO_LARGE"
            assert re.search(rf"fair share.* of {MEMORY};.*--max-memory", str(error))
            return count
    raise AssertionError("the store took more than it may hold")


def refusal(caller, wanted=0):
    return caller.reply_to(wanted)["error"]["message"]


def test_each_job_may_store_half_of_what_the_others_leave(shared_store):
    store = shared_store()
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(muster.connect(store.addr, name)) for name in "abcd"]
        assert [fill(keys) for keys in jobs] == pytest.approx([128, 64, 32, 16], abs=2)
        store.neighbour.passes_barriers()


def test_a_full_job_can_read_and_make_room(shared_store):
    store = shared_store()
    with muster.connect(store.addr, "hog") as keys:
        count = fill(keys)
        assert all(len(keys.get(str(i))) == MB for i in range(count))
        keys.delete("0")
        keys.set("1", "a small value frees the room of a large one")
        keys.queue_push("queue", bytes(MB))
        keys.set("new", bytes(MB))
        with pytest.raises(muster.Error, match="--max-memory"):
            keys.queue_push("queue", bytes(2 * MB))  # One might fit, if it arrives in few pieces.
    store.process.wait_for_output('at a limit: job "hog"')


def test_a_full_job_still_works_when_another_has_taken_all_it_can(lone_store):
    store = lone_store("--max-memory=4M")
    with muster.connect(store.addr, "full", timeout=PATIENCE) as keys:
        with pytest.raises(muster.Error, match="--max-memory"):
            for index in range(1000):
                keys.set(str(index), bytes(4000))
        for _ in range(4000):
            with Caller(store.addr, job="hog", lease_ms=3_600_000) as caller:
                if error := caller.reply_to(1).get("error"):
                    break
        assert "--max-memory" in error["message"]
        assert keys.get("0") == bytes(4000)
        with pytest.raises(muster.Timeout):
            keys.wait(["absent"], timeout=0.01)
        store.ctl("get", "--job=full", "0")


def test_what_a_job_held_is_given_back(shared_store):
    store = shared_store("--http", "127.0.0.1:0", "--job-ttl=1ms")
    worlds = Worlds(store)
    for world in worlds(1, "hog"):
        world.job_keys.queue_push("queue", bytes(MB))
        world.split(0, 0).allgather(bytes(MB))
        fill(world)
    assert Site(store).metrics()["muster_held_bytes"] > MEMORY / 2 - 2 * MB
    worlds.leave()
    wait_until(lambda: Site(store).metrics()["muster_held_bytes"] < 50_000)


def test_replies_that_nobody_reads_are_bounded(shared_store):
    store = shared_store()
    with contextlib.ExitStack() as stack:
        stack.enter_context(muster.connect(store.addr, "hog")).set("k", bytes(MB))
        for _ in range(8):
            caller = stack.enter_context(Caller(store.addr, job="hog"))
            for _ in range(100):
                caller.queue(get={"keys": ["k"] * 50})  # 40 GB in all.
            caller.send()
        store.process.wait_for_output("at a limit.*--max-memory")
        store.neighbour.passes_barriers(10)


def test_one_write_cannot_wake_more_copies_than_fit(shared_store):
    store = shared_store()
    with Caller(store.addr, job="hog") as caller:
        for _ in range(1000):
            caller.queue(watch={"key": "k"}, timeout_ms=60000)
        caller.queue(set={"keys": ["k"], "values": [bytes(4 * MB)]})
        caller.send()
        store.process.wait_for_output("at a limit.*--max-memory")
        store.neighbour.passes_barriers()


def test_waits_for_many_keys_are_bounded(shared_store):
    store = shared_store("--max-memory=8M")
    with Caller(store.addr, job="hog") as caller:
        for wait in range(40):
            keys = [f"{wait}/{i}" for i in range(1000)]
            last = caller.queue(wait={"keys": keys}, timeout_ms=60000)
        assert "--max-memory" in refusal(caller, last)


def test_an_allgather_that_would_not_fit_fails_for_all(shared_store):
    store = shared_store("--max-memory=32M")
    worlds = Worlds(store)
    ranks = worlds(3, "hog")
    for failure in outcomes(lambda world: world.allgather(bytes(4 * MB)), ranks):
        assert re.search("allgather.*--max-memory", str(failure))
    assert outcomes(lambda world: len(world.allgather(bytes(MB))), ranks) == [3] * 3
    worlds.leave()


def test_worlds_are_bounded(shared_store):
    store = shared_store("--max-memory=32M")
    with Caller(store.addr, job="hog") as caller:
        join = caller.queue(join={"count": 4 * MB, "world_size": 4 * MB}, timeout_ms=60000)
        assert "--max-memory" in refusal(caller, join)


def test_sessions_that_outlast_their_connections_are_bounded(shared_store):
    store = shared_store("--max-memory=1M")
    for _ in range(1000):
        with Caller(store.addr, job="hog", lease_ms=3_600_000) as caller:
            if error := caller.reply_to(1).get("error"):
                break
    assert "--max-memory" in error["message"]
    store.ctl("set", "--job=other", "key", "value")


@pytest.mark.parametrize("protocol", ["native", "tcpstore", "no hello"])
def test_requests_that_are_never_finished_are_bounded(shared_store, protocol):
    store = shared_store("--max-memory=32M", sanitized=True)
    with contextlib.ExitStack() as stack:
        for index in range(64):
            port = store.torch_port if protocol == "tcpstore" else store.port
            hello = field(2, 1) + field(3, b"%16d" % index) + field(4, b"hog")
            start = {
                "native": MAGIC + frame(field(1, 1) + field(10, hello)) + frame(bytes(MB)),
                "tcpstore": b"\0\xce\xf7\x85\x3c" + request(Op.SET, b"key", bytes(MB)),
                "no hello": MAGIC + frame(bytes(MB)),
            }[protocol]
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            with contextlib.suppress(ConnectionError):
                connection.sendall(start[:-1])
        store.process.wait_for_output("at a limit.*--max-memory")
        store.ctl("set", "--job=other", "key", "value")


def test_tcpstore_replies_that_nobody_reads_are_bounded(shared_store):
    store = shared_store("--max-memory=64M", sanitized=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(RawClient(store.torch_port)).ask(Op.SET, b"k", bytes(4 * MB)).flush()
        for _ in range(40):
            stack.enter_context(RawClient(store.torch_port)).ask(Op.MULTI_GET, [b"k"] * 4)
        store.process.wait_for_output("at a limit.*--max-memory")
        store.neighbour.passes_barriers()


@pytest.mark.parametrize(
    "message",
    [
        pytest.param(lambda: field(41, field(1, b"") * (16 * MB)), id="empty keys"),
        pytest.param(lambda: field(30, field(1, field(2, field(1, b"\1"))) * 100_000), id="merged"),
    ],
)
def test_a_request_that_grows_when_it_is_decoded_is_refused(shared_store, message):
    store = shared_store()
    with Caller(store.addr, job="hog") as caller:
        caller.queue_bytes(frame(field(1, 2) + message()))
        assert "too many parts" in refusal(caller)


def test_a_hello_that_grows_when_it_is_decoded_is_refused(shared_store):
    store = shared_store()
    with socket.create_connection(("127.0.0.1", store.port), PATIENCE) as connection:
        connection.sendall(MAGIC + frame(field(10, field(8, b"\1" * 100)) * 9000))
        assert b"too many parts" in connection.recv(4096)


def keep_busy(store, caller, requests):
    """Sends costly requests in one go, and a last one that sets the key "done"."""
    with muster.connect(store.addr, "hog") as keys:
        keys.multi_set({str(i): "" for i in range(100_000)})
    first = caller.queue(ping={})
    for _ in range(requests):
        caller.queue(list={"prefix": "none", "count_only": 1})
    caller.queue(set={"keys": ["done"], "values": [""]})
    caller.reply_to(first)


def test_costly_requests_take_turns_with_other_jobs(shared_store):
    store = shared_store(sanitized=True)
    with Caller(store.addr, job="hog", lease_ms=600_000) as caller:
        keep_busy(store, caller, 5000)
        store.neighbour.passes_barriers(10)
        assert store.job("hog")["job_keys"] == 100_000


def test_a_newcomer_stands_in_line_and_its_lease_waits_with_it(shared_store):
    store = shared_store(sanitized=True)
    count = {"key": "served", "amount": 2}  # 1, in zigzag form.
    with contextlib.ExitStack() as stack:

        def connect(lease_ms):
            return stack.enter_context(Caller(store.addr, job="hog", lease_ms=lease_ms))

        hogs = [connect(600_000) for _ in range(200)]
        keep_busy(store, hogs[0], 0)
        for hog in hogs:
            hog.ask(ping={})
            hog.queue(add=count)
            for _ in range(20):
                hog.queue(list={"prefix": "none", "count_only": 1})
        for hog in hogs:
            hog.send()
        # The line takes 2 ms a connection, which is four such leases.
        assert connect(100).ask(add=count).get("number") == 2 * (len(hogs) + 1)


def test_requests_that_wait_their_turn_are_served_after_their_client_has_gone(shared_store):
    store = shared_store(sanitized=True)
    with Caller(store.addr, job="hog", lease_ms=600_000) as caller:
        keep_busy(store, caller, 30)
    store.ctl("wait", "--job=hog", "--timeout", PATIENCE, "done")
