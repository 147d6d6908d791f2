"""Loopback is not trust: whom a store without tokens serves on its own machine."""

import json
import os
import sys
import uuid

import pytest

from support import ROOT, program
from support.web import Site
from support.wire import Caller, request_types

NOBODY = 65534
DENIED, PROTOCOL = 11, 17

# Whatever it needs is loaded first, since the other user may not be able to read it.
VISIT = f"""
import encodings.idna, json, os, sys, types
sys.path.append({str(ROOT / "tests")!r})
import muster
from support.tcpstore import GREETING, Op, RawClient, request
from support.web import Site
from support.wire import Caller, request_types

user, door, addr = sys.argv[1:]
codes = dict.fromkeys(request_types() if door == "requests" else [])
os.setuid(int(user))
if door == "native":
    try:
        muster.connect(addr, "job").set("key", "value")
        print("served")
    except muster.Error as error:
        print(error.status, error)
elif door == "requests":
    for name in codes:
        with Caller(addr, job="job") as caller:
            codes[name] = caller.ask(**{{name: {{}}}}).get("error", {{}}).get("code", 0)
    print(json.dumps(codes))
elif door == "linger":
    with Caller(addr, job="job") as caller:
        print(caller.ask(ping={{}}).get("error", "pinged"), flush=True)
        caller.reply_to(-1)
elif door == "torch":
    client = RawClient(int(addr.rpartition(":")[2]), GREETING + request(Op.ADD, b"visits", 1))
    print("closed" if client.was_closed() else "served")
else:
    response = Site(types.SimpleNamespace(addrs=[addr])).get(door, None)
    print("served" if response.status == 200 else f"{{response.status}} {{response.text}}")
"""


@pytest.fixture
def visit(processes):
    if os.geteuid() != 0:
        pytest.skip("acting as another user needs root")

    def run(user, door, addr, via=()):
        return processes.run(*via, sys.executable, "-c", VISIT, user, door, addr).out.strip()

    return run


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "[::1]:0", "unix:@"])
def test_the_native_port_refuses_another_user(start_store, visit, listen):
    listen += uuid.uuid4().hex if listen == "unix:@" else ""
    store = start_store(listen=[listen])
    refusal = visit(NOBODY, "native", store.addr)
    assert refusal.startswith("DENIED")
    assert all(words in refusal for words in (f"not uid {NOBODY}", "--token-file", "--insecure"))
    assert store.status()["jobs"] == []
    assert visit(0, "native", store.addr) == "served"
    assert visit(NOBODY, "native", start_store("--insecure").addr) == "served"


@pytest.mark.parametrize("private", [False, True])
def test_every_request_of_another_user_is_refused(start_store, visit, private):
    store = start_store(*(["--private=job", "--insecure"] if private else []))
    harmless = {"hello": PROTOCOL, "ping": 0, "goodbye": 0} if private else {}
    with Caller(store.addr, job="job") as owner:
        assert "joined" in owner.ask(join={"count": 1, "world_size": 1}, timeout_ms=10_000)
        codes = json.loads(visit(NOBODY, "requests", store.addr))
    assert codes == dict.fromkeys(request_types(), DENIED) | harmless


@pytest.mark.parametrize("flag", ["--http", "--torch-listen"])
def test_a_private_store_opens_no_port_that_cannot_tell_who_calls(processes, flag):
    flags = "--private=job", "--listen=127.0.0.1:0", flag, "127.0.0.1:0"
    assert "standing store" in processes.run(program("musterd"), *flags, code=2).err


def test_a_store_serves_its_own_user_and_root(start_store, visit):
    # The capability only lets it read the build, wherever that is.
    keep = "--inh-caps=+dac_override", "--ambient-caps=+dac_override"
    via = "setpriv", f"--reuid={NOBODY}", *keep
    store = start_store(via=via, musterd=program("musterd"))
    served = [visit(user, "native", store.addr) == "served" for user in (NOBODY, 0, NOBODY - 1)]
    assert served == [True, True, False]


@pytest.mark.parametrize("tokens", [False, True])
def test_pytorchs_port_refuses_another_user_with_or_without_tokens(
    start_store, visit, secret, tokens
):
    flags = "--torch-listen", "127.0.0.1:0", *(["--token-file", secret.path] if tokens else [])
    store = start_store(*flags)
    addr = store.addrs[1].split()[0]
    assert [visit(user, "torch", addr) for user in (NOBODY, 0)] == ["closed", "served"]
    assert "--insecure" in store.log
    addr = start_store(*flags, "--insecure").addrs[1].split()[0]
    assert visit(NOBODY, "torch", addr) == "served"


def test_http_shows_another_user_only_the_probes(start_store, visit):
    url = Site(start_store("--http", "127.0.0.1:0")).url
    for path in ("/metrics", "/api/status", "/api/events", "/api/jobs"):
        refusal = visit(NOBODY, path, url)
        assert refusal.startswith("403") and "--insecure" in refusal
    assert [visit(NOBODY, path, url) for path in ("/healthz", "/readyz")] == ["served"] * 2
    assert visit(0, "/api/status", url) == "served"
    url = Site(start_store("--http", "127.0.0.1:0", "--insecure")).url
    assert visit(NOBODY, "/api/status", url) == "served"


def test_a_token_stands_in_for_the_user(store, visit, secret):
    via = "env", f"MUSTER_TOKEN={secret.token('job')}"
    assert visit(NOBODY, "native", store.addr, via) == "served"


def test_a_private_store_knows_its_owner_by_any_address_of_its_host(launchers, network, visit):
    (address, there), (_, elsewhere) = network.add_host("node"), network.add_host()
    flags = "--rdzv-endpoint=node:29400", "--rdzv-id=job", "--no-python"
    launcher = launchers.start(*flags, script="echo up; await go", via=there)
    launcher.wait_for_output("^up")
    for addr in (f"{address}:29400", "127.0.0.1:29400"):
        assert visit(0, "native", addr, there) == "served"
        assert visit(NOBODY, "native", addr, there).startswith("DENIED")
    assert visit(0, "native", f"{address}:29400", elsewhere).startswith("DENIED")
    launchers.release("go")
    assert "warning" not in launcher.finish().err


def test_a_stranger_does_not_keep_a_private_store_from_ending(launchers, processes, visit):
    addr = f"127.0.0.1:{launchers.reserve_port()}"
    flags = "--rdzv-backend=c10d", f"--rdzv-endpoint={addr}", "--rdzv-id=job"
    launcher = launchers.start(*flags, script="echo up; await go")
    launcher.wait_for_output("^up")
    stranger = processes.start(sys.executable, "-c", VISIT, NOBODY, "linger", addr)
    stranger.wait_for_output("^pinged")
    launchers.release("go")
    assert "staying until" not in launcher.finish().err
