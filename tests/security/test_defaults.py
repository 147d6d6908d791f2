"""What is open without being asked for. Anything beyond loopback is in a namespace of our own."""

import sys
from pathlib import Path

import pytest

from support import ROOT, program
from support.launchers import lines
from support.security import sign

INHERIT = """
import os, socket, sys
listener = socket.create_server((sys.argv[1], 0))
os.set_inheritable(listener.fileno(), True)
os.execv(sys.argv[2], [*sys.argv[2:], "--listen-fd", str(listener.fileno())])
"""

ACTIVATE = """
import os, socket, sys
listener = socket.create_server((sys.argv[1], 0))
os.set_inheritable(os.dup2(listener.fileno(), 3), True)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS="1", LISTEN_FDNAMES=sys.argv[2])
os.execv(sys.argv[3], sys.argv[3:])
"""


def test_beyond_loopback_a_store_needs_tokens_or_consent(processes, secret, host):
    address, there = host
    musterd = program("musterd"), "--listen=127.0.0.1:0", "--in-memory"
    doors = {
        "listen": (*musterd, f"--listen={address}:0"),
        "everywhere": (*musterd, "--listen=0.0.0.0:0"),
        "everywhere, IPv6": (*musterd, "--listen=[::]:0"),
        "http": (*musterd, f"--http={address}:0"),
        "inherited": (sys.executable, "-c", INHERIT, address, *musterd),
        "systemd": (sys.executable, "-c", ACTIVATE, address, "muster", *musterd),
        "systemd's http": (sys.executable, "-c", ACTIVATE, address, "http", *musterd),
        "torch": (*musterd, f"--torch-listen={address}:0"),
    }
    for door, command in doors.items():
        for flags in ([], ["--token-file", secret.path], ["--insecure"]):
            store = processes.start(*there, *command, *flags)
            if flags == ["--insecure"] or (flags and door != "torch"):
                store.wait_for_output(r"(?s)(listening on.*){2}")
                store.terminate()
                store.finish()
            else:
                assert "--insecure" in store.finish(1).err, door
                assert "listening" not in store.err


def test_insecure_does_not_turn_tokens_off(start_store, secret):
    store = start_store("--insecure", "--token-file", secret.path)
    assert "needs a token" in store.ctl("status", code=5).err


def test_a_standing_store_takes_no_secret_from_a_clients_environment(processes, host):
    command = *host[1], program("musterd"), "--listen=0.0.0.0:0"
    assert "--token-file" in processes.run(*command, env={"MUSTER_TOKEN": "x" * 20}, code=1).err


@pytest.fixture
def meeting(launchers):
    """An endpoint on loopback, and a way to start a launcher of a two-node job there."""
    addr = f"127.0.0.1:{launchers.reserve_port()}"

    def start(host, *flags, script="echo up; await go", **env):
        words = f"--rdzv-endpoint={addr}", "--rdzv-id=job", "--nnodes=2", "--no-python", *flags
        return launchers.start(*words, script=script, host=host, env=env)

    return addr, start


@pytest.mark.parametrize("token", ["any words will do", sign("a site's secret", "job")])
def test_a_private_store_admits_only_the_launchers_token(processes, launchers, meeting, token):
    addr, start = meeting
    nodes = [start(host, MUSTER_TOKEN=token) for host in "ab"]
    for node in nodes:
        node.wait_for_output("^up")
    get = program("storectl"), "--addr", addr, "get", "key", "--job"
    for other in (None, "guess", sign("guess", "job")):
        assert "MUSTER_TOKEN" in processes.run(*get, "job", env={"MUSTER_TOKEN": other}, code=5).err
    assert "private" in processes.run(*get, "other", env={"MUSTER_TOKEN": token}, code=5).err
    processes.run(*get, "job", env={"MUSTER_TOKEN": token}, code=3)
    assert "same MUSTER_TOKEN" in start("c", MUSTER_TOKEN="guess").finish(1).err
    assert token not in Path(f"/proc/{launchers.pid_of('musterd')}/cmdline").read_text()

    # A job of one node has no need of that store.
    assert lines(start("d", "--nnodes=1", script="echo alone").finish()) == ["alone"]
    launchers.release("go")
    for node in nodes:
        assert "warning" not in node.finish().err
        assert token not in node.err


def test_a_private_store_takes_its_token_from_a_file_too(processes, launchers, meeting, secret):
    addr, start = meeting
    nodes = start("a", MUSTER_TOKEN_FILE=secret.path), start("b", MUSTER_TOKEN_FILE=secret.path)
    nodes[0].wait_for_output("^up")
    processes.run(program("storectl"), "--addr", addr, "status", code=5)
    processes.run(program("storectl"), "--addr", addr, "status", "--token-file", secret.path)
    launchers.release("go")
    assert [node.finish().out for node in nodes] == ["up\n"] * 2


def test_the_gateway_keeps_a_worker_to_its_job_and_rank(launchers, store, secret):
    worker = launchers.write(
        "worker.py",
        f"""if True:
        import os, sys
        sys.path.append({str(ROOT / "tests")!r})
        from support.wire import Caller, split

        rank, addr = int(os.environ["RANK"]), os.environ["MUSTER_ADDR"]
        with Caller(addr, job="other") as caller:
            assert caller.ask(ping={{}})["error"]["code"] == 11
        with Caller(addr) as caller, Caller(addr) as bystander:
            join = {{"count": 1, "world_size": 2, "rank": {{"value": rank}}}}
            joined = caller.ask(join=join, timeout_ms=60_000)["joined"]
            common = {{"generation": joined["generation"], "timeout_ms": 60_000}}
            backwards = {{"selection": {{"runs": [2, 4, 1]}}}}  # From 1, two ranks, by -1.
            reverse = {{"kind": 5, "ranks": [rank], "colors": [0], "keys": [2 - 2 * rank]}}
            (group,) = caller.ask(**common, arrive=reverse)["places"]["groups"]
            stored = {{"id": split(b"\\x08" + group)[1][0]}}  # The world again, backwards.
            for who, request in [
                (caller, {{"arrive": {{"ranks": [rank], "group": stored}}}}),
                (caller, {{"arrive": {{"ranks": [1 - rank], "group": stored | backwards}}}}),
                (caller, {{"release": {{"ranks": [rank], **stored}}}}),
                (caller, {{"leave": {{"ranks": [1 - rank]}}}}),
                (caller, {{"leave": {{"all": 1}}}}),
                (caller, {{"arrive": {{"ranks": [1 - rank]}}}}),
                (caller, {{"arrive": {{"ranks": [0, 1]}}}}),
                (caller, {{"arrive": {{"ranks": [rank], "group": backwards}}}}),
                (caller, {{"abort": {{}}, "asker": {{"value": 1 - rank}}}}),
                (caller, {{"status": {{"job": "other"}}}}),
                (bystander, {{"arrive": {{"ranks": [0]}}}}),
                (bystander, {{"leave": {{"ranks": [0]}}}}),
                (bystander, {{"release": {{"id": 1, "ranks": [0]}}}}),
            ]:
                assert who.ask(**common, **request)["error"]["code"] == 11, request
            assert "error" not in caller.ask(**common, arrive={{"ranks": [rank]}})
            own = {{"ranks": [1 - rank]}}
            assert "error" not in caller.ask(**common, arrive={{**own, "group": stored}})
            assert "error" not in caller.ask(**common, release=own | stored)
            names = " ".join(job["name"] for job in caller.ask(status={{}})["status"]["jobs"])
            sys.stdout.write(names + "\\n")  # In one write, as the workers share their output.
        """,
    )
    store.ctl("set", "--job=other", "key", "value", "--token-file", secret.path)
    flags = f"--rdzv-endpoint={store.addr}", "--rdzv-id=job", "--nproc-per-node=2", "--no-python"
    env = {"MUSTER_TOKEN": secret.token("job")}
    assert lines(launchers.run(*flags, sys.executable, worker, env=env)) == ["job", "job"]
