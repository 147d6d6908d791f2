"""Failures, signals, and that nothing outlives the launcher."""

import ctypes
import os
import signal
import sys

import pytest

from support import program, wait_until
from support.launchers import PRELUDE, lines, members, said, wait_for_lines

STORECTL = program("storectl")

# Children that ignore SIGTERM: one in the worker's group, and one that has fled its session.
STUBBORN_CHILDREN = """
stubborn="trap '' TERM; echo ready; exec sleep 600"
sh -c "$stubborn" &
(setsid sh -c "$stubborn" &)
"""


@pytest.mark.parametrize(
    ("ending", "code", "cause"),
    [("exit 3", 3, "exited with code 3"), ("kill -KILL $$", 137, "was killed by SIGKILL")],
)
def test_every_launcher_names_the_first_failure(launchers, node, ending, code, cause):
    script = f"""
        trap 'exit 99' TERM; echo ready
        [ $RANK = 3 ] || await never
        await go; echo last words >&2; {ending}"""
    nodes = [node(f"n{i}", "--nnodes=3", "--nproc-per-node=2", script=script) for i in range(3)]
    for each in nodes:
        wait_for_lines(each, "ready", 2)
    launchers.release("go")
    for each in nodes:
        assert f"the job failed: rank 3 (n1) {cause}\n    | last words\n" in each.finish(code).err
    assert launchers.alive() == {}


def test_a_report_is_cut_to_what_the_store_takes(launchers, start_store):
    store = start_store("--max-value-bytes=1K", "--max-frame-bytes=5K")
    script = r"""printf '{"message": "%s end"}' "$(seq -s ' ' 5000)" >$TORCHELASTIC_ERROR_FILE"""
    where = f"--rdzv-endpoint={store.addr}", "--rdzv-id=job"
    run = launchers.run(*where, script=f"{script}; exit 3", host="a", code=3)
    assert "the job failed: rank 0 (a) exited with code 3\n    | " in run.err
    assert "did not take" not in run.err


def test_a_program_that_cannot_run_is_reported_once(launchers):
    script = launchers.write("train.sh", "#!/no/such/shell\n", 0o755)
    run = launchers.run("--nproc-per-node=4", "--no-python", script, code=127)
    assert run.err.count("could not be started\n    | cannot run") == 1


def test_a_log_folder_that_cannot_be_made_is_reported(launchers):
    script = "touch ${TORCHELASTIC_ERROR_FILE%/attempt_0/*}/attempt_1; exit 3"
    run = launchers.run("--max-restarts=1", "--log-dir=logs", script=script, code=1)
    assert "could not be started\n    | cannot create the log folder" in run.err


def test_a_node_that_has_finished_shares_a_later_failure(launchers, node, store):
    script = "[ $RANK = 0 ] || { await go; exit 8; }"
    nodes = [node(host, "--nnodes=2", script=script) for host in "ab"]
    store.wait_for_job("job", members("left", "0"))
    launchers.release("go")
    assert all("rank 1 (b) exited with code 8" in each.finish(8).err for each in nodes)


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT"])
def test_a_terminating_signal_is_forwarded_unchanged(launchers, name):
    script = f"ulimit -c 0; trap 'echo got {name}; exit' {name}; echo ready; await never"
    run = launchers.start("--nproc-per-node=2", "--max-restarts=5", script=script)
    wait_for_lines(run, "ready", 2)
    number = signal.Signals[f"SIG{name}"]
    os.killpg(run.pid, number)
    assert lines(run.finish(128 + number)) == [f"got {name}"] * 2 + ["ready"] * 2
    assert launchers.alive() == {}


def test_the_signals_that_stop_a_job_can_be_chosen(launchers):
    script = "trap 'echo usr2' USR2; trap 'echo alarm; exit' ALRM; echo ready; await never"
    run = launchers.start("--signals-to-handle=SIGALRM,SIGUSR2", script=script)
    for sent, awaited in ((0, "ready"), (signal.SIGUSR2, "usr2"), (signal.SIGALRM, "alarm")):
        run.send_signal(sent)
        run.wait_for_output(awaited)
    run.finish(128 + signal.SIGALRM)


def test_a_lone_launcher_can_be_suspended_for_longer_than_a_lease(launchers):
    script = "read -r _ _ _ launcher _ </proc/$PPID/stat; "
    script += "kill -STOP $launcher; sleep 0.5; kill -CONT $launcher"
    assert launchers.run(script=script, env={"MUSTER_LEASE": 0.1}).err == ""


def test_nohup_is_respected(launchers):
    run = launchers.start(script="echo ready; await go", via=["nohup"])
    run.wait_for_output("ready")
    run.send_signal(signal.SIGHUP)
    launchers.release("go")
    run.finish(0)


def test_workers_save_a_checkpoint_through_the_grace_period(launchers, node, store):
    launchers.write(
        "train.py",
        """
import signal, muster
signals = {signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
world = muster.join()
print("ready\\n", end="")
for _ in signals:
    name = signal.sigwait(signals).name
    world.add("saved", 1)
    world.barrier(name)
    print(f"{name} {world.get('saved').decode() if name == 'SIGTERM' else ''}\\n", end="")
""",
    )
    flags = ("--nnodes=2", "--nproc-per-node=2", "--max-restarts=3", "train.py")
    nodes = [node(host, *flags, env={"PYTHON_EXEC": sys.executable}) for host in "ab"]
    for awaited, sent in (("ready", signal.SIGUSR1), ("SIGUSR1", signal.SIGTERM)):
        for each in nodes:
            wait_for_lines(each, awaited, 2)
        for each in nodes:
            each.send_signal(sent)
    assert lines(*(each.finish(143) for each in nodes)).count("SIGTERM 8") == 4
    assert store.job("job")["restarts"] == 0


def test_a_private_store_outlasts_a_signal_to_every_process(launchers):
    script = f"trap 'await go; {STORECTL} add --job j saved 7; exit' TERM; echo ready; await never"
    run = launchers.start("--rdzv-id=j", script=script)
    run.wait_for_output("ready")
    for name in ("musterd", "muster-keeper", "muster-run"):
        os.kill(launchers.pid_of(name), signal.SIGTERM)
    launchers.release("go")
    assert lines(run.finish(143)) == ["7", "ready"]


def test_a_wrapper_s_child_gets_the_whole_grace_period(launchers):
    child = "trap 'echo saving; sleep 0.5; echo saved; exit' TERM; echo ready; await never"
    launchers.write("child", PRELUDE + child)
    run = launchers.start(script="sh child; true")
    run.wait_for_output("ready")
    run.terminate()
    assert run.finish(143).out == "ready\nsaving\nsaved\n"


@pytest.mark.parametrize("victim", ["muster-run", "muster-keeper", "process group"])
def test_nothing_survives_sigkill(launchers, victim):
    script = STUBBORN_CHILDREN + "echo $TORCHELASTIC_ERROR_FILE >&2; wait"
    run = launchers.start("--nproc-per-node=2", script=script)
    wait_for_lines(run, "ready", 4)
    scratch = run.wait_for_output(r"^(/.*)/attempt_0")[1]
    os.kill(-run.pid if victim == "process group" else launchers.pid_of(victim), signal.SIGKILL)
    run.finish(1 if victim == "muster-keeper" else -signal.SIGKILL)
    launchers.wait_until_none_alive()
    assert not os.path.exists(scratch)


@pytest.mark.parametrize("ending", ["interrupted", "finished"])
def test_nothing_survives_the_grace_period(launchers, ending):
    script = STUBBORN_CHILDREN + "await go"
    run = launchers.start("--nproc-per-node=2", "--shutdown-timeout=0.3", script=script)
    wait_for_lines(run, "ready", 4)
    if ending == "interrupted":
        run.send_signal(signal.SIGINT)
    else:
        launchers.release("go")
    assert "killing" in run.finish(130 if ending == "interrupted" else 0).err
    assert launchers.alive() == {}


def test_what_a_worker_leaves_behind_is_asked_to_end(launchers):
    launchers.run("--shutdown-timeout=1h", script="sleep 600 & (setsid sleep 600 &)")
    assert launchers.alive() == {}


def test_a_second_interrupt_kills_at_once(launchers):
    run = launchers.start("--shutdown-timeout=1h", script="trap '' INT; echo ready; sleep 600")
    for awaited in ("ready", "got SIGINT"):
        run.wait_for_output(awaited)
        run.send_signal(signal.SIGINT)
    run.finish(130)
    assert launchers.alive() == {}


def test_a_stopped_worker_can_be_terminated(launchers, node, store):
    run = node("a", "--shutdown-timeout=1h", script="trap exit TERM; kill -STOP $$; await never")
    store.wait_for_job("job", members("stopped", "0"))
    run.terminate()
    run.finish(143)


@pytest.mark.parametrize("how", ["signal", "debugger"])
def test_a_stopped_worker_stays_a_member_for_longer_than_its_lease(launchers, node, store, how):
    attach, detach = 16, 17
    ptrace = ctypes.CDLL(None).ptrace
    source = (
        "import os, muster, sys; w = muster.join(); w.rank and print(os.getpid(), flush=True); "
    )
    source += "w.rank == 1 and sys.stdin.read(); w.barrier('end')"
    reader, writer = os.pipe()
    words = ("--nproc-per-node=2", sys.executable, "-c", source)
    run = node("a", *words, env={"MUSTER_LEASE": 1.5}, stdin=reader)
    os.close(reader)
    pid = int(run.wait_for_output(r"^(\d+)\n")[1])
    if how == "signal":
        os.kill(pid, signal.SIGSTOP)
    elif ptrace(attach, pid, None, None) == 0:
        os.waitpid(pid, 0)
    else:
        pytest.skip("this system does not let a process trace another")
    store.wait_for_job("job", members("stopped", "1"))
    since = store.status()["uptime_ms"]
    wait_until(lambda: store.status()["uptime_ms"] > since + 1600)
    if how == "signal":
        os.kill(pid, signal.SIGCONT)
    else:
        ptrace(detach, pid, None, None)
    store.wait_for_job("job", members("stopped", ""))
    os.close(writer)
    assert said(run.finish()) == []


def test_after_an_abort_workers_have_time_to_end_by_themselves(launchers, node):
    source = """
import muster
world = muster.join()
world.barrier("start")
if world.rank == 1:
    world.abort("loss is NaN")
try:
    world.barrier("end")
except muster.Error:
    print("cleaned up")
"""
    nodes = [node(host, "--nnodes=2", sys.executable, "-c", source) for host in "ab"]
    for each in nodes:
        assert "rank 1 (b) aborted the job: loss is NaN" in each.finish(1).err
        assert each.out == "cleaned up\n"


def test_a_process_that_outlives_sigkill_does_not_end_the_job(launchers, processes):
    """A tracer that never reaps it stands in for a hung driver."""
    launchers.write(
        "worker.py",
        """if True:
        import ctypes, os, signal, sys, time
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "1":
            os.write(1, b"restarted\\n")
            sys.exit()
        if os.environ["RANK"] == "0":
            ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # PR_SET_PTRACER_ANY
            print("pid", os.getpid())
            signal.pause()
        while not os.path.exists("traced"):
            time.sleep(0.02)
        sys.exit(1)
    """,
    )
    flags = "--nproc-per-node=2", "--max-restarts=1", "--shutdown-timeout=1"
    launcher = launchers.start(*flags, sys.executable, "-u", "worker.py")
    pid = launcher.wait_for_output(r"pid (\d+)\n")[1]
    tracer = processes.python(f"""
        import ctypes, signal
        print(ctypes.CDLL(None).ptrace(0x4206, {pid}, None, None), flush=True)  # PTRACE_SEIZE
        signal.pause()
    """)
    tracer.wait_for_output("^0$")
    launchers.release("traced")
    assert lines(launcher.finish()).count("restarted") == 2
    assert launcher.err.count("going on without a process that has outlived SIGKILL") == 1
