"""Well-formed requests that libmuster would not send, or sends only at a large scale."""

from support.wire import Caller

INVALID, MISMATCH, PEER_FAILED, TOO_LARGE = 1, 4, 5, 10
BROADCAST, ALLGATHER = 1, 2
LONG = {"timeout_ms": 600_000}


def arrive_in_turn(store, first, second):
    """Two ranks of one session send one arrival each. Returns both replies."""
    with Caller(store.addr, job="job", lease_ms=600_000) as caller:
        joined = caller.ask(join={"host": "node", "count": 2, "world_size": 2})["joined"]
        common = {"generation": joined["generation"], **LONG}
        ids = [
            caller.queue(arrive={"name": "step", "ranks": [rank], **arrival}, **common)
            for rank, arrival in enumerate((first, second))
        ]
        return [caller.reply_to(each) for each in ids]


def test_a_broadcast_with_two_roots_fails_for_all(store):
    root = {"kind": BROADCAST, "offers": [0], "payloads": [b"mine"]}
    for reply in arrive_in_turn(store, root, root):
        assert reply["error"]["code"] == MISMATCH
        assert "had 2 roots, not one" in reply["error"]["message"]


def test_one_ranks_oversized_data_fails_the_collective_for_all_and_names_it(start_store):
    store = start_store("--max-value-bytes=1K")
    arrivals = [{"kind": ALLGATHER, "payloads": [bytes(size)]} for size in (1024, 1025)]
    for reply in arrive_in_turn(store, *arrivals):
        assert reply["error"]["code"] == PEER_FAILED
        assert "rank 1 (node)" in reply["error"]["message"]
        assert "1025 bytes but the limit is 1024" in reply["error"]["message"]


def test_launchers_that_each_fit_cannot_form_a_world_over_the_limit(start_store):
    store = start_store("--max-world-size=3")
    join = {"count": 2, "launcher": {"min_nodes": 2, "max_nodes": 2}}
    with Caller(store.addr, job="job") as first, Caller(store.addr, job="job") as second:
        waiting = first.queue(join={**join, "host": "n0"}, **LONG)
        first.send()
        for reply in second.ask(join={**join, "host": "n1"}, **LONG), first.reply_to(waiting):
            assert reply["error"]["code"] == TOO_LARGE
            assert "--max-world-size" in reply["error"]["message"]


def test_a_hold_without_a_length_is_refused(store):
    store.ctl("set", "--job=job", "key", "value")
    with Caller(store.addr, job="job") as caller:
        assert caller.ask(intervene={"reason": "for ever"})["error"]["code"] == INVALID
    assert store.job("job")["hold_ms"] == 0


def test_a_job_with_too_long_a_name_is_not_made(store):
    with Caller(store.addr, job="x" * 5000) as caller:
        assert "is too long" in caller.ask(ping={})["error"]["message"]
    assert store.status()["jobs"] == []


def test_the_events_of_many_jobs_are_cut_to_the_latest(store):
    for job in range(600):  # Each has two events at least: it is joined, and forms.
        with Caller(store.addr, job=str(job), lease_ms=600_000) as caller:
            caller.ask(join={"host": "node", "count": 1, "world_size": 1})
    with Caller(store.addr) as caller:
        history = caller.ask(events={})["history"]
    numbers = [event["number"] for event in history["events"]]
    assert history["cut"]
    assert numbers == list(range(history["latest"] - 1023, history["latest"] + 1))
