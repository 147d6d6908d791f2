"""Which of a worker's processes get a signal, and who reaps those that have no parent."""

import os
import signal
import sys
from pathlib import Path

import pytest

from support import wait_until
from support.launchers import raw_worker, said

# It saves when the signal comes, and then waits for leave to end. Its loader has no handler.
TRAINER = """
import os, signal, subprocess, sys, time
got = []
signal.signal(signal.Signals[os.environ["SIGNAL"]], lambda *_: got.append(1))
loader = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
print("ready", flush=True)
while not got:
    time.sleep(0.01)
print("saving", flush=True)
while not os.path.exists("go"):
    time.sleep(0.01)
loader.stdin.write(b"x")
print(f"saved {loader.stdout.read(1).decode()} after {len(got)}", flush=True)
"""
TRAIN = f"{sys.executable} train.py"
SAVED = "ready\nsaving\nsaved x after 1\n"


def start(launchers, name, wrapper, shell="bash"):
    launchers.write("train.py", TRAINER)
    launchers.write("inner", f"#!/bin/sh\n{TRAIN}\nexit $?\n", 0o755)
    launchers.write("wrapper", f"#!/usr/bin/env {shell}\n{wrapper}\n", 0o755)
    run = launchers.start("--shutdown-timeout=1h", "./wrapper", env={"SIGNAL": f"SIG{name}"})
    run.wait_for_output("ready")
    return run


def save(launchers, name, wrapper, shell="bash"):
    """What is printed when the launcher gets a signal."""
    run = start(launchers, name, wrapper, shell)
    number = signal.Signals[f"SIG{name}"]
    run.send_signal(number)
    run.wait_for_output("saving")
    launchers.release("go")
    run.finish(0 if name == "USR1" else 128 + number)
    assert launchers.alive() == {}
    return run.out


@pytest.mark.parametrize("name", ["USR1", "TERM", "INT"])
@pytest.mark.parametrize("shell", ["bash", "dash", "zsh"])
@pytest.mark.parametrize(
    "wrapper",
    [
        pytest.param(f"exec {TRAIN}", id="none"),
        pytest.param("./inner; exit $?", id="nested"),
        pytest.param(f"{TRAIN} 2>&1 | cat | tee log; exit $?", id="pipeline"),
        pytest.param(f"sleep 600 &\n{TRAIN}; exit $?", id="beside another"),
    ],
)
def test_a_trainer_saves_while_its_loader_lives(launchers, name, shell, wrapper):
    assert save(launchers, name, wrapper, shell) == SAVED


def test_a_warning_passes_a_wrapper_that_is_no_shell(launchers):
    call = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
    assert save(launchers, "USR1", f"exec {sys.executable} -c '{call}' {TRAIN}") == SAVED


@pytest.mark.parametrize("name", ["USR1", "TERM"])
@pytest.mark.parametrize(
    "wrapper",
    [
        pytest.param(f"{TRAIN}; echo after", id="foreground"),
        pytest.param(f"{TRAIN} & wait; echo after", id="background"),
        pytest.param(f"trap 'echo after' EXIT\n{TRAIN}", id="exit trap"),
        pytest.param(f"exec > >(tee log)\n{TRAIN}; echo after", id="log"),
    ],
)
def test_a_shell_without_a_trap_is_passed_over(launchers, name, wrapper):
    assert save(launchers, name, wrapper) == SAVED + "after\n"


@pytest.mark.parametrize("name", ["USR1", "TERM", "INT"])
@pytest.mark.parametrize("other", ["", "trap true EXIT"])
def test_a_shell_with_a_trap_passes_the_signal_on_itself(launchers, name, other):
    wrapper = f"""{other}
        trap 'echo trapped; until [ -e pass ]; do sleep 0.02; done; kill -{name} $!' {name}
        {TRAIN} &
        wait; wait"""
    run = start(launchers, name, wrapper)
    run.send_signal(signal.Signals[f"SIG{name}"])
    run.wait_for_output("trapped")
    launchers.release("pass")
    run.wait_for_output("saving")
    launchers.release("go")
    assert run.finish(None).out == "ready\ntrapped\nsaving\nsaved x after 1\n"


@pytest.mark.parametrize("name", ["USR1", "TERM"])
@pytest.mark.parametrize("command", [TRAIN, "bash inner"])
def test_a_trap_does_not_keep_the_signal_from_a_foreground_command(launchers, name, command):
    assert save(launchers, name, f"trap 'echo trapped' {name}; {command}") == SAVED + "trapped\n"


@pytest.mark.parametrize("name", ["TERM", "INT"])
@pytest.mark.parametrize("shell", ["bash", "dash"])
@pytest.mark.parametrize("command", ["", "| cat", "& wait"])
def test_a_script_ends_with_a_command_that_the_signal_kills(launchers, name, shell, command):
    run = start(launchers, name, f"sh -c 'echo ready; exec sleep 600' {command}\necho next", shell)
    number = signal.Signals[f"SIG{name}"]
    run.send_signal(number)
    assert run.finish(128 + number).out == "ready\n"


def test_a_trainer_whose_wrapper_has_died_still_saves(launchers):
    launchers.write("launch.py", f"import subprocess; subprocess.run({TRAIN.split()})")
    assert save(launchers, "TERM", f"exec {sys.executable} launch.py") == SAVED


def test_waiting_for_a_signal_counts_as_handling_it(launchers):
    source = "import os, signal as s; s.pthread_sigmask(s.SIG_BLOCK, [s.SIGUSR1]); "
    source += 'print("ready", os.getpid(), flush=True); print(s.sigwait([s.SIGUSR1]).name)'
    run = start(launchers, "USR1", f"trap true USR1; {sys.executable} -c '{source}'")
    stat = Path("/proc", run.wait_for_output(r"ready (\d+)\n")[1], "stat")
    wait_until(lambda: ") S " in stat.read_text(), "the trainer to wait")
    run.send_signal(signal.SIGUSR1)
    assert run.finish().out.endswith("SIGUSR1\n")


@pytest.mark.parametrize("first", [None, signal.SIGTERM, signal.SIGHUP])
def test_a_trainer_that_saves_is_not_asked_again(launchers, first):
    source = """
        import signal as s
        if rank == 1:
            wait_for("fail")
            sys.exit(3)
        s.pthread_sigmask(s.SIG_BLOCK, [s.SIGTERM, s.SIGHUP, s.SIGUSR1])
        say("ready")
        s.sigwait([s.SIGTERM, s.SIGHUP])
        say("saving")
        s.sigwait([s.SIGUSR1])
        say("interruptions:", len(s.sigpending()))
    """
    run = launchers.start("--nproc-per-node=2", *raw_worker(source))
    run.wait_for_output("ready")
    run.send_signal(first) if first else launchers.release("fail")
    run.wait_for_output("saving")
    run.send_signal(first or signal.SIGTERM)
    status = Path(f"/proc/{run.pid}/status")
    wait_until(lambda: "ShdPnd:\t" + "0" * 16 in status.read_text(), "the launcher to take it")
    run.send_signal(signal.SIGUSR1)
    assert run.finish(None).out.endswith("interruptions: 0\n")


def test_a_worker_that_reads_from_its_child_is_no_pipeline_s_end(launchers):
    run = start(launchers, "TERM", "exec cat < <(echo ready; exec sleep 600)")
    run.terminate()
    assert said(run.finish(143)) == ["got SIGTERM; stopping"]


def test_an_interrupt_passes_a_wrapper_that_ignores_it(launchers):
    launchers.write("launch.py", f"import os; os.system('{TRAIN}')")
    assert save(launchers, "INT", f"exec {sys.executable} launch.py") == SAVED


def test_helpers_are_asked_to_end_after_their_worker(launchers):
    source = """
import signal, subprocess
helper = "import signal, subprocess; subprocess.Popen(['sleep', '600']); print('ready'); "
subprocess.Popen([PYTHON, "-uc", helper + "signal.pause()"]).wait()
""".replace("PYTHON", repr(sys.executable))
    run = launchers.start("--shutdown-timeout=1h", sys.executable, "-c", source)
    run.wait_for_output("ready")
    run.terminate()
    assert said(run.finish(143)) == ["got SIGTERM; stopping"]
    assert launchers.alive() == {}


def test_as_a_container_s_first_process_it_reaps_orphans(launchers, processes):
    if os.geteuid() != 0:
        pytest.skip("entering a namespace needs root")
    container = ["unshare", "--pid", "--mount-proc", "--kill-child"]
    run = launchers.start(script="echo ready; await go", via=container)
    run.wait_for_output("ready")
    launcher = launchers.pid_of("muster-run")

    def children():
        return set(Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split())

    own = children()
    processes.run("nsenter", "--pid", "--target", launcher, "sh", "-c", "sleep 600 & sleep 600 &")
    orphans = children() - own
    assert len(orphans) == 2
    for pid in orphans:
        os.kill(int(pid), signal.SIGKILL)
    wait_until(lambda: children() == own, "the orphans to be reaped")
    launchers.release("go")
    run.finish(0)
