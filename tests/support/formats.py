"""A store's state with every kind of record: how to make it, and how to tell that it is whole.

The files of each release in tests/compatibility were made with write_state(), and never change.
Whatever is added to it must be optional in check_state().
"""

import ast
import contextlib
import pprint

from support.wire import Caller

FOREVER, HOUR_MS = 2**32 - 1, 3_600_000
ALLGATHER, MESH, SPLIT, CREATE = 2, 4, 5, 8
FAILED, STOPPED = 1, 1
PEER_FAILED, ABORTED, STALE = 5, 6, 7
ODD_KEY = b"\0\xff odd"


def signed(natural):
    return 2 * natural  # In zigzag form.


class Client(Caller):
    """Acknowledges nothing, so that the store keeps every outcome, and writes down what it got."""

    def __init__(self, addr, job):
        super().__init__(addr, job=job, lease_ms=HOUR_MS)
        store = self.reply_to(1)["welcome"]["store"]
        self.hello = {"session": self.session, "job": job, "store": store}
        self.calls, self.generation = [], 0

    def begin(self, **request):
        request = {"timeout_ms": FOREVER, "generation": self.generation, **request}
        self.calls.append([{"id": self.queue(**request), **request}, None])

    def start(self, **request):
        """For a request that has to wait."""
        self.begin(**request)
        self.ask(ping={})

    def finish(self):
        call = self.calls[-1]
        call[1] = self.reply_to(call[0]["id"])
        self.generation = call[1].get("joined", {}).get("generation", self.generation)
        return call[1]

    def do(self, **request):
        self.begin(**request)
        reply = self.finish()
        assert "error" not in reply, reply
        return reply


def _write_workers(first, second):
    def both(name, kind, own):
        for act, ranks in ((first.start, [0, 1, 2]), (second.do, [3])):
            act(arrive={"name": name, "kind": kind, "ranks": ranks, **own(ranks)})
        first.finish()

    join = {"world_size": 4, "attempt": [2], "topology": "rack1"}
    first.start(join={**join, "host": "n0", "count": 3})
    second.do(join={**join, "host": "n1", "count": 1, "rank": {"value": 3}})
    first.finish()
    both("gather", ALLGATHER, lambda ranks: {"payloads": [b"%d" % rank * 50 for rank in ranks]})
    mesh = {"terms": "dp=2,tp=2", "wants": [0, 3], "payloads": [b"id"]}
    both("mesh", MESH, lambda ranks: {**mesh, "offers": ranks[:1]})
    both(
        "odd",
        SPLIT,
        lambda ranks: {"colors": [signed(rank % 2) for rank in ranks], "keys": [0] * len(ranks)},
    )
    both("named", CREATE, lambda ranks: {})
    first.begin(arrive={"name": "late", "ranks": [0], "failure": "had no data"})
    first.finish()

    first.do(generation=0, set={"keys": [ODD_KEY, b"gone"], "values": [bytes(range(256)), b""]})
    first.do(generation=0, remove={"key": b"gone"})
    first.do(generation=0, add={"key": b"counter", "amount": signed(7)})
    for item in (b"first", b"second", b"third"):
        second.do(push={"key": b"queue", "value": item})
    second.do(pop={"key": b"queue"})
    second.do(set={"keys": [b"own"], "values": [b"of the generation"]})
    first.start(meet={"key": b"meeting", "size": signed(2), "counted": True})


def _write_launcher(launcher):
    terms = {"min_nodes": 1, "max_nodes": 1, "max_restarts": 3}
    failure = {"kind": FAILED, "processes": [1], "cause": "exited with code 3", "exit_code": 3}
    for _ in range(2):
        launcher.do(generation=0, join={"host": "n2", "count": 2, "launcher": terms})
        launcher.do(attach={"rank": 0})
        launcher.do(mark={"kind": STOPPED, "processes": [0]})
        launcher.do(leave={**failure, "detail": b"a traceback"})


def write_state(store, transcript):
    """Fills the store, and writes what its clients know to the file `transcript`."""
    jobs = "workers", "workers", "launched", "aborted"
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(store.addr, job)) for job in jobs]
        first, second, launcher, aborter = clients
        _write_workers(first, second)
        _write_launcher(launcher)
        aborter.do(join={"host": "n3", "count": 1, "world_size": 1})
        aborter.do(abort={"message": "the loss is NaN"})
    store.ctl("hold", "--job=workers", "--for=30m")
    known = [{"hello": c.hello, "generation": c.generation, "calls": c.calls} for c in clients]
    transcript.write_text(pprint.pformat(known, width=100, sort_dicts=False) + "\n")


def _resume(addr, known):
    """A client that got none of its replies must get the same ones again."""
    unanswered = [request["id"] for request, _ in known["calls"]]
    caller = Caller(addr, resume_only=True, unanswered=unanswered, **known["hello"])
    for request, reply in known["calls"]:
        if reply is not None:
            assert caller.ask(**request) == reply
    return caller


def check_jobs(store):
    """What needs no session, and so holds after a restore too."""
    jobs = {job["name"]: job for job in store.status()["jobs"]}
    workers, launched = jobs["workers"], jobs["launched"]
    assert (workers["state"], workers["members"]["alive"]) == ("running", "0-3")
    assert [(node["host"], node["ranks"]) for node in workers["nodes"]] == [
        ("n0", "0-2"),
        ("n1", "3"),
    ]
    assert workers["hold_ms"] > 0
    assert [mesh["shape"] for mesh in workers["meshes"]] == ["dp=2,tp=2"]
    assert sorted(group["ranks"] for group in workers["groups"]) == ["0,2", "0-3", "1,3"]
    assert (launched["generation"], launched["members"]["lost"]) == (2, "1")
    assert launched["members"]["stopped"] == "0"
    assert "rank 1 (n2) exited with code 3" in launched["cause"]
    with Caller(store.addr, job="workers") as caller:
        assert caller.ask(list={})["values"] == [ODD_KEY, b"counter"]
        values = caller.ask(get={"keys": [ODD_KEY, b"counter"]})["values"]
        assert values == [bytes(range(256)), b"7"]
        older = {"host": "n0", "count": 1, "world_size": 4, "attempt": [1]}
        assert caller.ask(join=older)["error"]["code"] == STALE


def check_state(store, transcript):
    """Takes up the clients' sessions where write_state() left them."""
    known = ast.literal_eval(transcript.read_text())
    check_jobs(store)
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(_resume(store.addr, each)) for each in known]
        ids = iter(range(1000, 2000))

        def ask(client, **request):
            generation = known[client]["generation"]
            return callers[client].ask(**{"id": next(ids), "generation": generation, **request})

        check_jobs(store)  # The resends have changed nothing.
        assert ask(1, get={"keys": [b"own"]})["values"] == [b"of the generation"]
        assert ask(1, pop={"key": b"queue"})["values"] == [b"second"]
        assert ask(1, pop={"key": b"queue"})["values"] == [b"third"]

        late = ask(1, arrive={"name": "late", "ranks": [3]})["error"]
        assert late["code"] == PEER_FAILED
        assert "had no data" in late["message"]

        meeting, _ = known[0]["calls"][-1]
        assert "error" not in ask(1, meet=meeting["meet"])
        assert "error" not in callers[0].ask(**meeting)
        assert ask(1, get={"keys": [b"meeting"]})["values"] == [b"2"]

        rejoin, _ = known[2]["calls"][0]
        joined = ask(2, generation=0, join=rejoin["join"])["joined"]
        assert (joined["number"], joined["restarts"]) == (3, 2)

        aborted = ask(3, arrive={"name": "step", "ranks": [0]})["error"]
        assert aborted["code"] == ABORTED
        assert "the loss is NaN" in aborted["message"]
