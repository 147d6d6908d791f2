"""Stacks, PIDs and tracebacks in the terminal, from stand-ins for launchers."""

import json

import pytest

from support import program, wait_until
from support.samples import IN_ALL_REDUCE, IN_LOADER, SILENT, TORCH, Launchers

FAILED, USAGE, ABSENT = 1, 2, 3
FINDING = 'job "job" is waiting: all_reduce 41 of group "dp" has waited T for rank 3 (node1)'


@pytest.fixture
def job(store):
    with Launchers(store) as launchers:
        yield launchers


def one_in_the_loader(rank):
    return {"stack": IN_LOADER if rank == 3 else IN_ALL_REDUCE}


def test_each_stack_comes_once_and_the_rarest_first(store, job, screen):
    assert job.answering(lambda: screen("stacks"), one_in_the_loader) == [
        "rank 3 (node1, pid 1003)",
        *IN_LOADER,
        "ranks 0-2 (0-1: all of node0; 2 on node1), 3 in all",
        *IN_ALL_REDUCE,
    ]
    shown = json.loads(job.answering(lambda: store.ctl("stacks", "--json"), one_in_the_loader).out)
    assert shown["stack_count"] == 2
    assert [(stack["ranks"], stack["frames"]) for stack in shown["stacks"]] == [
        ("3", IN_LOADER),
        ("0-2", IN_ALL_REDUCE),
    ]


@pytest.mark.parametrize("typed", ["2-3", "3,2", "2 3", " ranks 2 - 3, ", "[2-3]", "3,2-3,02"])
def test_ranks_are_read_as_people_type_them(store, job, typed):
    done = job.answering(
        lambda: store.ctl("stacks", "job", "--json", "--ranks", typed), one_in_the_loader, [1]
    )
    assert [stack["ranks"] for stack in json.loads(done.out)["stacks"]] == ["2", "3"]


def test_what_cannot_be_inspected_is_explained(store, job):
    for typed in "", "x", "3-2", "1-", "-1", "1.5", "4294967296":
        assert "as in 3,6-9" in store.ctl("stacks", f"--ranks={typed}", code=USAGE).err
    assert "has ranks 0 to 3" in store.ctl("stacks", "--ranks=0-2000000000", code=FAILED).err
    assert 'no job named "typo"' in store.ctl("stacks", "typo", code=ABSENT).err
    store.ctl("--job=idle", "set", "key", "")
    assert "no running workers" in store.ctl("stacks", "idle", code=ABSENT).err


def test_a_launcher_that_does_not_answer_is_named(job, screen):
    shown = job.answering(lambda: screen("stacks"), one_in_the_loader, [0])
    assert shown[-2:] == ["ranks 2-3 (all of node1), 2 in all", "(its launcher did not answer)"]


@pytest.mark.parametrize("distinct", [5, 40])
def test_deep_stacks_of_a_large_job_fit_a_screen_and_show_where_they_differ(
    store, screen, distinct
):
    def worker(rank):
        library = [f"{TORCH}/nn/module.py:{line} in call" for line in range(20)]
        caller = f"/work/train.py:{rank if rank < distinct - 1 else 999} in step"
        own = [f"/work/model.py:{line} in forward" for line in range(10)]
        return {"stack": [*library, *own, caller, "thread loader:", *library]}

    # The stand-ins must encode all their samples within the two seconds that the store waits.
    with Launchers(store, hosts=16, each=128) as job:
        shown = job.answering(lambda: screen("stacks"), worker)
        whole = job.answering(lambda: screen("stacks", "--all"), worker)
    assert len(shown) < 24
    assert shown[1] == "torch/nn/module.py:0 in call (+19)"
    assert shown[2].startswith("/work/model.py:0 in forward")
    assert any(line.endswith(f", {job.size + 1 - distinct} in all") for line in shown)
    if distinct == 5:
        assert shown[3] == "/work/train.py:0 in step (+21)"
    else:
        assert "and 33 more stacks, which --ranks can pick out" in shown
    assert len(whole) == distinct * 53


def test_status_asks_a_culprit_for_its_line(processes, store, job, screen):
    def worker(stack):
        return lambda rank: {"state": SILENT, "stack": stack} if rank == 3 else job.in_collective()

    def waited_ms():
        (status,) = job.hosts[0].ask(status={})["status"]["jobs"]
        return status["diagnosis"]["waited_ms"]

    job.report(worker([]))
    wait_until(lambda: waited_ms() >= 3000)  # No wait is older than the store.
    shown = job.answering(lambda: screen("status"), worker(IN_LOADER), [1])
    assert shown[:5] == [
        f"{FINDING}, which does not answer and is at train.py:88 in load_batch",
        "look at node1 rank 3 busy pid 1003",
        "stack rank 3 (node1, pid 1003)",
        *IN_LOADER,
    ]
    watch = "status", "--watch", "--interval=1ms"
    watcher = processes.start(program("storectl"), "--addr", store.addr, *watch)
    watcher.wait_for_output(r"(?s)(is at train.py:88.*){5}")
    assert screen("members") == [
        "HOST RANKS STATE PIDS",
        "node0 0-1 waiting 1000,1001",
        "node1 3 busy, culprit 1003",
        "node1 2 waiting 1002",
    ]
    assert json.loads(store.ctl("members", "--json").out)["members"][0]["pids"] == [1000, 1001]


def test_a_mismatch_leads_the_status(job, screen):
    def worker(rank):
        return job.in_collective(size="4 Float" if rank == 3 else "8 Float")

    job.report(worker)
    headline, culprit, *_ = screen("status")
    assert headline.startswith('job "job" has mismatched collectives: all_reduce 41 of group "dp"')
    assert "rank 3 (node1) entered all_reduce of 4 Float" in headline
    assert culprit == "look at node1 rank 3 waiting pid 1003"


def test_status_shows_a_tracebacks_end_and_what_is_unavailable(job, screen):
    job.report(lambda rank: {"unavailable": "this PyTorch has no counters"})
    assert "note ranks 0-3: this PyTorch has no counters" in screen("status")
    job.fail(2, "".join(f"line {number}\n" for number in range(20)))
    shown = screen("status")
    start = shown.index("traceback (12 earlier lines; --json has all)") + 1
    assert shown[start : start + 8] == [f"line {number}" for number in range(12, 20)]


def test_names_of_files_and_functions_stay_text(store, job):
    hostile = "\x1b[2J\r\u202e"

    def worker(rank):
        if rank == 3:
            return job.before_collective([f"/work/{hostile}.py:1 in {hostile}"] * 30)
        return job.in_collective(name=hostile, operation=hostile) | {"unavailable": hostile}

    job.report(worker)
    texts = [
        store.ctl("status").out,
        job.answering(lambda: store.ctl("stacks"), worker).out,
        job.answering(lambda: store.ctl("stacks", "--all"), worker).out,
    ]
    job.fail(3, hostile)
    for text in *texts, store.ctl("status").out.partition("traceback")[2]:
        assert r"\x1b[2J\x0d\xe2\x80\xae" in text
        assert all(line.isprintable() for line in text.split("\n"))
