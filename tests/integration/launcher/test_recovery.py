"""Setting faulty nodes aside, and where a restart's time goes."""

import json
import re
import sys

from support.launchers import said

REPORT = "echo rank $RANK restart $TORCHELASTIC_RESTART_COUNT; "
PHASES = ["detecting", "stopping", "forming", "importing", "connecting"]
SWAP = "{} is set aside, as it caused two failures in a row; z takes its place"


def recoveries(launcher):
    """The phases that each line names."""
    found = (line for line in said(launcher) if re.match("re(covered|started) in ", line))
    return [re.findall(r"[:,] ([a-z ]+) \d", line) for line in found]


def test_a_pinned_node_is_set_aside_and_cleared_when_the_failure_follows(launchers, node, store):
    script = (
        REPORT + "n=$TORCHELASTIC_RESTART_COUNT; "
        "[ $RANK = 1 -a $n -lt 3 ] && { await fail$n; exit 7; }; await go"
    )
    flags = "--nnodes=2", "--max-restarts=3"
    a, b = (node(host, *flags, f"--node-rank={i}", script=script) for i, host in enumerate("ab"))
    b.wait_for_output("rank 1 restart 0")
    spare = node("z", *flags, script=script)
    store.wait_for_job("job", lambda job: job["waiting"])
    launchers.release("fail0")
    launchers.release("fail1")
    spare.wait_for_output("rank 1 restart 2")
    why = "b: it caused two failures in a row, the last when rank 1 (b) exited with code 7"
    assert f"  set aside {why}\n" in store.ctl("status", "job").out

    launchers.release("fail2")
    spare.wait_for_output("rank 1 restart 3")
    assert [(each["host"], each["state"]) for each in store.job("job")["waiting"]] == [
        ("b", "spare")
    ]
    launchers.release("go")
    cleared = "b is a spare again, as the same failure has followed rank 1 to another node"
    for each in (a, b, spare):
        lines = said(each.finish())
        assert (lines.count(SWAP.format("b")), lines.count(cleared)) == (1, 1)
    assert recoveries(a) == [PHASES[:3]] * 3


def test_the_host_of_a_private_store_is_set_aside_and_ends_with_the_job(launchers):
    line = f"--nnodes=2 --max-restarts=2 --rdzv-endpoint=127.0.0.1:{launchers.reserve_port()}"
    script = REPORT + "[ $MUSTER_HOST = a ] && { await fail; exit 7; }; await go; exit 9"

    def start(host):
        return launchers.start(*line.split(), "--rdzv-backend=c10d", script=script, host=host)

    a = start("a")
    a.wait_for_output("1 of 2 nodes joined")
    b = start("b")
    a.wait_for_output("rank 0 restart 0")
    spare = start("z")
    spare.wait_for_output("standing by as a spare")
    launchers.release("fail")
    spare.wait_for_output("rank 0 restart 2")
    b.wait_for_output("rank 1 restart 2")
    launchers.release("go")
    for each in (a, b, spare):
        assert SWAP.format("a") in said(each.finish(9))


def test_survivors_elsewhere_outlive_a_swap(launchers, node, store):
    source = """
import os, time, muster
world = muster.join()
while True:
    try:
        world.barrier("start")
        while not os.path.exists("fail"):
            time.sleep(0.02)
        if os.environ["MUSTER_HOST"] == "a" and world.rank == 0:
            os._exit(7)
        world.barrier("end")
        break
    except muster.PeerLost:
        world = world.rejoin()
print(f"{world.rank} {list(world.replaced)}\\n", end="")
"""
    flags = "--nnodes=2", "--nproc-per-node=2", "--max-restarts=2", "--restart-scope=rank"
    a, b = (node(host, *flags, sys.executable, "-c", source) for host in "ab")
    store.wait_for_job("job", lambda job: job["generation"])
    spare = node("z", *flags, sys.executable, "-c", source)
    store.wait_for_job("job", lambda job: job["waiting"])
    launchers.release("fail")
    assert sorted(spare.finish().out.splitlines()) == ["0 [0, 1]", "1 [0, 1]"]
    assert sorted(b.finish().out.splitlines()) == ["2 [0, 1]", "3 [0, 1]"]
    assert a.finish().out == ""
    assert recoveries(b) == [PHASES] * 2


def test_the_phases_of_plain_pytorch_hold_the_time_that_it_spends_in_them(launchers, node, store):
    source = """
import os, time, torch, torch.distributed as dist
is_first = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
time.sleep(0 if is_first else 0.3)
dist.init_process_group("gloo")
time.sleep(0 if is_first else 0.2)
dist.all_reduce(torch.ones(1))
class SlowToExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
if is_first:
    slow = SlowToExit()
    raise SystemExit(3)
while not os.path.exists("go"):
    time.sleep(0.02)
"""
    launcher = node("a", "--max-restarts=1", sys.executable, "-c", source)
    launcher.wait_for_output("recovered in", 120)
    phases = json.loads(store.ctl("bringup", "job", "--json").out)["recovery"]
    took = {phase["name"]: phase["took_ms"] for phase in phases}
    assert list(took) == PHASES
    assert took["detecting"] >= 100
    assert took["importing"] >= 300
    assert took["connecting"] >= 200
    table = store.ctl("bringup", "job").out.partition("SINCE THE FAILURE")[2]
    assert [row.split()[0] for row in table.splitlines()[1:]] == PHASES
    launchers.release("go")
    assert recoveries(launcher.finish()) == [PHASES]
