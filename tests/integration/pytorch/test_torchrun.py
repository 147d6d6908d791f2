"""Stock torchrun with --rdzv-backend=muster."""

import contextlib
import os
import re
import signal
import sys
import textwrap
import zlib
from pathlib import Path

import pytest

from support import BUILD, ROOT, wait_until

# Counts the workers of its generation in the store, which shows any key from another one.
COUNT = f"""
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG, for when torchrun is killed.
sys.path.insert(0, {str(ROOT / "tests")!r})
from support.tcpstore import *
size, attempt = int(os.environ["WORLD_SIZE"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
host = os.environ["MUSTER_HOST"]
client = RawClient(int(os.environ["MASTER_PORT"]))
client.ask(Op.BARRIER, b"count", size).take()
os.write(1, b"counted %d of %d\\n" % (client.ask(Op.ADD, b"count", 0).number(), size))
client.ask(Op.BARRIER, b"printed", size).take()
"""


def counts(node):
    return re.findall(r"counted (\d+ of \d+)", node.out)


@pytest.fixture
def torchrun(dist, processes, store, tmp_path):
    def start(
        host, source, *flags, endpoint=store.addr, run=("-m", "torch.distributed.run"), **env
    ):
        script = tmp_path / f"{zlib.crc32(source.encode())}.py"
        if not script.exists():
            script.write_text(source)
        flags = "--rdzv-backend=muster", f"--rdzv-endpoint={endpoint}", "--rdzv-id=train", *flags
        env |= {"MUSTER_HOST": host, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
        env["LOGLEVEL"] = "INFO"
        return processes.start(sys.executable, *run, *flags, script, env=env)

    return start


def test_gloo_runs_on_two_nodes_and_the_id_can_be_used_again(store, torchrun):
    source = textwrap.dedent("""
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.tensor(dist.get_rank() + 1)
        dist.all_reduce(total)
        print("rank", dist.get_rank(), "has", total.item())
        dist.destroy_process_group()
    """)
    for rank, node in enumerate([torchrun(host, source, "--nnodes=2") for host in "ab"]):
        assert f"rank {rank} has 3" in node.finish().out
    assert store.job("train")["state"] == "succeeded"
    assert counts(torchrun("a", COUNT, "--nproc-per-node=2").finish()) == ["2 of 2"] * 2


def test_a_failure_restarts_every_node_and_the_last_one_ends_them(store, torchrun):
    source = COUNT + 'sys.exit(3) if host == "b" else signal.pause()'
    a, b = (torchrun(host, source, "--nnodes=2", "--max-restarts=1") for host in "ab")
    assert counts(a.finish(1)) == counts(b.finish(1)) == ["2 of 2"] * 2
    assert "torchrun's rank 1 exited with code 3" in a.err
    assert store.job("train")["state"] == "aborted"


def test_an_agent_that_shuts_down_early_as_in_pytorch_2_6_still_reports_failure(store, torchrun):
    standin = textwrap.dedent("""
        from torch.distributed import run
        from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent

        def _shutdown(agent, *args, stop_workers=LocalElasticAgent._shutdown, **options):
            stop_workers(agent, *args, **options)
            agent._rdzv_handler.shutdown()

        LocalElasticAgent._shutdown = _shutdown
        run.main()
    """)
    torchrun("a", "raise SystemExit(3)", run=("-c", standin)).finish(1)
    job = store.job("train")
    assert job["state"] == "aborted"
    assert "torchrun's rank 0 exited with code 3" in job["cause"]


def test_a_job_grows_and_shrinks(store, torchrun):
    source, flags = COUNT + "signal.pause()", ("--nnodes=1:2", "--rdzv-conf=last_call_timeout=0")
    a = torchrun("a", source, *flags)
    a.wait_for_output("counted")
    b = torchrun("b", source, *flags)
    wait_until(lambda: len(counts(a)) == 2 and counts(b), "the job to grow")
    b.terminate()
    b.finish(1)
    wait_until(lambda: len(counts(a)) == 3, "the job to shrink")
    assert counts(a) == ["1 of 1", "2 of 2", "1 of 1"]
    a.kill()
    store.wait_for_job("train", lambda job: job["clients"] == 0)


def test_an_agent_in_its_exit_barrier_does_not_wait_for_a_dead_peer(torchrun):
    source = COUNT + 'host == "a" or signal.pause()'
    a, b = (torchrun(host, source, "--nnodes=2") for host in "ab")
    a.wait_for_output("Waiting .* for other agents")
    b.terminate()
    assert "the other agents will not come" in a.finish(1).err


def test_a_node_that_has_finished_shares_a_later_failure(torchrun, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    source = COUNT + f'host == "a" or open({str(gate)!r}).close() or sys.exit(3)'
    a, b = (torchrun(host, source, "--nnodes=2") for host in "ab")
    a.wait_for_output("Waiting .* for other agents")
    gate.open("w").close()
    b.finish(1)
    assert "torchrun's rank 1 exited with code 3" in a.finish(1).err


def test_a_spare_that_is_never_needed_succeeds(store, torchrun, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    source = COUNT + f"open({str(gate)!r}).close()"
    worker = torchrun("a", source)
    worker.wait_for_output("counted")
    spare = torchrun("b", source)
    store.wait_for_job("train", lambda job: job["waiting"])
    assert "is not of the same job" in torchrun("c", "print('another job')").finish(1).err
    gate.open("w").close()
    worker.finish()
    assert counts(spare.finish()) == []


def test_one_node_needs_no_standing_store(torchrun):
    assert counts(torchrun("a", COUNT, endpoint="127.0.0.1:0").finish()) == ["1 of 1"]


def test_the_workers_of_a_node_that_is_given_up_are_paused_and_then_killed(store, torchrun):
    source = """
import os, signal
signal.signal(signal.SIGTERM, lambda *_: print("saving", flush=True))
print("worker", os.getpid(), flush=True)
while True:
    signal.pause()
"""
    node = torchrun("a", source, MUSTER_LEASE=3)
    worker = int(node.wait_for_output(r"worker (\d+)")[1])
    spare = torchrun("b", source, MUSTER_LEASE=3)
    spare.wait_for_output("standing by as a spare")
    children = Path(f"/proc/{node.pid}/task/{node.pid}/children").read_text().split()
    (launcher,) = (int(pid) for pid in children if int(pid) != worker)
    os.kill(launcher, signal.SIGSTOP)
    try:
        wait_until(lambda: ") T " in Path(f"/proc/{worker}/stat").read_text(), "a pause")
        os.kill(int(spare.wait_for_output(r"worker (\d+)")[1]), signal.SIGKILL)
    finally:
        os.kill(launcher, signal.SIGCONT)
    wait_until(lambda: not Path(f"/proc/{worker}").exists(), "the worker's end")
    assert "saving" not in node.out


def test_workers_keep_their_grace_period_when_a_scheduler_signals_every_process(torchrun):
    source = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("worker", os.getpid(), flush=True)
signal.sigwait([signal.SIGTERM])
print("saved", flush=True)
"""

    def children(pid):
        return set(Path(f"/proc/{pid}/task/{pid}/children").read_text().split())

    node = torchrun("a", source, TORCH_ELASTIC_SHUTDOWN_TIMEOUT=600)
    worker = node.wait_for_output(r"worker (\d+)")[1]
    (launcher,) = children(node.pid) - {worker}
    assert "--shutdown-timeout=690" in Path(f"/proc/{launcher}/cmdline").read_text()
    (keeper,) = children(launcher)
    (placeholder,) = children(keeper)
    for name in "USR1", "USR2", "HUP", "INT", "QUIT":
        with contextlib.suppress(ProcessLookupError):  # It ends once the worker has.
            os.kill(int(placeholder), signal.Signals[f"SIG{name}"])
    node.wait_for_output("saved")


def test_workers_do_not_inherit_the_token(torchrun):
    source = "import os; print('has', os.environ.get('MUSTER_TOKEN'))"
    node = torchrun("a", source, endpoint="", MUSTER_TOKEN="0123456789abcdef" * 2)
    assert "has None" in node.finish().out


def test_a_bad_setting_is_explained(torchrun):
    node = torchrun("a", COUNT, "--rdzv-conf=join_timeout=soon").finish(1)
    assert re.search(r"muster-run: .*join_timeout", node.err)


def test_nodes_with_different_programs_are_one_job_only_under_different_roles(store, torchrun):
    first, other = torchrun("a", COUNT, "--nnodes=2"), COUNT + "# Another program."
    store.wait_for_job("train", lambda job: job["waiting"])
    assert "their programs differ" in torchrun("b", other, "--nnodes=2").finish(1).err
    assert counts(torchrun("b", other, "--nnodes=2", "--role=reader").finish()) == ["2 of 2"]
    first.finish()
