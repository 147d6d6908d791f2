"""Each storectl command against a real store, with its bad input."""

import json
import os
import pty
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import PATIENCE, program, together

REFUSED, USAGE, ABSENT, NO_STORE = 1, 2, 3, 4
HOSTILE = "a\nb\x1b[2J"


@pytest.fixture
def ctl(store):
    """Runs a command on the keys of the job "job"."""
    return lambda *words, **options: store.ctl("--job", "job", *words, **options)


@pytest.fixture
def start_ctl(store, processes):
    command = program("storectl"), "--addr", store.addr, "--job", "job"
    return lambda *words: processes.start(*command, *words)


def test_set_get_and_del(ctl):
    assert ctl("set", "key", "two words").out == ""
    assert ctl("get", "key").out == "two words\n"
    assert json.loads(ctl("get", "key", "--json").out) == {"value": "two words"}
    assert json.loads(ctl("del", "key", "--json").out) == {"existed": True}
    assert ctl("del", "key").out == ""
    assert '"key"' in ctl("get", "key", code=ABSENT).err


def test_any_bytes_go_in_by_standard_input_and_come_out_raw(ctl, tmp_path):
    data = bytes(range(256)) * 1000
    (tmp_path / "data").write_bytes(data)
    with (tmp_path / "data").open("rb") as file:
        ctl("set", b"\xff", stdin=file)
    assert ctl("get", "--raw", b"\xff").out_bytes == data


def test_words_that_look_like_flags(ctl):
    ctl("set", "--", "--json", "--help")
    ctl("set", "", "")
    assert ctl("get", "--", "--json").out == "--help\n"
    assert ctl("get", "").out == "\n"


def test_add(ctl):
    assert ctl("add", "n").out == "1\n"
    assert ctl("add", "n", "-5").out == "-4\n"
    assert json.loads(ctl("add", "n", "+6", "--json").out) == {"value": 2}


@pytest.mark.parametrize("value", ["text", "1.5", str(2**63 - 1)])
def test_add_leaves_alone_what_it_cannot_add_to(ctl, value):
    ctl("set", "n", value)
    assert '"n"' in ctl("add", "n", code=REFUSED).err
    assert ctl("get", "n").out == f"{value}\n"


def test_list_is_sorted_with_one_key_a_line(ctl):
    for key in "b", "a/2", "a/1", HOSTILE:
        ctl("set", key, "")
    assert ctl("list").out.splitlines() == [r"a\nb\x1b[2J", "a/1", "a/2", "b"]
    assert json.loads(ctl("list", "a", "--json").out) == {"keys": [HOSTILE, "a/1", "a/2"]}
    assert ctl("list", "none").out == ""


def test_a_terminal_gets_values_escaped(ctl):
    ctl("set", "key", HOSTILE)
    reader, terminal = pty.openpty()
    with open(reader, "rb", buffering=0) as screen, open(terminal, "wb") as output:
        ctl("get", "key", stdout=output)
        assert screen.readline().strip() == rb"a\nb\x1b[2J"


def test_jobs_have_keys_of_their_own_and_workers_see_them(store, ctl, worlds):
    ctl("set", "key", "ours")
    store.ctl("--job=other", "set", "key", "theirs")
    assert worlds(1)[0].job_keys.get("key") == b"ours"


def test_address_and_job_come_from_the_environment(store, ctl, processes):
    env = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job"}
    processes.run(program("storectl"), "set", "key", "value", env=env)
    assert ctl("get", "key", env={"MUSTER_ADDR": "nonsense!", "MUSTER_JOB": "x"}).out == "value\n"


def test_wait_and_a_patient_get_end_when_the_keys_come(store, ctl, start_ctl):
    wait, get = start_ctl("wait", "a", "b"), start_ctl("get", "a", "--timeout", PATIENCE)
    store.wait_for_job("job", lambda job: job["waits"] and job["clients"] == 2)
    ctl("set", "a", "value")
    assert get.finish().out == "value\n"
    assert wait.poll() is None
    ctl("set", "b", "")
    wait.finish()


def test_wait_names_the_key_that_did_not_come(ctl):
    ctl("set", "here", "")
    message = ctl("wait", "here", "absent", "--timeout=200ms", code=ABSENT).err
    assert ('"absent"' in message, '"here"' in message) == (True, False)


def test_a_barrier_counts_only_those_who_wait_and_can_be_used_again(store, ctl, start_ctl):
    assert "1 of 2" in ctl("barrier", "b", "2", "--timeout=200ms", code=ABSENT).err
    for _ in range(2):
        first = start_ctl("barrier", "b", "2")
        store.wait_for_job("job", lambda job: job["waits"])
        ctl("barrier", "b", "2")
        first.finish()


def test_callers_of_a_barrier_must_agree_on_their_number(store, ctl, start_ctl):
    start_ctl("barrier", "b", "2")
    store.wait_for_job("job", lambda job: job["waits"])
    message = ctl("barrier", "b", "3", code=REFUSED).err
    assert "2" in message
    assert "3" in message


def test_status_of_nothing(store):
    assert store.ctl("status").out.startswith("no jobs")
    assert '"typo"' in store.ctl("status", "typo", code=ABSENT).err
    assert store.status()["jobs"] == []


def test_status_shows_whom_a_wait_misses(store, worlds):
    ranks = worlds(10, hosts=[f"n{rank // 5}" for rank in range(10)])
    groups = together(lambda world: world.split(world.rank % 2, name="halves"), ranks)
    worlds(1, job="another")
    late = [3, 6, 7, 8, 9]
    with ThreadPoolExecutor(10) as pool:
        for world in ranks:
            if world.rank not in late:
                pool.submit(world.barrier, "epoch")
        store.wait_for_job("job", lambda job: [w["missing"] for w in job["waits"]] == ["3,6-9"])
        (job,) = json.loads(store.ctl("status", "job", "--json").out)["jobs"]
        text = store.ctl("status", "job").out
        together(lambda rank: ranks[rank].barrier("epoch"), late)

    assert (job["name"], job["generation"], job["waits"][0]["name"]) == ("job", 1, "epoch")
    assert [(node["host"], node["ranks"]) for node in job["nodes"]] == [
        ("n0", "0-4"),
        ("n1", "5-9"),
    ]
    assert {group["name"] for group in job["groups"]} == {group.name for group in groups}
    assert "running, generation 1, 10 ranks on 2 nodes\n" in text
    assert all(word in text for word in ("epoch", "6-9", "n1", "alive 0-9", "halves"))
    assert "another" not in text


def test_status_keeps_names_as_text(store, worlds):
    (world,) = worlds(1, job=HOSTILE, hosts=[HOSTILE], topology=HOSTILE)
    world.create_group(HOSTILE, [0])
    world.abort(HOSTILE)
    text = store.ctl("status").out
    assert text.count(r"a\nb\x1b[2J") >= 4
    assert all(line.isprintable() and not line.startswith("b") for line in text.splitlines())
    assert store.job(HOSTILE)["nodes"][0]["host"] == HOSTILE


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "give a command"),
        (["stauts"], 'unknown command "stauts"'),
        ([HOSTILE], r'unknown command "a\nb\x1b[2J"'),
        (["status", "a", "b"], "usage: storectl status [JOB]"),
        (["set"], "usage: storectl set"),
        (["set", "key", "two", "words"], "usage: storectl set"),
        (["set", "key", "-x"], "put -- before"),
        (["set", "key", "new", "--job="], "pass --job or set MUSTER_JOB"),
        (["set", "key", "new", "--addr=127.0.0.1:port"], "is not an address"),
        (["get"], "usage: storectl get"),
        (["get", "key", "--timeout"], "--timeout needs a value"),
        (["get", "key", "--timeout=soon"], '"soon" is not a duration'),
        (["add", "key", "1.5"], '"1.5" is not a whole number'),
        (["add", "key", str(2**63)], "out of range"),
        (["del", "key", "--force"], "--force does not go with del; it is for rm"),
        (["del", "key", "--json=no"], "--json takes no value"),
        (["del"], "usage: storectl del"),
        (["del", "key", "other"], "usage: storectl del"),
        (["list", "a", "b"], "usage: storectl list"),
        (["wait"], "usage: storectl wait"),
        (["barrier", "b"], "usage: storectl barrier"),
        (["barrier", "b", "0"], "give a number from 1"),
    ],
)
def test_wrong_usage_is_explained_and_changes_nothing(ctl, words, complaint):
    ctl("set", "key", "7")
    result = ctl(*words, code=USAGE)
    assert complaint in result.err
    assert result.out == ""
    assert ctl("get", "key").out == "7\n"


def test_an_oversized_value_is_refused(start_store):
    store = start_store("--max-value-bytes=4")
    assert "--max-value-bytes" in store.ctl("--job=j", "set", "key", "12345", code=REFUSED).err
    assert store.ctl("--job=j", "list").out == ""


@pytest.mark.parametrize(("listens", "words"), [(False, "refused"), (True, "handshake")])
def test_without_a_store(processes, listens, words):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        addr = f"127.0.0.1:{port.getsockname()[1]}"
        result = processes.run(program("storectl"), "--addr", addr, "status", code=NO_STORE)
    assert addr in result.err
    assert words in result.err


def test_output_that_cannot_be_written_is_a_failure(ctl):
    ctl("set", "key", "value")
    with open(os.devnull, "rb") as read_only:
        assert "cannot write" in ctl("get", "key", stdout=read_only, code=REFUSED).err
