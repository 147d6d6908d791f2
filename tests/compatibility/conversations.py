"""What is said to a store when a release is recorded. Each conversation gets a fresh store."""

from types import SimpleNamespace

from support import wire
from support.formats import signed
from support.tcpstore import Op

HOUR_MS = 3_600_000
Code, Arrive, Intervene, Leave, Mark = (
    SimpleNamespace(**wire.enums(wire.descriptor())[name])
    for name in ("Code", "Arrive.Kind", "Intervene.Kind", "Leave.Kind", "Mark.Kind")
)


def greet(tape, name, job, **hello):
    client = tape.native(name)
    client.hello = {"min_version": 1, "max_version": 1, "job": job, "lease_ms": HOUR_MS}
    client.hello["session"] = name.encode().ljust(16, b".")
    client.welcome = client.ask(hello=client.hello | hello)["welcome"]
    return client


def form_world(tape):
    """Ranks 0 to 2 on one connection, and rank 3 on another."""
    first, second = greet(tape, "first", "job"), greet(tape, "second", "job")
    join = {"world_size": 4, "attempt": [2], "topology": "rack1"}
    started = first.begin(join={**join, "host": "n0", "count": 3})
    second.ask(timeout_ms=HOUR_MS, join={**join, "host": "n1", "count": 1, "rank": {"value": 3}})
    first.hear(started)
    return first, second


def keys(tape):
    first, second = greet(tape, "first", "job"), greet(tape, "second", "job")
    first.ask(set={"keys": [b"a", b"\0\xff"], "values": [b"one", bytes(range(256))]})
    first.ask(get={"keys": [b"\0\xff", b"a"]}, acks=[1, 2])
    first.ask(get={"keys": [b"missing", b"a"], "or_empty": True})
    first.ask(Code.TIMEOUT, get={"keys": [b"missing"]})
    for key in b"a", b"missing":
        first.ask(check={"keys": [key]})
    first.ask(add={"key": b"n", "amount": signed(7)})
    first.ask(add={"key": b"n", "amount": signed(10) - 1})
    first.ask(Code.INVALID, add={"key": b"a", "amount": signed(1)})
    swap = {"key": b"lock", "expected": b"old", "desired": b"new"}
    first.ask(compare_set={**swap, "if_equal": True})
    first.ask(compare_set={**swap, "desired": b"old", "if_missing": True})
    for _ in range(2):
        first.ask(compare_set={**swap, "if_equal": True})
        first.ask(append={"key": b"log", "value": b"line\n"})
    first.ask(list={"prefix": b"l"})
    first.ask(list={"count_only": True})
    for _ in range(2):
        first.ask(remove={"key": b"lock"})

    waits = [first.begin(**{op: {"keys": [b"late"]}}) for op in ("get", "wait")]
    waits.append(first.begin(watch={"key": b"late"}))
    second.ask(set={"keys": [b"late"], "values": [b"at last"]})
    *_, watched = map(first.hear, waits)
    started = first.begin(watch={"key": b"late", "revision": watched["revision"]})
    second.ask(remove={"key": b"late"})
    first.hear(started)

    started = first.begin(pop={"key": b"queue"})
    for item in b"x", b"y", b"z":
        second.ask(push={"key": b"queue", "value": item})
    first.hear(started)
    first.ask(queue_length={"key": b"queue"})
    first.ask(check={"keys": [b"queue"], "or_queues": True})
    first.ask(pop={"key": b"queue"})
    for counted in False, True:
        meet = {"key": b"meeting", "size": signed(2), "counted": counted}
        started = first.begin(meet=meet)
        second.ask(timeout_ms=HOUR_MS, meet=meet)
        first.hear(started)
    started = first.begin(wait={"keys": [b"never"]})
    first.ask(Code.INTERRUPTED, id=started, cancel=True, wait={"keys": [b"never"]})
    first.ask(status={"job": "job", "keys": True, "key_prefix": b"l"})


def collectives(tape):
    first, second = form_world(tape)

    def both(kind, own=lambda ranks: {}, error=0, **common):
        arrivals = [
            {"name": "step", "kind": kind, "ranks": ranks, **common, **own(ranks)}
            for ranks in ([0, 1, 2], [3])
        ]
        started = first.begin(arrive=arrivals[0])
        second.ask(error, timeout_ms=HOUR_MS, arrive=arrivals[1])
        return first.hear(started, error)

    def offer(ranks):
        return {"offers": ranks[:1], "payloads": [b"id of %d" % ranks[0]]}

    both(Arrive.BARRIER)
    both(Arrive.BROADCAST, lambda ranks: offer(ranks) if 0 in ranks else {}, terms="root 0")
    both(Arrive.ALLGATHER, lambda ranks: {"payloads": [b"%d" % rank for rank in ranks]})
    both(Arrive.ALLGATHER, lambda ranks: {"payloads": [b"x" * rank for rank in ranks]})
    both(Arrive.EXCHANGE, offer, wants=[0, 1, 3])
    both(Arrive.MESH, offer, wants=[0, 3], terms="dp=2,tp=2")
    both(
        Arrive.SPLIT,
        lambda ranks: {
            "colors": [signed(rank % 2) for rank in ranks],
            "keys": [signed(9 - rank) for rank in ranks],
        },
    )
    backwards = wire.encode("Ranks", {"runs": [signed(3), signed(4), signed(1) - 1]})
    both(Arrive.SPLIT_RANKS, lambda ranks: {"payloads": [backwards] * len(ranks)})
    group = both(Arrive.CREATE, name="named")["places"]["groups"][0][0]  # Packed, in one byte.
    first.ask(members={"id": group})
    pair = {"id": group, "selection": {"runs": [0, signed(2), signed(1)]}, "label": "tp"}
    first.ask(arrive={"group": pair, "name": "pair", "ranks": [0, 1]})
    first.ask(release={"id": group, "ranks": [0, 1, 2]})
    first.ask(nodes={})
    first.ask(node_ranks={})
    first.ask(ping={"ranks": [0, 1, 2], "progress": [5, 5, 4]})

    started = first.begin(arrive={"name": "stuck", "ranks": [0, 1, 2]})
    second.ask(status={"job": "job", "map": True, "all_groups": True})
    second.ask(Code.PEER_FAILED, arrive={"name": "stuck", "ranks": [3], "failure": "had no data"})
    first.hear(started, Code.PEER_FAILED)
    both(Arrive.BARRIER, lambda ranks: {"terms": f"root {ranks[0]}"}, Code.MISMATCH)
    first.ask(Code.TIMEOUT, arrive={"name": "alone", "ranks": [0]})
    first.ask(Code.UNEVEN, arrive={"name": "alone", "ranks": [0, 1]})

    second.ask(leave={"kind": Leave.FAILED, "ranks": [3], "cause": "ran out of memory"})
    first.hear(0)
    first.ask(Code.PEER_LOST, arrive={"name": "step", "ranks": [0, 1, 2]})
    first.ask(arrive={"name": "rest", "kind": Arrive.SHRINK, "ranks": [0, 1, 2]})
    first.ask(abort={"message": "the loss is NaN"}, asker={"value": 1})
    first.hear(0)
    first.ask(Code.ABORTED, arrive={"name": "step", "ranks": [0]})
    first.ask(events={"job": "job"})


def sessions(tape):
    first, second = form_world(tape)
    add = {"key": b"n", "amount": signed(1)}
    added = first.tell(add=add)
    first.hear(added)
    resume = {**first.hello, "store": first.welcome["store"], "resume_only": True}
    again = tape.native("again")
    again.last_id, again.generation = first.last_id, first.generation
    again.ask(hello={**resume, "unanswered": [added]})
    again.ask(id=added, add=add)  # It takes effect once.
    again.ask(add=add)
    again.ask(Code.UNSUPPORTED)

    for name, code, hello in (
        ("forgotten", Code.STALE, {**resume, "session": bytes(range(16))}),
        ("elsewhere", Code.STATE_LOST, {**resume, "store": 1}),
        ("future", Code.PROTOCOL, {**first.hello, "min_version": 1000, "max_version": 1000}),
    ):
        refused = tape.native(name)
        refused.tell(hello=hello)
        refused.hear(0, code)
    older = {"host": "n0", "count": 1, "world_size": 4, "attempt": [1]}
    greet(tape, "older", "job").ask(Code.STALE, join=older)
    second.tell(goodbye={})
    again.hear(0)


def launcher(tape):
    node = greet(tape, "node", "job")
    terms = {"min_nodes": 1, "max_nodes": 1, "max_restarts": 1}
    failure = {"cause": "exited with code 3", "exit_code": 3, "detail": b"a traceback"}
    for ending in {"kind": Leave.FAILED, "processes": [1], **failure}, {"all": True}:
        node.generation = 0
        node.ask(timeout_ms=HOUR_MS, join={"host": "n0", "count": 2, "launcher": terms})
        node.ask(attach={"rank": 0})
        node.ask(mark={"kind": Mark.CONNECTED, "processes": [1]})
        node.ask(mark={"kind": Mark.STOPPED, "processes": [0]})
        node.ask(status={"job": "job"})
        node.ask(mark={"kind": Mark.RESUMED, "processes": [0]})
        node.ask(leave=ending)
        node.hear(0)
    node.ask(events={})


def gateway(tape):
    """What a launcher sends on behalf of its workers, and what an operator then asks."""
    node, operator = greet(tape, "node", "job"), greet(tape, "operator", "job")
    terms = {"min_nodes": 1, "max_nodes": 1}
    node.ask(timeout_ms=HOUR_MS, join={"host": "n0", "count": 2, "launcher": terms})
    node.ask(set={"keys": [b"id"], "values": [b"once"]}, asker={"value": 1}, asker_is_process=True)
    node.ask(get={"keys": [b"id"]}, wants_read_lease=True)

    pair = {"b": 1, "latency_ns": 2000, "bytes_per_second": 10**9}
    node.ask(report_links={"hosts": ["n0", "n0"], "pairs": [pair]})
    operator.ask(links={"job": "job"})

    started = operator.begin(inspect={"job": "job"})
    workers = [{"pid": 100 + rank, "stack": f"train.py:{rank} in step"} for rank in range(2)]
    node.ask(sample={"workers": workers, "answers": node.hear(0)["sample_request"]["id"]})
    operator.hear(started)
    operator.ask(Code.NOT_FOUND, salvage={"job": "unknown"})


def operator(tape):
    first, _ = form_world(tape)
    first.ask(generation=0, set={"keys": [b"kept"], "values": [b"in the backup"]})
    operator = greet(tape, "operator", "job")
    for action in {"kind": Intervene.HOLD, "hold_ms": HOUR_MS}, {"kind": Intervene.RELEASE}:
        operator.ask(intervene={**action, "reason": "to debug"})
        first.hear(0)
    operator.ask(status={"no_jobs": True})
    operator.ask(Code.NOT_FOUND, status={"job": "unknown"})
    backup = operator.ask(backup={})["data"]
    operator.ask(intervene={"kind": Intervene.EVICT, "host": "n1"})
    first.hear(0)
    operator.ask(intervene={"kind": Intervene.ABORT, "reason": "enough"})
    first.hear(0)
    operator.ask(Code.CONFLICT, intervene={"kind": Intervene.REMOVE})
    operator.ask(intervene={"kind": Intervene.REMOVE, "force": True})
    greet(tape, "restorer", "").ask(restore={"data": backup, "last": True, "force": True})
    greet(tape, "reader", "job").ask(get={"keys": [b"kept"]})


def tcpstore(tape):
    first, second = tape.torch("first"), tape.torch("second")
    first.ask(Op.SET, b"a", b"one").ask(Op.APPEND, b"a", b" more").ask(Op.GET, b"a").value()
    first.ask(Op.MULTI_SET, 2, b"b", b"two", b"\0\xff", bytes(range(256)))
    first.ask(Op.MULTI_GET, [b"\0\xff", b"b"]).value()
    first.value()
    for expected in b"wrong", b"two":
        first.ask(Op.COMPARE_SET, b"b", expected, b"three").value()
    for amount in 7, -10:
        first.ask(Op.ADD, b"n", amount).number()
    for _ in range(2):
        first.ask(Op.CHECK, [b"a", b"b"]).take()
        first.ask(Op.DELETE, b"b").number()
    for _ in range(first.ask(Op.LIST_KEYS).number()):
        first.value()

    first.ask(Op.WAIT, [b"late"])
    second.ask(Op.SET, b"late", b"at last")
    first.take()
    first.ask(Op.WAIT, [b"never"]).ask(Op.CANCEL_WAIT).take()
    first.ask(Op.BARRIER, b"meeting", 2)
    second.ask(Op.BARRIER, b"meeting", 2).take()
    first.take()

    first.ask(Op.QUEUE_PUSH, b"queue", b"x").ask(Op.QUEUE_LEN, b"queue").number()
    first.ask(Op.QUEUE_POP, b"queue").number()
    first.value()
    first.ask(Op.QUEUE_POP, b"queue").number()
    for client in first, second:  # A stray byte would show here.
        client.ask(Op.NUM_KEYS).number()
        client.sendall(bytes([Op.PING]) + b"\1\2\3\4")
        client.take(4)


NATIVE = keys, collectives, sessions, launcher, gateway, operator
