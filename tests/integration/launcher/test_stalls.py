"""No file system, exec or pipe holds up a launcher, or its report of a failure."""

import json
import os
import signal

import pytest

from support import wait_until
from support.launchers import lines, members, said, wait_for_lines
from support.standins import FileServer

LEASE_MS = 1500
RECORD = """echo '{"message": "recorded"}' >$TORCHELASTIC_ERROR_FILE"""


def outlast_a_lease(store):
    since = store.status()["uptime_ms"]
    wait_until(lambda: store.status()["uptime_ms"] > since + LEASE_MS + 200)


@pytest.mark.parametrize("part", ["/train.sh", "/attempt_0", "/stdout.log"])
def test_a_stalled_exec_or_log_costs_no_lease(launchers, node, store, part):
    server = FileServer(launchers.folder, part)
    script = launchers.write("train.sh", "#!/bin/sh\necho out$RANK\n", 0o755)
    flags = "--nnodes=2", "--nproc-per-node=2", "--tee=1", "--log-dir=logs", "--no-python", script
    env = {"MUSTER_LEASE": LEASE_MS / 1000}
    nodes = node("a", *flags, env=env | server.env), node("b", *flags, env=env)
    wait_until(server.is_holding_a_call)
    outlast_a_lease(store)
    server.resume()
    for each in nodes:
        each.finish()
    logs = sorted(path.read_text() for path in launchers.folder.glob("logs/*/*/*/stdout.log"))
    assert logs == [f"out{rank}\n" for rank in range(4)]


def test_a_launcher_can_be_stopped_during_a_stalled_exec(launchers):
    server = FileServer(launchers.folder, "/sh")
    run = launchers.start("--nproc-per-node=2", script="echo ran", env=server.env)
    wait_until(server.is_holding_a_call)
    run.terminate()
    assert lines(run.finish(128 + signal.SIGTERM)) == []


def test_a_stalled_script_does_not_keep_the_keeper_from_its_wrapper(launchers):
    server = FileServer(launchers.folder, "/fd/255")
    script = launchers.write("wrap.sh", "trap : EXIT; echo ready; sleep 600")
    run = launchers.start("--no-python", "bash", script, env=server.env)
    wait_for_lines(run, "ready", 1)
    run.terminate()
    assert said(run.finish(128 + signal.SIGTERM)) == ["got SIGTERM; stopping"]
    assert server.is_holding_a_call()


def test_a_failure_is_reported_without_a_stalled_error_file(launchers):
    server = FileServer(launchers.folder, "/error.json")
    run = launchers.run(script=f"{RECORD}; echo last >&2; exit 3", env=server.env, code=3, host="a")
    assert "rank 0 (a) exited with code 3\n    | last\n" in run.err
    assert server.is_holding_a_call()


def test_a_stalled_error_file_of_its_own_does_not_keep_a_launcher_from_its_workers(launchers):
    server = FileServer(launchers.folder, "own.json")
    script = f"""trap 'echo stopped; exit' TERM; echo ready
        [ $RANK = 1 ] || await never
        await go; {RECORD}; exit 3"""
    env = server.env | {"TORCHELASTIC_ERROR_FILE": "own.json"}
    run = launchers.start("--nproc-per-node=2", script=script, env=env)
    wait_for_lines(run, "ready", 2)
    launchers.release("go")
    run.wait_for_output(r"\| recorded")
    wait_for_lines(run, "stopped", 1)
    wait_until(lambda: "musterd" not in launchers.alive().values())
    server.resume()
    run.finish(3)
    assert json.loads((launchers.folder / "own.json").read_text())["message"]["errorCode"] == 3


def test_unread_output_does_not_hold_back_the_launcher_s_own_lines(launchers):
    reader, writer = os.pipe()
    script = "seq 50000; exit 3"
    run = launchers.start("--tee=1", "--log-dir=logs", script=script, stdout=writer)
    os.close(writer)
    run.wait_for_output("exited with code 3")
    with open(reader, "rb") as console:
        assert console.read().count(b"\n") == 50000
    run.finish(3)


def test_unread_errors_cost_no_lease(launchers, node, store):
    reader, writer = os.pipe()
    env = {"MUSTER_LEASE": LEASE_MS / 1000}
    run = node("a", script="echo ready; seq 500000 >&2", env=env, stderr=writer)
    os.close(writer)
    wait_for_lines(run, "ready", 1)
    outlast_a_lease(store)
    assert members("lost", "")(store.job("job"))
    with open(reader, "rb") as console:
        assert console.read().count(b"\n") == 500000
    run.finish()
