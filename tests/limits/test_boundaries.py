"""Each limit just under, at and just over its value, and the page that lists them."""

import contextlib
import json
import re

import pytest

import muster
from support import PATIENCE, Worlds, outcomes, program, together
from support.durable import DurableStore
from support.tcpstore import Op, RawClient, encode, request
from support.wire import Caller, field, frame

TOO_LARGE = 10


class Refused(Exception):
    pass


def check(reply):
    if "error" in reply:
        assert reply["error"]["code"] == TOO_LARGE, reply
        raise Refused(reply["error"]["message"])
    assert reply, "the connection closed without a reason"


class Tenant:
    """One job's clients. They are gone when it is closed."""

    def __init__(self, store, stack, job):
        self.store, self.job, self._stack = store, job, stack

    def keys(self, job=None):
        return self._stack.enter_context(muster.connect(self.store.addr, job or self.job))

    def caller(self):
        return self._stack.enter_context(Caller(self.store.addr, job=self.job, lease_ms=60000))

    def collective(self, size, function):
        worlds = Worlds(self.store)
        self._stack.callback(worlds.leave)
        ranks = worlds(size, self.job)
        results = outcomes(function, ranks)
        together(lambda world: world.barrier(), ranks)  # Whatever came of it, they are in step.
        failures = [result for result in results if isinstance(result, Exception)]
        if failures:
            assert len(failures) == size, "a collective has one outcome for all"
            raise failures[0]


def key_bytes(tenant, n):
    tenant.keys().set(bytes(n), "")


def value_bytes(tenant, n):
    tenant.keys().set("key", bytes(n))


def item_bytes(tenant, n):
    tenant.keys().queue_push("queue", bytes(n))


def rank_data(tenant, n):
    tenant.collective(1, lambda world: world.allgather(bytes(n)))


def frame_bytes(tenant, n):
    head = field(1, 7) + field(11, b"")
    padded = head + field(999, bytes(n - len(head) - 4))
    assert len(padded) == n
    caller = tenant.caller()
    caller.queue_bytes(frame(padded))
    check(caller.reply_to(7))


def multi_get(tenant, n):
    keys = tenant.keys()
    keys.multi_set({"a": bytes(n - 1), "b": "b"})
    assert sum(map(len, keys.multi_get(["a", "b"]))) == n


def key_list(tenant, n):
    keys = tenant.keys()
    keys.multi_set({bytes(n - 1): "", "b": ""})
    assert len(keys.list_keys()) == 2


def allgather(tenant, n):
    each_after_the_first = 16
    sizes = 100, n - 100 - each_after_the_first
    tenant.collective(2, lambda world: world.allgather(bytes(sizes[world.rank])))


def world_size(tenant, n):
    check(tenant.caller().ask(join={"count": n, "world_size": n}, timeout_ms=60000))


def job_keys(tenant, n):
    keys = tenant.keys()
    keys.queue_push("queue", "")
    keys.multi_set({str(i): "" for i in range(n - 2)})
    keys.add("last", 1)
    keys.set("0", "overwriting adds no key")


def job_bytes(tenant, n):
    keys = tenant.keys()
    keys.set("gone", bytes(500))
    keys.delete("gone")
    keys.queue_push("q", bytes(99))
    keys.set("k", bytes(n - 102))
    keys.append("k", "x")


def groups(tenant, n):
    tenant.collective(2, lambda world: [world.split(0, 0) for _ in range(n)])


def waits(tenant, n):
    caller = tenant.caller()
    ids = [caller.queue(get={"keys": ["key"]}, timeout_ms=60000) for _ in range(n)]
    caller.queue(set={"keys": ["key"], "values": ["value"]})
    check(caller.reply_to(ids[-1]))


def clients(tenant, n):
    for _ in range(n):
        tenant.keys().check([])


def client_requests(tenant, n):
    caller = tenant.caller()
    check(caller.ask(ping={}))
    for _ in range(n - 1):
        caller.queue(get={"keys": ["key"]}, timeout_ms=60000)
    check(caller.ask(ping={}))


def jobs(tenant, n):
    for i in range(n - 1):  # The healthy job is one.
        tenant.keys(f"job {i}").check([])


LIMITS = [
    (key_bytes, "--max-key-bytes", 1000),
    (value_bytes, "--max-value-bytes", 1000),
    (item_bytes, "--max-value-bytes", 1000),
    (rank_data, "--max-value-bytes", 1000),
    (frame_bytes, "--max-frame-bytes", 8000, "--max-value-bytes=1K"),
    (multi_get, "--max-reply-bytes", 1000),
    (key_list, "--max-reply-bytes", 1000),
    (allgather, "--max-reply-bytes", 1000),
    (world_size, "--max-world-size", 1000),
    (job_keys, "--max-job-keys", 1000),
    (job_bytes, "--max-job-bytes", 1000),
    (groups, "--max-job-groups", 5),
    (waits, "--max-job-waits", 100),
    (clients, "--max-job-clients", 5),
    (client_requests, "--max-client-requests", 100),
    (jobs, "--max-jobs", 5),
]


@pytest.mark.parametrize("row", LIMITS, ids=lambda row: row[0].__name__)
def test_a_limit_admits_its_value_and_refuses_one_more_by_name(shared_store, row):
    use, flag, limit, *flags = row
    store = shared_store(f"{flag}={limit}", *flags)
    with contextlib.ExitStack() as stack:
        use(Tenant(store, stack, "under"), limit - 1)
        use(Tenant(store, stack, "at"), limit)
        with pytest.raises((Refused, muster.Error), match=rf"{flag}\b") as caught:
            use(Tenant(store, stack, "over"), limit + 1)
        assert getattr(caught.value, "status", "TOO_LARGE") == "TOO_LARGE"
        assert str(limit) in str(caught.value)
        store.neighbour.passes_barriers()


def test_a_refused_set_of_several_keys_changes_nothing(shared_store):
    store = shared_store("--max-job-keys=3")
    with muster.connect(store.addr, "job") as keys:
        keys.multi_set({"a": "1", "b": "1"})
        with pytest.raises(muster.Error, match="--max-job-keys"):
            keys.multi_set({"a": "2", "c": "2", "d": "2"})
        assert (keys.list_keys(), keys.get("a")) == ([b"a", b"b"], b"1")
    with Caller(store.addr, job="job") as caller:
        check(caller.ask(set={"keys": ["c", "c"], "values": ["1", "2"]}))


def test_the_keys_of_a_generation_count_until_it_ends(start_store):
    store = start_store("--max-job-keys=2")
    for _ in range(2):
        world = muster.join(store.addr, "job", 1, timeout=PATIENCE)
        world.set("own", "")
        world.job_keys.set("the job's", "")
        with pytest.raises(muster.Error, match="--max-job-keys"):
            world.set("third", "")
        world.leave()


def test_a_barrier_beyond_the_waits_fails_for_all_who_are_in_it(shared_store):
    store = shared_store("--max-job-waits=2")
    worlds = Worlds(store)
    failures = outcomes(lambda world: world.barrier(), worlds(4))
    assert all("--max-job-waits" in str(failure) for failure in failures)
    worlds.leave()


def test_memory_is_limited_to_the_byte(lone_store):
    half, piece = 512 << 10, 4000  # A piece arrives whole, so no buffer is counted.

    def write(sizes):
        """To a new store. Returns which write is refused first, and why."""
        with Caller(lone_store("--max-memory=1M").addr, job="job") as caller:
            for index, size in enumerate(sizes):
                reply = caller.ask(set={"keys": [f"{index:03}"], "values": [bytes(size)]})
                if "error" in reply:
                    return index, reply["error"]["message"]
        return None

    count, _ = write([piece] * 200)
    assert 0.75 * half < count * piece < half
    most = [piece] * (count - 1)
    _, refusal = write([*most, 3 * piece])
    wanted, share = map(int, re.search(r"would take (\d+).* is (\d+)", refusal).groups())
    assert half - 1024 < share <= half  # The store holds a little of its own.
    last = 3 * piece - (wanted - share)
    assert write([*most, last - 1]) is None
    assert write([*most, last]) is None
    _, refusal = write([*most, last + 1])
    assert re.search(rf"take {share + 1} bytes.* {share} of {2 * half};.*--max-memory", refusal)


@pytest.mark.parametrize("count", [29, 30, 31])
def test_connections_are_limited_to_the_last(lone_store, count):
    store = lone_store("--max-connections=32")
    with contextlib.ExitStack() as stack:
        replies = [Tenant(store, stack, "job").caller().reply_to(1) for _ in range(count)]
    assert ["welcome" in reply for reply in replies] == [i < 30 for i in range(count)]


def test_a_client_can_resume_after_a_newcomer_has_shrunk_its_jobs_share(lone_store):
    store = lone_store("--max-connections=64")
    with contextlib.ExitStack() as stack:
        first = Tenant(store, stack, "first")
        for _ in range(31):
            check(first.caller().reply_to(1))
        with Caller(store.addr, job="first", lease_ms=60000) as leaver:
            check(leaver.reply_to(1))
            for _ in range(30):
                check(Tenant(store, stack, "hog").caller().reply_to(1))
            check(Tenant(store, stack, "latecomer").caller().reply_to(1))
        store.status()  # By its end, the store has seen the leaver go.
        with Caller(store.addr, job="first", session=leaver.session, resume_only=1) as back:
            assert "welcome" in back.reply_to(1)


def test_one_job_cannot_take_the_last_connections(shared_store):
    store = shared_store("--max-connections=34")
    with contextlib.ExitStack() as stack:
        hog = Tenant(store, stack, "hog")
        for _ in range(30):  # Fifteen sixteenths of what the healthy job leaves.
            check(hog.caller().ask(ping={}))
        with pytest.raises(muster.Error, match=r"31 connections.*30 of 34.*--max-connections"):
            hog.keys().check([])
        clients(Tenant(store, stack, "latecomer"), 2)
        with pytest.raises(muster.Error, match="--max-connections"):
            Tenant(store, stack, "too late").keys().check([])
        assert store.job("hog")["clients"] == 30  # The operator still gets in.


@pytest.mark.parametrize(
    ("flag", "limit", "write"),
    [
        ("--max-key-bytes", 1000, lambda n: request(Op.SET, bytes(n), b"")),
        ("--max-value-bytes", 1000, lambda n: request(Op.SET, b"key", bytes(n))),
        ("--max-job-bytes", 1000, lambda n: request(Op.SET, b"k", bytes(n - 1))),
        (
            "--max-job-keys",
            100,
            lambda n: b"".join(request(Op.SET, b"%d" % i, b"") for i in range(n)),
        ),
    ],
)
def test_the_tcpstore_listener_has_the_same_limits(shared_store, flag, limit, write):
    store = shared_store(f"{flag}={limit}")
    with RawClient(store.torch_port) as client:
        for n in limit - 1, limit:
            client.sendall(write(n))
            client.flush()
        client.sendall(write(limit + 1))
        assert client.was_closed()
    store.process.wait_for_output(f"closed the TCPStore connection.*{flag}")


def test_tcpstore_clients_get_one_jobs_share_of_the_connections(shared_store):
    store = shared_store("--max-connections=18")
    with contextlib.ExitStack() as stack:
        for _ in range(15):
            stack.enter_context(RawClient(store.torch_port)).flush()
        assert stack.enter_context(RawClient(store.torch_port)).was_closed()
        store.process.wait_for_output('job "tcpstore" would have 16.*--max-connections')
        clients(Tenant(store, stack, "native"), 1)


@pytest.mark.parametrize(
    ("flag", "limit", "lowered"), [("--max-job-keys", 3, 1), ("--max-job-bytes", 30, 1)]
)
def test_counts_are_right_after_a_restart(processes, tmp_path, flag, limit, lowered):
    store = DurableStore(processes, tmp_path / "data", f"{flag}={limit}")
    with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
        keys.multi_set({"a": bytes(9), "b": bytes(9)})
        keys.queue_push("q", bytes(9))
        store.crash_and_restart()
        with pytest.raises(muster.Error, match=flag):
            keys.set("c", "")
        keys.queue_pop("q")
        keys.set("c", bytes(9))
    store.stop()

    store = DurableStore(processes, tmp_path / "data", f"{flag}={lowered}", "--max-jobs=1")
    with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
        assert keys.list_keys() == [b"a", b"b", b"c"]  # A lower limit loses nothing.
        keys.set("a", "shorter")
        assert keys.delete("b")
        with pytest.raises(muster.Error, match=flag):
            keys.set("d", "")
    store.stop()


def test_so_is_the_count_of_memory(processes, tmp_path):
    store = DurableStore(processes, tmp_path / "data", "--max-memory=9M")
    with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
        keys.multi_set({"a": bytes(1 << 20), "b": bytes(1 << 20)})
        keys.queue_push("q", bytes(1 << 20))
        store.crash_and_restart()
        with pytest.raises(muster.Error, match="--max-memory"):
            keys.set("c", bytes(1 << 20))
        keys.delete("a")
        keys.delete("b")
        keys.set("c", bytes(1 << 20))
    store.stop()

    store = DurableStore(processes, tmp_path / "data", "--max-memory=1M")
    assert store.job("job")["job_keys"] == 1
    assert "--max-memory" in store.ctl("get", "--job=job", "c", code=1).err
    store.stop()


def test_the_defaults_hold_a_million_ranks(start_store, processes):
    store = start_store(musterd=program("musterd"))
    bringup = "bringup", "--addr", store.addr, "--ranks", 1 << 20, "--ranks-per-connection", 4096
    assert json.loads(processes.run(program("muster-bench"), *bringup, "--json").out)["seconds"] > 0


def test_a_key_for_each_pair_of_ranks_fits_even_a_small_store(shared_store):
    ranks = 512
    store = shared_store()
    with RawClient(store.torch_port) as client:
        for rank in range(ranks):
            pairs = (
                encode(b"/gloo/%d/%d" % (rank, peer)) + encode(bytes(32)) for peer in range(ranks)
            )
            client.sendall(request(Op.MULTI_SET, ranks) + b"".join(pairs))
        assert client.ask(Op.NUM_KEYS).number() == ranks * ranks


def amount(text):
    """What "16K", "5m" and "65536" stand for."""
    number, unit = re.match(r"([\d,]+) ?([KMGm]?)", text).groups()
    worth = {"": 1, "m": 60, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
    return int(number.replace(",", "")) * worth[unit]


def test_the_help_and_the_store_agree(processes, start_store):
    usage = processes.run(program("musterd"), "--help").out
    offered = dict(re.findall(r"^  (--max-[a-z-]+) .*\(([^()]+)\)$", usage, re.MULTILINE))
    assert offered
    store = start_store("--log-level=debug")
    applied = dict(re.findall(r"(--max-[a-z-]+) is (\d+)", store.log))
    assert applied.keys() == offered.keys()
    for flag in offered.keys() - {"--max-memory", "--max-journal", "--max-connections"}:
        assert amount(offered[flag]) == int(applied[flag]), flag
