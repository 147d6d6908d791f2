"""The tables, events, watching, colour and JSON."""

import contextlib
import datetime
import json
import os
import pty
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from support import program, stuck, together, wait_until
from support.durable import DurableStore
from support.wire import Caller

USAGE, ABSENT = 2, 3
VIEWS = ["status", "jobs", "members", "groups", "keys", "stragglers", "bringup"]
HOSTILE = "a\nb\x1b[2J"


def start(processes, store, *words, **options):
    return processes.start(program("storectl"), "--addr", store.addr, *words, **options)


def on_a_terminal(store, *words, env):
    reader, terminal = pty.openpty()
    with open(reader, "rb", buffering=0) as screen:
        with open(terminal, "wb") as output:
            store.ctl(*words, stdout=output, env={"TERM": "xterm", "NO_COLOR": None, **env})
        return screen.read(65536)


def test_groups_and_keys(store, worlds, screen):
    ranks = worlds(4)
    together(lambda world: world.mesh((2, 2), names=("dp", "tp")), ranks)
    groups = together(lambda world: world.split(world.rank % 2, name="half"), ranks)
    assert screen("groups") == [
        "GROUP SIZE RANKS",
        "world 4 0-3",
        "mesh dp=2,tp=2 4 0-3",
        f"{groups[0].name} 2 0,2",
        f"{groups[1].name} 2 1,3",
    ]
    ranks[0].job_keys.set("k/lasting", b"12345")
    ranks[0].set("other", b"")
    with ThreadPoolExecutor() as pool:
        pool.submit(ranks[1].get, "k/awaited")
        store.wait_for_job("job", lambda job: job["waits"])
        shown = screen("keys", "--prefix=k/")
        ranks[0].set("k/awaited", b"")
    assert shown[1:] == ["k/lasting job 5 0 0", "k/awaited generation - 0 1"]


def test_the_host_that_is_always_last_and_where_the_start_went(store, worlds, screen):
    ranks = worlds(3, hosts=["a", "slow", "c"])

    def step(world):
        if world.host == "slow":
            store.wait_for_job(
                "job",
                lambda job: job["counts"]["waiting"] == 2 and job["waits"][0]["waited_ms"] > 20,
            )
        world.barrier("step")

    for _ in range(6):
        together(step, ranks)
    assert screen("stragglers")[1:] == ["slow 6 of 6 T T 1"]
    assert "slowest slow was last in 6 of 6 collectives, which cost T" in screen("status")
    phases = [line for line in screen("bringup") if not line.startswith("in the workers")]
    assert phases[1].startswith("joining T T ")
    assert phases[2].startswith('barrier "step" T T slow')


def test_several_jobs_make_a_table_with_the_worst_first(processes, store, worlds, screen):
    worlds(1, job="fine")
    stuck.stopped_rank(processes, store)
    assert screen("status") == [
        "JOB STATE GEN RANKS NODES KEYS BYTES IDLE DIAGNOSIS",
        'stopped running 1 4 2 0 0 - barrier "step" has waited T for rank 3 (node1, stopped)',
        "fine running 1 1 1 0 0 -",
    ]
    assert "one of the store's 2 jobs" in store.ctl("members", code=USAGE).err
    assert screen("members", env={"MUSTER_JOB": "fine"})[1:] == ["node 0 busy"]


def test_a_new_run_is_not_headed_by_the_failure_of_the_last(processes, store, screen):
    steps = [["pause"]] * 4
    job = stuck.start_job(processes, store, "job", steps)
    job.signal_rank(2, signal.SIGKILL)
    store.wait_for_job("job", lambda job: job["state"] == "failed" and job["clients"] == 0)
    assert screen("status")[0].startswith('job "job" (failed): rank 2')
    stuck.start_node(processes, store, "job", steps, 0)
    store.wait_for_job("job", lambda job: job["state"] == "forming")
    headline, *rows = screen("status")
    assert headline.startswith('job "job" is waiting: the join')
    assert any(row.startswith("earlier rank 2") for row in rows)


def test_survivors_are_not_headed_by_the_loss_that_they_survived(processes, store, screen):
    job = stuck.start_job(processes, store, "job", [["pause"]] * 4, "--keep-survivors")
    job.signal_rank(2, signal.SIGKILL)
    store.wait_for_job("job", lambda job: job["cause"])
    assert screen("status")[0].startswith('job "job": running')
    assert "rank 2" not in screen("jobs")[1]


def test_jobs_shows_what_an_old_job_holds(store, screen):
    with muster.connect(store.addr, "old") as keys:
        keys.set("key", "value")
        keys.queue_push("q", "item")
    store.wait_for_job("old", lambda job: job["idle_ms"] > 0)
    assert screen("jobs")[1:] == ["old idle 0 0 0 2 13 T"]


def test_a_store_of_many_jobs_stays_on_one_screen(store, screen):
    for job in range(30):
        store.ctl(f"--job={job}", "set", "key", "")
    assert len(screen("status")) <= 24
    assert len(screen("jobs")) == 31


def test_columns_line_up_under_wide_characters(store, worlds):
    worlds(2, hosts=["計算機", "n1"])
    assert store.ctl("members").out.splitlines() == [
        "HOST    RANKS  STATE",
        "計算機  0      busy",
        "n1      1      busy",
    ]


@pytest.mark.parametrize("command", [*VIEWS, "events"])
def test_each_view_keeps_names_as_text_and_has_json_and_colour(store, worlds, command):
    ranks = worlds(2, job=HOSTILE, hosts=[HOSTILE, HOSTILE + "2"], topology=HOSTILE)
    groups = together(lambda world: world.split(0, name=HOSTILE), ranks)
    groups[0].world.set(HOSTILE, b"")
    store.ctl("abort", HOSTILE, "--reason", HOSTILE)
    text = store.ctl(command).out
    assert r"a\nb\x1b[2J" in text
    assert all(line.isprintable() and line == line.rstrip() for line in text.splitlines())
    assert json.dumps(HOSTILE)[1:-1] in json.dumps(json.loads(store.ctl(command, "--json").out))
    assert b"\x1b[1" in on_a_terminal(store, command, env={})
    assert b"\x1b" not in on_a_terminal(store, command, env={"NO_COLOR": "1"})
    assert b"\x1b" not in on_a_terminal(store, command, env={"TERM": "dumb"})
    if command != "jobs":
        assert 'no job named "typo"' in store.ctl(command, "typo", code=ABSENT).err


@pytest.mark.parametrize("words", [["set", "k", "v"], ["wait", "k"], ["barrier", "b", "1"]])
def test_commands_with_nothing_to_say_print_json_too(store, words):
    store.ctl("--job=job", "set", "k", "")
    assert json.loads(store.ctl("--job=job", "--json", *words).out) == {}


def test_events_tell_of_a_loss_and_the_restart_with_its_cause(processes, store):
    job = stuck.start_job(processes, store, "job", [["pause"]] * 4, "--max-restarts=1")
    follower = start(processes, store, "events", "job", "--follow", "--json")
    follower.wait_for_output("formed")
    job.signal_rank(2, signal.SIGKILL)
    follower.wait_for_output("generation 2: 4 ranks on 2 nodes.*\n")
    events = [json.loads(line) for line in follower.out.splitlines()]
    assert [event["kind"] for event in events[:3]] == ["joined", "joined", "formed"]
    assert len({event["number"] for event in events}) == len(events)
    lost, restart = events[3:5]
    assert (lost["kind"], lost["host"], restart["kind"]) == ("lost", "node1", "restart")
    assert re.fullmatch(r"generation 1 restarts: rank 2 \(node1\) .*SIGKILL.*", restart["message"])
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(lost["time"])
    assert abs(age) < datetime.timedelta(minutes=5)


def test_watching_and_following_outlast_a_restart_of_the_store(processes, tmp_path):
    store = DurableStore(processes, tmp_path / "data")
    store.ctl("--job=job", "set", "one", "")
    store.ctl("hold", "job", "--reason=before")
    watcher = start(processes, store, "keys", "--watch", "--interval=20ms", "--json")
    follower = start(processes, store, "events", "--follow")
    watcher.wait_for_output('"one"')
    follower.wait_for_output("before")
    store.crash_and_restart()
    store.ctl("release", "job", "--reason=after")
    store.ctl("--job=job", "set", "two", "")
    follower.wait_for_output(r"released +job +released by an operator \(after\)")
    watcher.wait_for_output('"two".*\n')
    assert {json.loads(line)["key_count"] for line in watcher.out.splitlines()[:-1]} <= {1, 2}
    store.close()


def test_following_goes_on_with_a_store_that_has_lost_its_state(processes, start_store, tmp_path):
    for reason in "before", "after":
        store = start_store(listen=[f"unix:{tmp_path}/socket"])
        if reason == "before":
            follower = start(processes, store, "events", "--follow")
        store.ctl("--job=job", "set", "key", "")
        store.ctl("hold", "job", "--reason", reason)
        follower.wait_for_output(reason)
        store.kill()


def test_watching_redraws_a_terminal_and_ends_with_the_job(processes, store):
    store.ctl("--job=job", "set", "key", "")
    reader, terminal = pty.openpty()
    words = "status", "job", "--watch", "--interval=10ms"
    watcher = start(processes, store, *words, stdout=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen:
        seen = bytearray()
        wait_until(lambda: seen.extend(screen.read(4096)) or seen.count(b"\x1b[H\x1b[J") > 1)
        store.ctl("rm", "job")
        assert "no job named" in watcher.finish(ABSENT).err


def test_members_marks_warm_nodes_beyond_those_that_status_lists(store):
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(Caller(store.addr, job="job")) for _ in range(70)]
        for number, node in enumerate(nodes):
            node.queue(
                join={"count": 1, "world_size": len(nodes), "host": f"n{number}"}, timeout_ms=60_000
            )
            node.send()
        for number in 3, 68:
            assert "joined" in nodes[number].reply_to(2)
            nodes[number].ask(ping={"warm": 1})
        rows = store.ctl("members", "job").out.splitlines()
    assert [row.split()[0] for row in rows if "warm" in row] == ["n3", "n68"]
