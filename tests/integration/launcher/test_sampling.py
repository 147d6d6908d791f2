"""What the launcher sees of workers, without PyTorch. tests/hangs has real jobs."""

import json
import sys

import pytest

from support import program, wait_until
from support.launchers import said, wait_for_lines

PYTHON = {"PYTHON_EXEC": sys.executable}

# A stand-in for PyTorch. Its rank 0 has entered a collective that the others have not.
STALLED = """
import os, pickle, sys, time, types
rank = int(os.environ["RANK"])
def _dump_fr_trace(with_entries, *_):
    entry = dict(process_group=("0", "default_pg"), profiling_name="gloo:all_reduce", retired=False,
                 collective_seq_id=1, input_sizes=[[3]], time_created_ns=time.time_ns())
    return pickle.dumps({"pg_config": {"0": {}}, "entries": [entry] * (with_entries and rank == 0)})
class ProcessGroup:
    group_name = "0"
    def _register_backend(self): pass
    def name(self): return "gloo"
    def rank(self): return rank
    def size(self): return 2
group = ProcessGroup()
world = types.SimpleNamespace(default_pg=group, pg_group_ranks={group: {0: 0, 1: 1}})
sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(is_initialized=bool))
sys.modules["torch.distributed.distributed_c10d"] = types.SimpleNamespace(_world=world)
sys.modules["torch._C._distributed_c10d"] = types.SimpleNamespace(
    ProcessGroup=ProcessGroup, TCPStore=None, _dump_fr_trace=_dump_fr_trace)
import colorsys, threading
import _muster_sampler as sampler
tick = sampler.Sampler._tick
sampler.Sampler._tick = lambda self, seconds: tick(self, SPEED * seconds)
group._register_backend()
print("ready", flush=True)
def load_batch():
    while not os.path.exists("end"): time.sleep(0.05)
load_batch()
"""


def stalled(node, launchers, *flags, speed):
    launchers.write("train.py", f"SPEED = {speed}{STALLED}")
    return node("a", "--nproc-per-node=2", *flags, "train.py", env=PYTHON)


def stacks(processes, store):
    words = ("--addr", store.addr, "stacks", "job", "--json")
    return json.loads(processes.run(program("storectl"), *words).out)["stacks"]


def test_the_launcher_tells_of_a_long_wait_at_growing_intervals_and_kills_nothing(node, launchers):
    launcher = stalled(node, launchers, speed=100)
    launcher.wait_for_output(r"(?s)(has waited.*?){3}")
    launchers.release("end")
    findings = said(launcher.finish())
    assert findings[0].startswith('all_reduce 1 of group "world" has waited ')
    assert findings[0].endswith("), which is at train.py:27 in load_batch")
    assert " for rank 1 (a" in findings[0]
    assert len(findings) < 6


def test_a_hang_timeout_restarts_the_job_in_the_culprits_name(node, launchers):
    flags = ("--hang-timeout=5s", "--max-restarts=1", "--log-dir=logs")
    launcher = stalled(node, launchers, *flags, speed=10).finish(1)
    causes = [line for line in said(launcher) if "kept" in line]
    assert [cause.partition(": rank 1 (a) kept all_reduce 1 of")[0] for cause in causes] == [
        "restarting (1 of 1 restarts spent)",
        "the job failed",
    ]
    (saved,) = launchers.folder.glob("logs/*/attempt_0/stacks.txt")
    assert "train.py:27 in load_batch" in saved.read_text()


@pytest.mark.parametrize("flag", ["--no-hook", "--keep-survivors"])
def test_a_hang_timeout_that_could_not_work_is_refused(launchers, flag):
    assert (
        f"does not go with {flag}" in launchers.run("--hang-timeout=1m", flag, "true", code=2).err
    )


def test_a_script_that_holds_the_gil_gives_its_stack_and_runs_on(node, launchers, processes, store):
    source = """import ctypes, os
def hold():
    print("ready", flush=True); os.write(1, b"read %d\\n" % ctypes.PyDLL(None).read(fifo, b" ", 1))
fifo = os.open("fifo", os.O_RDWR)
hold()
"""
    launchers.write("train.py", source)
    processes.run("mkfifo", launchers.folder / "fifo")
    launcher = node("a", "train.py", env=PYTHON)
    wait_for_lines(launcher, "ready", 1)
    (stack,) = stacks(processes, store)
    path = launchers.folder / "train.py"
    assert stack["frames"] == [f"{path}:3 in hold", f"{path}:5 in <module>"]
    (launchers.folder / "fifo").write_text("x")
    assert (launcher.finish().out, launcher.err) == ("ready\nread 1\n", "")


def test_before_a_process_group_the_signal_reads_no_other_thread_s_frames(launchers):
    """That would crash some releases of Python."""
    source = """if True:
        import _muster_probe, gc, os, signal, threading
        (probe,) = (each for each in gc.get_objects() if type(each) is _muster_probe.Probe)
        read, write = os.pipe()
        os.dup2(write, probe.connection.fileno())
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        signal.raise_signal(signal.SIGURG)
        print(os.read(read, 1 << 16).decode())
    """
    dump = launchers.run(sys.executable, "-c", source).out
    assert "in <module>" in dump
    assert "threading.py" not in dump


def test_profilers_and_coverage_see_nothing_of_the_hook(launchers):
    prologue = """if True:
        import cProfile, ctypes, pstats, sys
        traced = set()
        def trace(frame, *_): traced.add(frame.f_code.co_filename)
        sys.settrace(trace)
        SPEED = 1
    """
    epilogue = """if True:
        ticked = []
        sampler.Sampler._tick = lambda *_: ticked.append(None)
        with cProfile.Profile() as profile:
            while not ticked: time.sleep(0.01)
        print([key for key in pstats.Stats(profile).stats if key[2] == "<lambda>"])
        print([name for name in traced if "muster-hook" in name])
    """
    launchers.release("end")
    launchers.write("train.py", "\n".join((prologue, STALLED, epilogue)))
    assert launchers.run("train.py", env=PYTHON).out == "ready\n[]\n[]\n"


def test_other_programs_give_their_processes_states(node, launchers, processes, store):
    launcher = node("a", "--nproc-per-node=2", script="sh -c 'echo ready; exec sleep 600'; exit")
    wait_for_lines(launcher, "ready", 2)
    wait_until(lambda: list(launchers.alive().values()).count("sleep") == 2, "both to sleep")
    frames = stacks(processes, store)[-1]["frames"]
    assert [frame.split()[0] for frame in frames] == ["sleep", "sh"]
    assert frames[1].startswith("sh is sleeping")


def test_the_hook_starts_no_thread_before_a_process_group(launchers):
    source = "import os; print(len(os.listdir('/proc/self/task'))); os.fork() and os.wait()"
    run = launchers.run(sys.executable, "-W", "error", "-X", "dev", "-c", source)
    assert (run.out.split()[0], run.err) == ("1", "")


def test_a_worker_that_blames_a_peer_is_named_if_no_other_stands_out(launchers):
    script = '[ $RANK = 0 ] && await never; echo "Connection closed by peer" >&2; exit 7'
    run = launchers.run("--nproc-per-node=2", script=script, code=7)
    assert said(run)[0].endswith("exited with code 7")
    assert "rank 1 " in said(run)[0]


def test_a_peer_that_fails_during_the_inquiry_is_named_instead(node, launchers):
    source = """import os, sys, time
if os.environ["RANK"] == "0":
    while not os.path.exists("silenced"): time.sleep(0.01)
    sys.exit("Connection closed by peer")
import signal
signal.signal(signal.SIGURG, lambda *_: os._exit(5))
open("silenced", "w").close()
time.sleep(600)
"""
    launchers.write("train.py", source)
    nodes = [node(host, "--nnodes=2", "train.py", env=PYTHON) for host in "ab"]
    for each in nodes:
        assert said(each.finish(5))[-1] == "the job failed: rank 1 (b) exited with code 5"
