"""What TORCHELASTIC_* variables switch on, with PyTorch's own timer client."""

import json
import os
import sys

import pytest

from support.launchers import lines, said

TIMER = {"TORCHELASTIC_ENABLE_FILE_TIMER": 1}
CLIENT = """
import os, signal, time
from torch.distributed.elastic.timer import FileTimerClient, expires
def client(*signal):
    return FileTimerClient(os.environ["TORCHELASTIC_TIMER_FILE"], *signal)
"""


def with_client(source):
    pytest.importorskip("torch")
    return (sys.executable, "-uc", CLIENT + source)


def request(pid, scope="step", signal=9):
    """A shell command that sends what the client would for a timer that is already due."""
    fields = {"pid": "PID", "scope_id": scope, "expiration_time": 1, "signal": signal}
    line = json.dumps(fields).replace('"PID"', f"'{pid}'")
    return f"echo '{line}' >$TORCHELASTIC_TIMER_FILE"


def test_an_expired_timer_is_named_on_every_node(node):
    source = """
with expires(after=3600, scope="epoch", client=client()):
    with expires(after=0.1, scope="step 7", client=client()):
        signal.pause()
"""
    stuck = node("a", "--nnodes=2", "--node-rank=0", *with_client(source), env=TIMER)
    other = node("b", "--nnodes=2", "--node-rank=1", script="await never")
    for each in stuck, other:
        assert 'failed: rank 0 (a) let its timer "step 7" expire' in each.finish(137).err
    assert said(stuck)[0].startswith('timer "step 7" of rank 0 has expired; sending SIGKILL to')


def test_timers_that_are_stopped_renewed_or_without_a_signal_end_nothing(launchers):
    source = """
due = time.time() + 2
client().acquire("stopped", due)
client().release("stopped")
client().acquire("renewed", due)
client().acquire("renewed", due + 3600)
client(0).acquire("mild", due)
while not os.path.exists("go"):
    time.sleep(0.01)
"""
    run = launchers.start(*with_client(source), env=TIMER)
    run.wait_for_output("mild")
    launchers.release("go")
    assert said(run.finish()) == ['timer "mild" of rank 0 has expired']


@pytest.mark.parametrize("action", ["exit 0", "echo still stuck"])
def test_a_worker_fails_whatever_it_does_with_its_timer_s_signal(launchers, action):
    script = f"trap '{action}' TERM; {request('$$', signal=15)}; await never"
    run = launchers.run("--shutdown-timeout=0.2", script=script, env=TIMER, code=143, host="a")
    assert said(run)[1] == 'the job failed: rank 0 (a) let its timer "step" expire'


def test_a_job_restarts_from_the_timer_of_a_worker_s_child(launchers):
    script = f"echo run; [ $TORCHELASTIC_RESTART_COUNT = 1 ] || {{ sleep 600 & {request('$!')}; }}"
    run = launchers.run("--max-restarts=1", script=script + "; wait", env=TIMER)
    assert lines(run) == ["run", "run"]


def test_survivors_outlast_an_expired_timer(launchers):
    script = f"[ $RANK = 0 ] || {request('$$')}; await go; echo $RANK"
    run = launchers.start("--nproc-per-node=2", "--keep-survivors", script=script, env=TIMER)
    run.wait_for_output('the survivors run on: rank 1 .* let its timer "step" expire')
    launchers.release("go")
    assert lines(run.finish()) == ["0"]


def test_a_timer_signals_nobody_but_the_workers(launchers, processes):
    bystander = processes.start("sleep", "600")
    script = f"{request(bystander.pid)}; {request('$PPID')}; await go"
    run = launchers.start(script=script, env=TIMER)
    run.wait_for_output(r"(?s)(belongs to none of this launcher's workers.*){2}")
    launchers.release("go")
    run.finish(0)
    assert bystander.poll() is None


def test_what_is_no_request_is_passed_over(launchers):
    bad = ["echo '{' >$TORCHELASTIC_TIMER_FILE", request(0), request("$$", signal=999)]
    run = launchers.run(script="; ".join([*bad, request("$$"), "await never"]), env=TIMER, code=137)
    assert [line.split()[0] for line in said(run)] == ["ignoring"] * 3 + ["timer", "the"]


def test_the_timer_file_can_be_named_and_is_never_shared(launchers):
    path = launchers.write("timers", "")
    env = TIMER | {"TORCHELASTIC_TIMER_FILE": path}
    script = "[ -p $TORCHELASTIC_TIMER_FILE ] && echo $TORCHELASTIC_TIMER_FILE"
    first = launchers.start(script=script + "; await go", env=env)
    first.wait_for_output(f"^{path}$")
    second = launchers.run(script=script, env=env)
    assert second.out != first.out
    assert "another launcher serves" in second.err
    assert path.is_fifo()
    launchers.release("go")
    first.finish()
    assert not path.exists()


def test_a_timer_file_that_cannot_be_made_is_an_error(launchers):
    run = launchers.run("true", env=TIMER | {"TORCHELASTIC_TIMER_FILE": "no/such"}, code=2)
    assert "(No such file or directory); set TORCHELASTIC_TIMER_FILE to" in run.err


def test_only_1_switches_the_timer_on(launchers):
    env = {"TORCHELASTIC_ENABLE_FILE_TIMER": 0}
    assert launchers.run(script="echo $TORCHELASTIC_TIMER_FILE", env=env).out == "\n"


def test_a_worker_in_uninterruptible_sleep_fails(launchers):
    # A parent sleeps so until its child's exec, and this child first waits for a pipe's writer.
    os.mkfifo(launchers.folder / "pipe")
    source = "import os; os.posix_spawn('/bin/true', ['true'], {}, file_actions="
    source += "[(os.POSIX_SPAWN_OPEN, 0, 'pipe', os.O_RDONLY, 0)])"
    env = {"TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT": 0.3}
    run = launchers.run(sys.executable, "-c", source, env=env, code=137, host="a")
    assert said(run) == ["the job failed: rank 0 (a) was in uninterruptible sleep for 300 ms"]


@pytest.mark.parametrize("name", ["HEALTH_CHECK_PORT", "UNINTERRUPTIBLE_STATE_TIMEOUT"])
def test_a_variable_without_effect_gets_a_note(launchers, name):
    run = launchers.run("true", env={f"TORCHELASTIC_{name}": "x"})
    assert said(run)[0].startswith(f"note: TORCHELASTIC_{name} has no effect")
