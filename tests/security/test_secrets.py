"""Where a token may go, and that it turns up nowhere else."""

import contextlib
import hmac
import json
import select
import socket
import sys
import threading

import pytest

import muster
from support import PATIENCE, program
from support.durable import DurableStore
from support.launchers import lines
from support.security import sign
from support.wire import Caller


class Tap:
    """Passes connections on to a loopback port, and keeps the bytes of both directions."""

    def __init__(self, port):
        self.seen = bytearray()
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.addr = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                threading.Thread(target=self._relay, args=(near,), daemon=True).start()

    def _relay(self, near):
        far = socket.socket()
        with near, far, contextlib.suppress(OSError):
            far.connect(("127.0.0.1", self._port))
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                self.seen += data
                (far if source is near else near).sendall(data)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture
def tap():
    with contextlib.ExitStack() as taps:
        yield lambda port: taps.enter_context(contextlib.closing(Tap(port)))


def shows(token, data):
    """Whether there is any piece of what makes the token secret."""
    secret = token.rpartition(".")[2].encode()
    data = data.encode() if isinstance(data, str) else data
    return any(secret[i : i + 12] in data for i in range(len(secret) - 11))


def prove(token, challenge, transport="tcp"):
    """As docs/protocol.md describes it."""
    return hmac.digest(
        token.encode(), f"muster proof {transport} {challenge.hex()}".encode(), "sha256"
    )


@contextlib.contextmanager
def challenged(addr):
    """A challenge, and a way to answer it that returns the store's reply."""
    with Caller(addr, wants_challenge=1) as caller:
        hello = {"min_version": 1, "max_version": 1, "session": caller.session}
        yield caller.reply_to(1)["challenge"], lambda **more: caller.ask(hello=hello | more)


def test_a_proof_is_worth_its_token_once_and_on_its_own_transport(store, secret):
    token = secret.token("job")
    claims = token.rpartition(".")[0]
    with challenged(store.addr) as (challenge, answer):
        used = prove(token, challenge)
        assert "welcome" in answer(job="job", claims=claims, proof=used)
    with challenged(store.addr) as (challenge, answer):
        assert "welcome" in answer(job="any", proof=prove(secret.text, challenge))
    expired = sign(secret.text, "job", expires=1)
    for mistake in (
        lambda _: {"proof": used},
        lambda _: {"proof": b""},
        lambda _: {"wants_challenge": 1},
        lambda nonce: {"proof": prove(token, nonce, "unix")},
        lambda nonce: {"proof": prove(token, nonce), "job": "other"},
        lambda nonce: {"proof": prove(token, nonce), "claims": claims.replace("rw", "ro")},
        lambda nonce: {"proof": prove(expired, nonce), "claims": expired.rpartition(".")[0]},
    ):
        with challenged(store.addr) as (challenge, answer):
            reply = answer(**{"job": "job", "claims": claims} | mistake(challenge))
            assert reply["error"]["code"] == 11
    with Caller(store.addr, proof=prove(secret.text, bytes(32))) as caller:
        assert caller.reply_to(1)["error"]["code"] == 11


def test_no_client_sends_its_token_in_clear(processes, launchers, store, secret, tap):
    wire, token = tap(store.port), secret.token("job")
    env = {"MUSTER_ADDR": wire.addr, "MUSTER_JOB": "job", "MUSTER_TOKEN": token}
    processes.run(program("storectl"), "set", "key", "value", env=env)
    processes.python("import muster; muster.connect().get('key')", env=env).finish()
    launchers.run("true", env=env)
    assert b"value" in wire.seen and not shows(token, wire.seen)
    with Caller(wire.addr, token=token) as careless:
        careless.reply_to(1)
    assert shows(token, wire.seen)


def test_a_secret_never_crosses_plain_tcp_and_its_session_resumes(processes, secret, tap, tmp_path):
    store = DurableStore(processes, tmp_path / "data", "--token-file", secret.path)
    wire = tap(store.port)
    with (
        contextlib.closing(store),
        muster.connect(wire.addr, "job", token=secret.text, timeout=PATIENCE) as keys,
    ):
        assert keys.add("key", 1) == 1
        store.crash_and_restart()
        assert keys.add("key", 1) == 2
    assert not shows(secret.text, wire.seen)


def test_an_endpoint_gets_only_a_proof_whichever_store_is_there(launchers, store, secret, tap):
    wire, token = tap(store.port), secret.token("job")
    flags = f"--rdzv-endpoint={wire.addr}", "--rdzv-id=job"
    launchers.run(*flags, "true", env={"MUSTER_TOKEN": token})
    assert wire.seen and not shows(token, wire.seen)


@pytest.mark.parametrize("token", ["9f2c41d7e0b35a68c1f4", sign("a site's secret", "job")])
def test_a_private_store_gets_a_proof_and_works_with_tls_settings(
    launchers, certificate, tap, token
):
    port = launchers.reserve_port()
    wire, env = tap(port), {"MUSTER_TOKEN": token, "MUSTER_TLS_CA": certificate.cert}
    flags = "--rdzv-backend=c10d", "--rdzv-id=job", "--nnodes=2", "--no-python"
    ways = {
        "a": [f"--rdzv-endpoint=127.0.0.1:{port}"],
        "b": [f"--rdzv-endpoint={wire.addr}", "--rdzv-conf=is_host=0"],
    }
    nodes = [launchers.start(*flags, *ways[n], script="echo up", host=n, env=env) for n in ways]
    assert lines(*(node.finish() for node in nodes)) == ["up", "up"]
    assert wire.seen and not shows(token, wire.seen)


def test_with_muster_addr_no_other_store_gets_the_token(launchers, start_store, store, secret, tap):
    token = secret.token("job")
    env = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job", "MUSTER_TOKEN": token}
    open_one = tap(start_store().port)
    launchers.run(f"--rdzv-endpoint={open_one.addr}", "true", env=env)
    guarded = tap(start_store("--token-file", secret.path).port)
    refused = launchers.run(f"--rdzv-endpoint={guarded.addr}", "true", env=env, code=1)
    assert "unset MUSTER_ADDR" in refused.err
    for wire in (open_one, guarded):
        assert wire.seen and b"muster1." not in wire.seen and not shows(token, wire.seen)
    launchers.run(f"--rdzv-endpoint={store.addr}", "true", env=env)


def test_workers_inherit_no_credentials(launchers, secret, certificate):
    env = {"MUSTER_TOKEN": secret.text, "MUSTER_TOKEN_FILE": secret.path}
    env |= {"MUSTER_TLS_CERT": certificate.cert, "MUSTER_TLS_KEY": certificate.key}
    script = f"{program('storectl')} set key value && env"
    names = {line.partition("=")[0] for line in lines(launchers.run(script=script, env=env))}
    assert "MUSTER_ADDR" in names and not names & env.keys()


def test_a_member_without_a_launcher_spills_no_token(start_store, secret):
    store, other = start_store("--token-file", secret.path), secret.token("other")
    world = muster.join(store.addr, "job", 1, token=secret.text)
    world.abort(f"with {secret.text} and {other} it failed")
    world.leave()
    status = store.ctl("status", "--json", "--token-file", secret.path).out
    assert "it failed" in status
    assert not shows(secret.text, status + store.log) and not shows(other, status + store.log)


# Each has `own` and `other`, tokens that a worker has found by itself, and ends with "the end".
SPILLS = {
    "stderr": "sys.exit(f'{own}\\n{other}\\nthe end')",
    "wrapped": "sys.exit(f'{own[:-30]}\\n{own[-30:]} the end')",
    "cut tail": "sys.exit(f'{other} ' + 'the end'.rjust(4096 - 40))",
    "cut traceback": "record(f'{other} ' + 'the end'.rjust(16384 - 40))",
    "error.json": "record(f'{own} {other} the end')",
    "abort": "muster.join().abort(f'{own} {other} the end'); sys.exit(1)",
}

WORKER = """
import json, os, signal, sys, muster
own, other = open("planted").read().split()
def record(text):
    message = {"message": text, "extraInfo": {"py_callstack": text, "argv": [own]}}
    with open(os.environ["TORCHELASTIC_ERROR_FILE"], "w") as file:
        json.dump({"message": message}, file)
    sys.exit(1)
if os.environ["MUSTER_HOST"] == "bystander":
    signal.pause()
"""


@pytest.mark.parametrize("kind", ["a job's token", "the secret"])
@pytest.mark.parametrize("spill", SPILLS)
def test_a_planted_token_is_found_nowhere(
    launchers, start_store, secret, certificate, tap, tmp_path, spill, kind
):
    data = tmp_path / "data"
    flags = "--token-file", secret.path, "--data-dir", data, "--log-level=debug"
    store = start_store(*certificate.flags, *flags)
    own = secret.text if kind == "the secret" else secret.token("job")
    other = secret.token("other", "--read-only")
    launchers.write("planted", f"{own} {other}")
    wire, endpoint = tap(store.port), tap(store.port)  # The second is dialled without TLS.
    env = {"MUSTER_ADDR": f"tls://{wire.addr}", "MUSTER_TLS_CA": certificate.cert}
    env |= {"MUSTER_JOB": "job", "MUSTER_TOKEN": own}
    line = "--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint={endpoint.addr}", "--no-python"
    culprit, bystander = (
        launchers.start(
            *line,
            *(sys.executable, "-c", WORKER + SPILLS[spill]),
            host=host,
            env=env | {"TORCHELASTIC_ERROR_FILE": tmp_path / f"{host}.json"},
        )
        for host in ("culprit", "bystander")
    )
    culprit.finish(1)
    bystander.finish(1)
    admin = {"MUSTER_TLS_CA": certificate.cert, "MUSTER_TOKEN": secret.text}
    store.ctl("backup", data / "backup", env=admin)
    reports = {
        "culprit's error file": (tmp_path / "culprit.json").read_text(),
        "bystander's error file": (tmp_path / "bystander.json").read_text(),
        "backup": (data / "backup").read_bytes().decode("latin-1"),
    }
    assert [name for name, report in reports.items() if "the end" not in report] == []
    assert json.loads(reports["culprit's error file"])["message"]["errorCode"] == 1
    places = reports | {
        "status": store.ctl("status", "job", "--json", env=admin, code=None).out,
        "events": store.ctl("events", "job", "--json", env=admin).out,
        "traffic": wire.seen + endpoint.seen,
        "store's log": store.log,
        "bystander's log": bystander.err,
        "culprit's log": culprit.err.partition("the job failed")[2],
        "journal": b"".join(file.read_bytes() for file in data.iterdir() if file.is_file()),
    }
    assert all(places.values())
    assert [
        name for name, place in places.items() if shows(own, place) or shows(other, place)
    ] == []
