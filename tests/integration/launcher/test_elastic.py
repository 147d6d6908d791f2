"""Restarts, nodes that come and go, spares and attempts."""

import signal
import sys

import pytest

from support import program, wait_until
from support.launchers import lines, members, said
from support.standins import WallClock

STORECTL = program("storectl")
REPORT = "echo rank $RANK of $WORLD_SIZE restart $TORCHELASTIC_RESTART_COUNT; "
SHORT_LEASE = {"MUSTER_LEASE": 1.5}


def waiting(count):
    return lambda job: len(job["waiting"]) == count


def test_restarts_are_counted_for_the_whole_job(node):
    script = REPORT + "[ $RANK = $((TORCHELASTIC_RESTART_COUNT % 2)) ] && exit 7; await never"
    nodes = [node(host, "--nnodes=2", "--max-restarts=2", script=script) for host in "ab"]
    for each in nodes:
        assert [line for line in said(each.finish(7)) if "exited" in line] == [
            "restarting (1 of 2 restarts spent): rank 0 (a) exited with code 7",
            "restarting (2 of 2 restarts spent): rank 1 (b) exited with code 7",
            "the job failed: rank 0 (a) exited with code 7",
        ]


def test_a_node_that_had_finished_takes_part_in_a_restart(launchers, node, store):
    script = REPORT + "[ $RANK$TORCHELASTIC_RESTART_COUNT != 10 ] || { await go; exit 1; }"
    nodes = [node(host, "--nnodes=2", "--max-restarts=1", script=script) for host in "ab"]
    store.wait_for_job("job", members("left", "0"))
    launchers.release("go")
    assert lines(*(each.finish() for each in nodes)) == [
        f"rank {rank} of 2 restart {restart}" for rank in range(2) for restart in range(2)
    ]


def test_a_forming_job_shows_who_it_waits_for_and_pins_hold(node):
    early = [node(f"n{i}", "--nnodes=3", f"--node-rank={i}", script=REPORT) for i in (1, 2)]
    early[0].wait_for_output("node rank 0; 2 of 3 nodes joined")
    last = node("n9", "--nnodes=3", "--node-rank=0", script=REPORT)
    assert [each.finish().out.split()[1] for each in (last, *early)] == ["0", "1", "2"]


def test_a_job_that_never_forms_times_out(node):
    run = node("a", "--nnodes=2", "--node-rank=1", "--rdzv-conf=join_timeout=0.5", "true")
    assert "timed out" in said(run.finish(1))[-1]
    assert "node rank 0" in said(run)[-1]


def test_a_launcher_can_be_stopped_while_it_waits(launchers, node, store):
    run = node("a", "--nnodes=2", "true")
    store.wait_for_job("job", waiting(1))
    run.send_signal(signal.SIGUSR1)
    run.terminate()
    run.finish(143)
    assert launchers.alive() == {}


def test_a_node_rank_given_twice(node, store):
    static = node("a", "--nnodes=2", "--node-rank=0", script=REPORT)
    store.wait_for_job("job", waiting(1))
    assert "claimed twice" in node("b", "--nnodes=2", "--node-rank=0", "true").finish(1).err
    # With c10d torchrun ignores the flag, so lines like this one are in use.
    c10d = node("b", "--nnodes=2", "--node-rank=0", "--rdzv-backend=c10d", script=REPORT)
    assert [each.finish().out.split()[1] for each in (static, c10d)] == ["0", "1"]


def test_nodes_join_and_leave_without_spending_restarts(launchers, node):
    def start(host):
        flags = ("--nnodes=2:4", "--rdzv-conf=last_call_timeout=0.2")
        return node(host, *flags, script=REPORT + "await go")

    m, n = start("m"), start("n")
    m.wait_for_output("rank 0 of 2")
    a, b = start("a"), start("b")
    m.wait_for_output("rank 0 of 4 restart 0")
    n.wait_for_output("rank 1 of 4 restart 0")
    assert "joined the job" in m.err
    for each in (a, b):  # The restart could otherwise end a worker before it has printed.
        each.wait_for_output("of 4")
    b.terminate()
    b.finish(143)
    a.wait_for_output(r"(?s)of 4.*rank 2 of 3 restart 0")
    assert "(b) stopped because the launcher got SIGTERM" in a.err
    launchers.release("go")
    for each in (m, n, a):
        each.finish()


def test_a_failure_that_comes_of_a_preemption_spends_no_restart(launchers, node, store):
    flags = ("--nnodes=1:2", "--max-restarts=1")
    fails = "[ $WORLD_SIZE = 1 ] || { await go; exit 1; }"
    other = node("a", *flags, script=REPORT + fails)
    preempted = node("b", *flags, script="trap 'await saved; exit' TERM; echo ready; await never")
    preempted.wait_for_output("ready")
    preempted.terminate()
    store.wait_for_job("job", lambda job: job["cause"])
    launchers.release("go")
    other.wait_for_output(r"0 of 1 restarts spent\): rank 1 \(b\) stopped because the launcher got")
    launchers.release("saved")
    assert other.finish().out.endswith("rank 0 of 1 restart 0\n")


def test_a_spare_replaces_a_dead_node_and_the_others_keep_their_ranks(launchers, node, store):
    def start(host):
        flags = ("--nnodes=3", "--max-restarts=1")
        return node(host, *flags, script=REPORT + "await go", env=SHORT_LEASE)

    a, b, c = map(start, "abc")
    b.wait_for_output("rank 1 of 3")
    spare = start("z")
    spare.wait_for_output("standing by as a spare")
    b.kill()
    for each, rank in ((a, 0), (spare, 1), (c, 2)):
        each.wait_for_output(f"rank {rank} of 3 restart 1")
    assert "rank 1 (b)" in a.err
    launchers.release("go")
    for each in (a, spare, c):
        each.finish()


def test_a_spare_outwaits_the_join_timeout_and_ends_with_the_job(launchers, node, store):
    working = node("a", "--max-restarts=1", script="echo ready; await go")
    working.wait_for_output("ready")
    spare = node(
        "z", "--max-restarts=1", "--rdzv-conf=join_timeout=2", script="echo ready; await go"
    )
    spare.wait_for_output("standing by as a spare")
    since = store.status()["uptime_ms"]
    wait_until(lambda: store.status()["uptime_ms"] > since + 1500)
    launchers.release("go")
    assert "without needing this spare" in spare.finish(0).err
    assert spare.out == ""


def test_a_replaced_launcher_s_worker_cannot_write_late(launchers, node):
    source = """
import os, sys, time, muster
def wait(name):
    while not os.path.exists(name):
        time.sleep(0.02)
world = muster.join()
restart = os.environ["TORCHELASTIC_RESTART_COUNT"]
print("count", restart, world.add("count", 1), flush=True)
wait("late" if restart == "0" else "go")
try:
    print("count", restart, world.add("count", 0 if restart == "1" else 100), flush=True)
except muster.Error as error:
    print("refused:", error, flush=True)
"""
    words = ("--nnodes=2", "--max-restarts=1", sys.executable, "-c", source)
    a, b = (node(host, *words, env=SHORT_LEASE) for host in "ab")
    for each in (a, b):
        each.wait_for_output("count 0")
    b.send_signal(signal.SIGSTOP)
    c = node("c", *words, env=SHORT_LEASE)
    assert {each.wait_for_output(r"count 1 (\d+)")[1] for each in (a, c)} == {"1", "2"}
    launchers.release("late")
    b.send_signal(signal.SIGCONT)
    b.wait_for_output("standing by as a spare")
    launchers.release("go")
    assert b.finish().out.count("count") == 1
    assert all(each.finish().out.endswith("count 1 2\n") for each in (a, c))


def test_clocks_that_differ_or_step_evict_nobody(launchers, node, store):
    clocks = [WallClock(launchers.folder / f"clock{offset}", offset) for offset in (900, -900)]
    nodes = [
        node(host, "--nnodes=2", script="echo ready; await go", env=SHORT_LEASE | clock.env)
        for host, clock in zip("ab", clocks, strict=True)
    ]
    for each, clock, offset in zip(nodes, clocks, (-3600, 3600), strict=True):
        each.wait_for_output("ready")
        clock.set(offset)
    since = store.status()["uptime_ms"]
    wait_until(lambda: store.status()["uptime_ms"] > since + 1600)
    launchers.release("go")
    assert [each.finish().out for each in nodes] == ["ready\n"] * 2


@pytest.mark.parametrize("hosts", ["a", "ab"])
def test_a_requeued_job_forms_at_once_and_finds_its_keys(launchers, store, hosts):
    def start(restart_count, script):
        env = {
            "MUSTER_ADDR": store.addr,
            "MUSTER_LEASE": "1h",
            "SLURM_JOB_ID": launchers.slurm_job_id,
            "SLURM_RESTART_COUNT": restart_count,
        }
        return [
            launchers.start(f"--nnodes={len(hosts)}", script=script, env=env, host=host)
            for host in hosts
        ]

    straggler, *dead = start(
        0, f'{STORECTL} set --job "$MUSTER_JOB" step 500; echo ready; await no'
    )
    for each in (straggler, *dead):
        each.wait_for_output("ready")
    for each in dead:
        each.kill()
    requeued = start(1, f'{STORECTL} get --job "$MUSTER_JOB" step')
    assert lines(*(each.finish() for each in requeued)) == ["500"] * len(hosts)
    assert "has taken over" in straggler.finish(1).err


def test_nodes_with_an_srun_each_do_not_fence_one_another(node):
    steps = [{"SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": 1} for step in range(2)]
    nodes = [node("n", "--nnodes=2", script="echo $RANK", env=step) for step in steps]
    assert lines(*(each.finish() for each in nodes)) == ["0", "1"]


def test_a_job_can_be_run_again_while_its_killed_run_has_a_lease(node):
    killed = node("a", script="echo ready; await never", env=SHORT_LEASE)
    killed.wait_for_output("ready")
    killed.kill()
    assert node("a", script="echo again").finish().out == "again\n"


def test_a_spare_shares_the_failure_of_a_job_that_may_not_restart(node):
    killed = node("a", script="echo ready; await never", env=SHORT_LEASE)
    killed.wait_for_output("ready")
    spare = node("z", script="echo ready; await never")
    spare.wait_for_output("standing by as a spare")
    killed.kill()
    assert "the job failed: rank 0 (a)" in spare.finish(1).err


def test_survivors_run_on_and_shrink(node):
    source = """
import os, muster
world = muster.join()
world.barrier("start")
if world.rank == 1:
    os._exit(9)
print(f"{list(world.shrink().ranks)}\\n", end="")
"""
    words = ("--nnodes=2", "--nproc-per-node=2", "--keep-survivors", sys.executable, "-c", source)
    nodes = [node(host, *words) for host in "ab"]
    assert lines(*(each.finish() for each in nodes)) == ["[0, 2, 3]"] * 3
    assert all("the survivors run on: rank 1 (a) exited with code 9" in n.err for n in nodes)


def test_a_job_without_survivors_fails(launchers):
    launchers.run("--nproc-per-node=2", "--keep-survivors", script="exit 9", code=9)
