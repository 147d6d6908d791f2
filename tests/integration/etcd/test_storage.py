"""What lies in etcd: its limits, its size, and what is refused."""

import contextlib
import http.client
import json
import random
from urllib.parse import urlsplit

import pytest

import muster
from support import PATIENCE, SANITIZED, program, wait_until
from support.etcd import imitation

MIB = 1 << 20
JOB = "--job", "job", "--timeout", PATIENCE


def connect(stores):
    return muster.connect(stores.addr, "job", timeout=PATIENCE)


def hand_over(stores):
    leader = stores.settle()
    leader.stop()
    leader.start()
    return stores.settle()


def has_history(etcd):
    return etcd.ctl("get", "/", "--rev=2", "--write-out=json", code=None) != ""


def test_the_largest_value(etcd, start_stores):
    stores = start_stores(etcd, 2)
    value = random.Random(1).randbytes(16 * MIB)
    with connect(stores) as keys:
        keys.set("k", value)
        hand_over(stores)
        assert keys.get("k") == value


def test_the_largest_job(etcd, start_stores, processes):
    stores = start_stores(etcd, 2)
    ranks = 1 << 22
    flags = f"--addr={stores.addr}", f"--ranks={ranks}", "--ranks-per-connection=8192", "--job=job"
    crowd = processes.start(program("muster-bench"), "barrier", *flags, "--hold", stdin=-1)
    crowd.wait_for_output("seconds")
    job = hand_over(stores).job("job")
    assert job["members"]["alive"] == f"0-{ranks - 1}"
    crowd.stdin.close()  # Every rank now leaves, which it can only as a member.
    crowd.finish()


def test_an_etcd_that_takes_only_small_requests(start_etcd, start_stores):
    etcd = start_etcd("--max-request-bytes=20000", "--max-txn-ops=4")
    stores = start_stores(etcd, 2)
    value = random.Random(1).randbytes(MIB // 2)
    with connect(stores) as keys:
        keys.multi_set({"k": value} | {f"k{i}": "v" for i in range(1000)})
        hand_over(stores)
        assert keys.get("k") == value
        assert len(keys.list_keys()) == 1001


def test_an_etcd_that_gives_only_small_replies(etcd, start_stores, start_store, prefix):
    refused = []

    def answer_as_3_4_16(path, request):
        with contextlib.closing(http.client.HTTPConnection(urlsplit(etcd.urls).netloc)) as member:
            member.request("POST", path, request)
            reply = member.getresponse()
            body = reply.read()
        if len(body) * 3 // 4 <= 4 * MIB:
            return reply.status, body
        refused.append(path)
        return 429, b'{"code":8, "message":"grpc: received message larger than max"}'

    (store,) = stores = start_stores(etcd, 1)
    value = random.Random(1).randbytes(5 * MIB)
    with connect(stores) as keys:
        keys.set("k", value)
    store.stop()
    with imitation(answer_as_3_4_16) as url:
        store = start_store("--etcd", url, "--etcd-prefix", prefix)
        with connect(store) as keys:
            assert keys.get("k") == value
        store.stop()
    assert refused


def test_a_backup_moves_state_onto_etcd_and_replaces_what_was_there(
    etcd, start_stores, store, tmp_path
):
    store.ctl("set", *JOB, "k", "restored")
    store.ctl("backup", tmp_path / "backup")
    stores = start_stores(etcd, 2)
    stores[0].ctl("set", *JOB, "old", "v")
    stores.standbys()[0].ctl("restore", "--force", tmp_path / "backup")
    leader = hand_over(stores)
    assert leader.ctl("list", *JOB).out == "k\n"
    assert leader.ctl("get", *JOB, "k").out == "restored\n"


def churn(stores, etcd, prefix):
    """Writes much and keeps little, and waits until etcd's keys show that."""
    with connect(stores) as keys:
        keys.set("kept", "v")
        for turn in range(8):
            keys.set("k", bytes([turn]) * (MIB // 2))
        keys.delete("k")
    wait_until(lambda: sum(map(len, etcd.dump(prefix).values())) <= MIB + 4096, "a snapshot")
    assert hand_over(stores).ctl("get", *JOB, "kept").out == "v\n"


def test_an_etcd_of_our_own_follows_the_live_state_history_included(
    start_etcd, start_stores, prefix
):
    etcd = start_etcd()
    stores = start_stores(etcd, 2)
    assert has_history(etcd)
    churn(stores, etcd, prefix)
    assert not has_history(etcd)


def test_the_history_of_a_shared_etcd_is_left_alone(etcd, start_stores, prefix):
    etcd.ctl("put", "/neighbour", "v")
    stores = start_stores(etcd, 1)
    first = stores[0].process
    churn(stores, etcd, prefix)
    assert "does not compact etcd's history: it holds keys of others" in first.err
    assert has_history(etcd)


def fill(keys):
    """Overwrites one key until etcd's history has filled it, and returns what it holds."""
    for turn in range(1000):
        try:
            keys.set("k", bytes([turn % 256]) * 200_000)
        except muster.Error as error:
            assert "database space exceeded" in str(error)
            return bytes([(turn - 1) % 256]) * 200_000
    raise AssertionError("etcd never filled")


def succeeds(function, *arguments):
    with contextlib.suppress(muster.Error):
        function(*arguments)
        return True
    return False


def can_write(keys):
    try:
        return keys.add("n", 1)
    except muster.Error:
        return False


def test_a_full_etcd_serves_reads_until_the_operator_has_made_room(start_etcd, start_stores):
    # Well above what the log holds between snapshots, which no compaction would free.
    etcd = start_etcd(f"--quota-backend-bytes={24 * MIB}")
    stores = start_stores(etcd, 1, "--etcd-compact=never")
    with connect(stores) as keys:
        last = fill(keys)
        assert keys.get("k") == last
        assert not can_write(keys)
        refusal = stores[0].ctl("rm", "job", "--force", "--timeout", PATIENCE, code=None)
        assert "database space exceeded" in refusal.err
        (status,) = json.loads(etcd.ctl("endpoint", "status", "--write-out=json"))
        etcd.ctl("compact", "--physical", status["Status"]["header"]["revision"])
        etcd.ctl("defrag")
        etcd.ctl("alarm", "disarm")
        assert wait_until(lambda: can_write(keys), "room") == 1
        hand_over(stores)
        assert keys.get("k") == last


def test_a_full_etcd_that_the_store_may_compact_is_given_room(start_etcd, start_stores, tmp_path):
    etcd = start_etcd(f"--quota-backend-bytes={2 * MIB}")
    (store,) = stores = start_stores(etcd, 1, "--etcd-compact=always")
    with connect(stores) as keys:
        keys.set("k", "v")
        while "NOSPACE" not in etcd.ctl("alarm", "list") and "disarmed" not in store.log:
            etcd.put("/neighbour", bytes(MIB // 4), tmp_path, code=None)
        wait_until(lambda: can_write(keys), "room")
        assert keys.get("k") == b"v"
    assert "disarmed its NOSPACE alarm" in store.log


def hoard(stores, job, size=MIB // 4):
    """Stores until it is refused, and returns how much, and why."""
    with muster.connect(stores.addr, job, timeout=PATIENCE) as keys:
        for count in range(1000):
            try:
                keys.set(f"k{count}", bytes(size))
            except muster.Error as error:
                return count * size, error
    raise AssertionError("there was no limit")


def test_a_job_gets_half_of_what_the_others_leave_of_etcd(start_etcd, start_stores):
    etcd = start_etcd(f"--quota-backend-bytes={64 * MIB}")
    stores = start_stores(etcd, 2)
    first, error = hoard(stores, "first")
    assert (first, error.status) == (8 * MIB - MIB // 4, "TOO_LARGE")
    assert "bytes of the store's journal" in str(error)
    leader = hand_over(stores)
    assert hoard(stores, "second")[0] == 4 * MIB
    leader.ctl("rm", "first", "--force")
    assert hoard(stores, "third")[0] == 6 * MIB - MIB // 4
    assert etcd.ctl("alarm", "list") == ""


def test_removing_a_job_frees_a_full_etcd(start_etcd, start_stores):
    etcd = start_etcd(f"--quota-backend-bytes={16 * MIB}")
    (store,) = stores = start_stores(etcd, 1, "--max-journal=1G")
    store.ctl("set", *JOB, "k", "v")
    stored, error = hoard(stores, "hog", size=2 * MIB)
    assert "database space exceeded" in str(error)
    store.ctl("rm", "hog", "--force", "--timeout", PATIENCE)
    with connect(stores) as keys:
        wait_until(lambda: can_write(keys), "room")
        wait_until(lambda: succeeds(keys.set, "large", bytes(stored // 2)), "the hog's room")
    hand_over(stores)
    assert store.ctl("get", *JOB, "k").out == "v\n"
    assert "hog" not in store.ctl("jobs").out


def chunk(number):
    return f"log/{number:016x}"


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("meta/format", "2", "has format 2, but musterd"),
        ("meta/format", None, "meta/format is no number"),
        ("meta/head", None, "meta/head is no marker"),
        ("meta/base", "0 0 0 0", "meta/base is no marker"),
        ("meta/", None, "log/ has keys, but there is no marker"),
        (chunk(0), None, f"{chunk(0)} is missing"),
        (chunk(0), "rot", "the checksum of log/ is wrong"),
    ],
)
def test_a_newer_or_damaged_journal_is_refused_and_left_as_it_is(
    etcd, start_stores, processes, prefix, key, value, words
):
    (store,) = start_stores(etcd, 1)
    store.ctl("set", *JOB, "k", "v")
    store.stop()
    etcd.ctl(*(("put", prefix + key, value) if value else ("del", "--prefix", prefix + key)))
    before = etcd.dump(prefix)
    flags = "--listen=127.0.0.1:0", "--etcd", etcd.urls, "--etcd-prefix", prefix
    message = processes.run(SANITIZED / "bin/musterd", *flags, code=1).err
    assert words in message
    assert f'"{prefix}"' in message
    assert etcd.dump(prefix) == before


def test_chunks_without_their_marker_count_for_nothing(etcd, start_stores, prefix):
    (store,) = start_stores(etcd, 1)
    store.ctl("set", *JOB, "k", "v")
    store.stop()
    head = int(etcd.dump(prefix)["meta/head"].split()[0], 16)
    leftovers = chunk(head), chunk(head + 100), f"snapshot/{head:016x}/{0:016x}"
    for key in leftovers:
        etcd.ctl("put", prefix + key, "half a batch")
    store.start()
    assert store.ctl("get", *JOB, "k").out == "v\n"
    assert b"half a batch" not in etcd.dump(prefix).values()
