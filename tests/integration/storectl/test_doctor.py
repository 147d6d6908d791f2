"""`storectl doctor`, and what every command says when it cannot get an answer."""

import contextlib
import json
import re
import resource

import pytest

from support import BUILD, program
from support.etcd import QUICK, Etcd, Loopback, Replicas
from support.security import Certificate, Secret

FAILED, ABSENT, NO_STORE, DENIED, STANDBY = 1, 3, 4, 5, 6


@pytest.fixture
def doctor(processes):
    """Gives "RESULT: MESSAGE; ADVICE" for the findings of each check, a line for each."""

    def run(addr, *words, env=None, via=(), **options):
        # Loading the real ones is most of a doctor's time.
        absent = {f"MUSTER_{name}_LIBRARY": "/nonexistent" for name in ("NCCL", "XCCL", "UCC")}
        options["env"] = absent | (env or {})
        command = *via, program("storectl"), "--addr", addr, "doctor", "--json", *words
        found = {}
        for row in json.loads(processes.run(*command, **options).out)["checks"]:
            line = f"{row['result']}: {row['message']}; {row['advice']}\n"
            found[row["check"]] = found.get(row["check"], "") + line
        return found

    return run


def limit_files(count):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def test_a_sound_set_up_passes_every_check(store):
    rows = [line.split()[:2] for line in store.ctl("doctor", 8).out.splitlines()]
    checks = {"address", "token", "tls", "descriptors", "backlog", "libraries", "devices"}
    assert {check for _, check in rows} == checks
    assert all(result == "ok" for result, check in rows if check in ("address", "token", "tls"))


def test_limits_are_those_of_the_store_and_of_this_process(start_store, doctor):
    store = start_store("--backlog=16", preexec_fn=limit_files(400))
    found = doctor(store.addr, 300, code=FAILED, preexec_fn=limit_files(100))
    assert "warning: a process here may open 100 files" in found["descriptors"]
    assert "failure: the store has room for 200 connections; for 300, raise" in found["descriptors"]
    assert found["backlog"].startswith("warning: 16 clients can queue")
    assert "net.core.somaxconn" in found["backlog"]


def test_devices_and_libraries(store, doctor):
    env = {"LD_LIBRARY_PATH": BUILD / "tests/lib/gpu_driver"}
    found = doctor(store.addr, 8, env={**env, "STANDIN_GPUS": 2})
    assert found["devices"].startswith("ok: 2 GPUs visible")
    assert "warning: no library for the GPUs can run; install" in found["libraries"]

    env |= {"MUSTER_BACKEND": "nccl", "CUDA_VISIBLE_DEVICES": "9"}
    found = doctor(store.addr, 8, env=env, code=FAILED)
    assert found["devices"].startswith('warning: no GPU is visible with CUDA_VISIBLE_DEVICES="9"')
    assert found["libraries"].startswith("failure: nccl: cannot load NCCL (/nonexistent")


def test_tokens_and_certificates(start_store, doctor, tmp_path):
    secret, certificate = Secret(tmp_path / "secret"), Certificate(tmp_path / "tls")
    store = start_store("--token-file", secret.path, *certificate.flags)
    addr = f"tls://localhost:{store.port}"
    token = secret.token("job", "--expires=2h")
    env = {"MUSTER_TLS_CA": certificate.cert, "MUSTER_TOKEN": token}

    found = doctor(addr, 8, env=env)
    assert found["tls"].startswith("ok")
    assert found["token"].startswith('warning: the token of job "job" expires in')
    assert token not in str(found)
    found = doctor(addr, 8, env={**env, "MUSTER_JOB": "other"}, code=FAILED)
    assert found["token"].startswith('failure: the token is for job "job", not "other"')
    assert doctor(addr, env={**env, "MUSTER_TOKEN": "wrong"}, code=DENIED)["token"][:7] == "failure"
    assert "MUSTER_TLS_CA" in doctor(addr, env={**env, "MUSTER_TLS_CA": None}, code=DENIED)["tls"]
    assert "tls://" in doctor(f"localhost:{store.port}", env=env, code=None)["tls"]

    secret.path.chmod(0o644)
    found = doctor(addr, 8, "--token-file", secret.path, env=env)
    assert found["token"].startswith("ok: the store accepts the token")
    assert "warning: every user may read" in found["token"]


def test_a_store_without_tokens_is_not_said_to_accept_one(start_store, doctor, network, tmp_path):
    first, second = network.add_host("first")[1], network.add_host("second")[1]
    start_store("--insecure", listen=["0.0.0.0:29600"], via=first)
    secret = Secret(tmp_path / "secret")
    for token in None, secret.text, secret.token("job"):
        found = doctor("first", 8, env={"MUSTER_TOKEN": token}, via=second)
        assert found["token"].startswith("warning: the store asks for none")


@pytest.mark.parametrize("token", [None, "known0only0to0the0launchers"])
def test_a_private_store_is_checked_from_another_node(launchers, doctor, network, token):
    first, second = network.add_host("first")[1], network.add_host("second")[1]
    flags = "--rdzv-endpoint=first:29400", "--rdzv-id=job", "--no-python"
    env = {"MUSTER_TOKEN": token}
    launchers.start(*flags, script="echo up; await go", via=first, env=env).wait_for_output("^up")
    found = doctor("first:29400", 8, via=second, env=env)
    assert found["address"].startswith("ok: first:29400 leads to")
    assert found["token"].startswith("ok" if token else "note")
    if token:
        assert doctor("first:29400", 8, via=second, code=DENIED)["token"].startswith("failure")


def test_certificates_that_are_about_to_expire(start_store, doctor, tmp_path):
    own, stores = (Certificate(tmp_path / f"{n}", ("-days 30", f"-days {n}")) for n in (1, 2))
    store = start_store(*stores.flags, "--tls-client-ca", own.cert)
    env = {"MUSTER_TLS_CA": stores.cert, "MUSTER_TLS_CERT": own.cert, "MUSTER_TLS_KEY": own.key}
    first, second = doctor(f"tls://localhost:{store.port}", 8, env=env)["tls"].splitlines()
    assert re.match(r"warning: the certificate in MUSTER_TLS_CERT expires in 2[34]", first)
    assert re.match(r"warning: the certificate of tls://localhost.* expires in 4[78]", second)


def test_no_store_a_wrong_token_an_unknown_job_and_a_standby_differ(processes, doctor, tmp_path):
    secret = Secret(tmp_path / "secret")
    env = {"MUSTER_TOKEN": secret.text}
    with contextlib.closing(Loopback()) as host:
        etcd = Etcd(processes, tmp_path, [host], *QUICK)
        stores = Replicas(processes, etcd, [host] * 2, "--token-file", secret.path, lease=600)
        leader, (standby,) = stores.leader(), stores.standbys()
        said = standby.ctl("status", "typo", env=env, code=ABSENT).err
        assert 'no job named "typo"; `storectl jobs`' in said
        said = standby.ctl("status", env={"MUSTER_TOKEN": "wrong"}, code=DENIED).err
        assert "token" in said

        nowhere = f"127.0.0.1:{host.port()}"
        found = doctor(f"{nowhere},{leader.addr}", 8, env=env)["address"].splitlines()
        assert [line.split()[:2] for line in found] == [["warning:", nowhere], ["ok:", leader.addr]]

        leader.kill()
        said = leader.ctl("status", env=env, code=NO_STORE).err
        assert f"{leader.addr} refused the connection" in said
        assert "check the address" in said
        said = standby.ctl("status", env=env, code=STANDBY).err
        assert f"{standby.addr} is a standby and names {leader.addr} as the leader" in said
        found = doctor(stores.addr, "--timeout=500ms", env=env, code=STANDBY)
        assert "is a standby" in found["address"]
        stores.close()
