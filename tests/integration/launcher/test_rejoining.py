"""--restart-scope=rank: only what was lost starts again, and the survivors rejoin."""

import json
import os
import re
import signal
import sys

import pytest

from support import wait_until
from support.launchers import lines, raw_worker, said, wait_for_lines
from support.paths import ROOT, SANITIZED

RANK_SCOPE = "--restart-scope=rank", "--max-restarts=3"

# It tells of each world, and runs until the file "go" exists. "slow2" holds rank 2 between worlds.
WORKER = raw_worker("""
    import json, muster
    world = muster.join()
    while True:
        try:
            stale = world.list_keys("from")
            world.barrier()
            world.set(f"from{world.rank}", "")
            row = world.generation, world.rank, os.getpid(), world.replaced, len(stale)
            say("in", json.dumps(row))
            while not any(world.allgather("x" * os.path.exists("go"))):
                time.sleep(0.02)
            break
        except muster.PeerLost:
            say("lost", world.rank)
            while os.path.exists(f"slow{world.rank}"):
                time.sleep(0.02)
            world = world.rejoin()
""")


class Generation:
    """Waits until all its ranks have told of it."""

    def __init__(self, number, size, *launchers):
        def told():
            words = (line.partition(" ") for line in lines(*launchers))
            rows = [json.loads(rest) for word, _, rest in words if word == "in"]
            rows = sorted(row for row in rows if row[0] == number)
            return len(rows) == size and rows

        rows = wait_until(told, f"generation {number}")
        self.pids = [row[2] for row in rows]
        self.replaced = rows[0][3]
        assert [row[1:2] + row[3:] for row in rows] == [[r, self.replaced, 0] for r in range(size)]

    def new_since(self, other):
        return [rank for rank, pid in enumerate(self.pids) if pid not in other.pids]


@pytest.fixture
def pair(node):
    """Starts one of two nodes, each of two workers."""

    def start(host, *flags, **options):
        return node(
            host, "--nnodes=2", "--nproc-per-node=2", *RANK_SCOPE, *flags, *WORKER, **options
        )

    return start


def finish(launchers, *nodes):
    launchers.release("go")
    for each in nodes:
        each.finish()


def test_only_the_failed_worker_starts_again_and_each_round_spends_a_restart(launchers, pair):
    nodes = pair("a"), pair("b")
    last = Generation(1, 4, *nodes)
    assert last.replaced == []
    for number, victim in enumerate((3, 0, 3), start=2):
        os.kill(last.pids[victim], signal.SIGKILL)
        current = Generation(number, 4, *nodes)
        assert current.replaced == current.new_since(last) == [victim]
        last = current
    os.kill(last.pids[1], signal.SIGKILL)
    for each in nodes:
        told = [line for line in said(each.finish(137)) if "SIGKILL" in line]
        assert re.findall(r"(\d) of 3 restarts spent", str(told)) == ["1", "2", "3"]
        assert told[-1] == "the job failed: rank 1 (a) was killed by SIGKILL"
        assert "[warn]" not in each.err


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_a_spare_takes_the_ranks_of_the_first_node(launchers, pair, end):
    lease = {"MUSTER_LEASE": 1.5}
    a, b = pair("a", env=lease), pair("b", env=lease)
    first = Generation(1, 4, a, b)
    spare = pair("z", env=lease)
    spare.wait_for_output("standing by as a spare")
    a.send_signal(end)
    second = Generation(2, 4, b, spare)
    assert second.replaced == second.new_since(first) == [0, 1]
    finish(launchers, b, spare)


def test_a_second_failure_before_the_world_has_formed_is_among_the_replaced(launchers, pair):
    nodes = pair("a"), pair("b")
    first = Generation(1, 4, *nodes)
    launchers.release("slow2")
    os.kill(first.pids[0], signal.SIGKILL)
    wait_for_lines(nodes[1], "lost", 2)
    os.kill(first.pids[2], signal.SIGKILL)
    second = Generation(2, 4, *nodes)
    assert second.replaced == second.new_since(first) == [0, 2]
    finish(launchers, *nodes)


def test_a_survivor_that_dies_after_rejoining_costs_one_more_round(launchers, pair, store):
    nodes = pair("a"), pair("b")
    first = Generation(1, 4, *nodes)
    launchers.release("slow1")
    os.kill(first.pids[0], signal.SIGKILL)
    store.wait_for_job("job", lambda job: len(job["waiting"]) == 1)
    os.kill(first.pids[3], signal.SIGKILL)
    nodes[1].wait_for_output("rank 3 has ended")
    (launchers.folder / "slow1").unlink()
    third = Generation(3, 4, *nodes)
    assert third.new_since(first) == [0, 3]
    assert 3 in third.replaced
    assert not {1, 2} & set(third.replaced)
    finish(launchers, *nodes)


def test_a_survivor_that_does_not_rejoin_in_time_restarts_the_whole_job(launchers, pair):
    nodes = [pair(host, "--shutdown-timeout=1") for host in "ab"]
    first = Generation(1, 4, *nodes)
    launchers.release("slow3")
    os.kill(first.pids[0], signal.SIGKILL)
    second = Generation(2, 4, *nodes)
    assert (second.new_since(first), second.replaced) == ([0, 1, 2, 3], [])
    finish(launchers, *nodes)
    why = "as rank 3 (b) did not rejoin within 1 s"
    assert f"restarting this node's survivors too, {why}" in said(nodes[0])
    assert f"restarting the whole job, {why}" in said(nodes[1])


def test_a_script_that_knows_nothing_of_rejoining_restarts_whole(node):
    script = "echo $RANK $TORCHELASTIC_RESTART_COUNT; case $RANK$TORCHELASTIC_RESTART_COUNT in "
    script += "00) touch up; await never;; 10) await up; exit 3;; esac"
    run = node("a", "--nproc-per-node=2", *RANK_SCOPE, "--shutdown-timeout=1", script=script)
    assert lines(run.finish()) == ["0 0", "0 1", "1 0", "1 1"]
    assert "restarting the whole job, as rank 0 (a) did not rejoin within 1 s" in said(run)


def test_a_world_that_shrinks_keeps_no_survivor(launchers, node):
    flags = "--nnodes=1:2", "--rdzv-conf=last_call_timeout=0.5", *RANK_SCOPE
    a, b = (node(host, *flags, *WORKER) for host in "ab")
    first = Generation(1, 2, a, b)
    b.terminate()
    second = Generation(2, 1, a)
    assert (second.new_since(first), second.replaced) == ([0], [])
    finish(launchers, a)
    assert "as the world has gone from 2 ranks to 1" in a.err


def test_what_a_dead_worker_left_behind_is_gone_before_its_successor_starts(launchers, node):
    wrapper = launchers.write("wrapper", '#!/bin/sh\nsleep 600 &\nexec "$@"\n', 0o755)
    run = node("a", "--nproc-per-node=2", *RANK_SCOPE, "--no-python", wrapper, *WORKER)
    first = Generation(1, 2, run)
    sleepers = {pid: os.getsid(pid) for pid, name in launchers.alive().items() if name == "sleep"}
    os.kill(first.pids[1], signal.SIGKILL)
    Generation(2, 2, run)
    assert [sleepers[pid] for pid in launchers.alive() if pid in sleepers] == [first.pids[0]]
    finish(launchers, run)


def test_a_rejoin_times_out_while_no_spare_comes_and_can_be_asked_again(launchers, node):
    worker = raw_worker("""
        import muster
        world = muster.join()
        world.barrier()
        say("in", world.generation)
        try:
            world.generation == 1 and world.get("never")
        except muster.Error:
            try:
                world.rejoin(timeout=0.1)
            except muster.Timeout as error:
                say(error)
            world = world.rejoin()
            world.barrier()
            say("replaced", world.replaced)
    """)
    a, b = (node(host, "--nnodes=2", *RANK_SCOPE, *worker) for host in "ab")
    for each in a, b:
        each.wait_for_output("in 1")
    b.terminate()
    a.wait_for_output("timed out waiting for the job's next generation")
    node("c", "--nnodes=2", *RANK_SCOPE, *worker).finish()
    assert a.finish().out.endswith("replaced [1]\n")


def test_a_replacement_that_is_slow_to_start_does_not_cost_the_survivors(launchers, node):
    slow = "[ $TORCHELASTIC_RESTART_COUNT != 1 ] || { echo slow; exec sleep 600; }"
    wrapper = launchers.write("wrapper", f'#!/bin/sh\n{slow}\nexec "$@"\n', 0o755)
    run = node("a", "--nproc-per-node=3", *RANK_SCOPE, "--no-python", wrapper, *WORKER)
    first = Generation(1, 3, run)
    os.kill(first.pids[0], signal.SIGKILL)
    run.wait_for_output("^slow")
    os.kill(first.pids[1], signal.SIGKILL)
    third = Generation(3, 3, run)
    assert third.replaced == third.new_since(first) == [0, 1]
    finish(launchers, run)


def test_a_survivor_keeps_the_jobs_keys_open_and_can_save_when_no_world_comes(node):
    worker = raw_worker("""
        import muster
        signal.signal(signal.SIGTERM, lambda *_: None)
        keys, world = muster.connect(), muster.join()
        try:
            while True:
                try:
                    world.barrier()
                    if world.rank == 1:
                        os._exit(3)
                    world.barrier()
                except muster.PeerLost:
                    say("round", keys.add("rounds", 1))
                    world = world.rejoin()
        except muster.Error as error:
            say("saving after", error.status)
    """)
    run = node("a", "--nproc-per-node=2", *RANK_SCOPE, *worker).finish(3)
    assert run.out.splitlines() == [*(f"round {n}" for n in range(1, 5)), "saving after ABORTED"]


def test_a_rejoin_without_a_loss_ends_the_generation(node):
    worker = raw_worker("""
        import muster
        world = muster.join().rejoin()
        say(world.generation, world.replaced)
    """)
    run = node("a", *RANK_SCOPE, *worker).finish()
    assert run.out == "2 []\n"
    assert "rank 0 (a) asked to rejoin, though no rank was lost" in run.err


def test_a_survivor_of_a_failed_init_process_group_uses_the_keys_of_a_new_process(node):
    worker = raw_worker("""
        import datetime, muster, muster.torch, torch.distributed as dist
        short = datetime.timedelta(milliseconds=20)
        def fail_to_start(world):
            try:
                store = muster.torch.Store(world, short)
                dist.init_process_group("gloo", store=store, rank=0, world_size=2, timeout=short)
            except RuntimeError:
                say(world.list_keys())
            return world
        fail_to_start(fail_to_start(muster.join()).rejoin())
    """)
    first, second = node("a", *RANK_SCOPE, *worker).finish().out.splitlines()
    assert first == second != "[]"


def test_a_job_that_replaces_no_ranks_refuses_a_rejoin_and_goes_on(node):
    worker = raw_worker("""
        import muster
        world = muster.join()
        try:
            world.rejoin()
        except muster.Error as error:
            say(error.status, error)
        world.barrier()
    """)
    assert re.match("UNSUPPORTED .*--restart-scope=rank", node("a", *worker).finish().out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--restart-scope=node"], "job, rank"),
        ([*RANK_SCOPE, "--keep-survivors"], "--keep-survivors"),
    ],
)
def test_bad_lines_are_refused(launchers, flags, message):
    assert message in launchers.run(*flags, "true", code=2).err


def test_the_c_example_gets_the_sum_of_an_undisturbed_run(node):
    flags = "--nnodes=2", "--nproc-per-node=2", *RANK_SCOPE, "--no-python"
    env = {"MUSTER_BACKEND": "store"}  # LeakSanitizer may crash on UCC's thread-local storage.
    nodes = [node(host, *flags, SANITIZED / "examples/rejoin", env=env) for host in "ab"]
    assert lines(*(each.finish() for each in nodes)) == [
        "rank 0 is new, and goes on from step 10",
        f"the sum is {sum(step * rank for step in range(31) for rank in range(5))}",
    ]


def test_the_ddp_example_gets_the_weights_of_an_undisturbed_run(launchers, node):
    example = ROOT / "examples/rejoin_ddp.py"
    calm = launchers.write("calm.py", example.read_text().replace("= 30, 10", "= 30, -1"))
    expected = launchers.start("--standalone", "--nproc-per-node=2", sys.executable, calm)
    nodes = [node(host, "--nnodes=2", *RANK_SCOPE, sys.executable, example) for host in "ab"]
    assert lines(nodes[0].finish()) == [
        "rank 0 is new, and goes on from step 10",
        *lines(expected.finish()),
    ]
    assert nodes[1].finish().out.count("was interrupted") == 1
