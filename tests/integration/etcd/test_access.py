"""TLS and credentials, towards etcd and between the stores and their clients."""

import pytest

import muster
from support import PATIENCE, SANITIZED
from support.security import Certificate, replace

JOB = "--job", "job", "--timeout", PATIENCE
PASSWORD = "open: sesame"


@pytest.fixture
def refusal(processes, prefix):
    def run(etcd, *flags):
        flags = "--listen=127.0.0.1:0", "--etcd", etcd.urls, "--etcd-prefix", prefix, *flags
        return processes.run(SANITIZED / "bin/musterd", *flags, code=1).err

    return run


def test_tls_with_certificates_on_both_sides(start_etcd, start_stores, refusal, tmp_path):
    ours, other = Certificate(tmp_path / "ours"), Certificate(tmp_path / "other")
    flags = f"--cert-file={ours.cert}", f"--key-file={ours.key}", f"--trusted-ca-file={ours.cert}"
    etcd = start_etcd(*flags, "--client-cert-auth", scheme="https")
    identity = f"--etcd-cert={ours.cert}", f"--etcd-key={ours.key}"
    for wrong in (
        identity,
        (f"--etcd-ca={other.cert}", *identity),
        (f"--etcd-ca={ours.cert}", f"--etcd-cert={ours.cert}", f"--etcd-key={other.key}"),
        (f"--etcd-ca={ours.cert}",),
    ):
        assert "check --etcd-ca, --etcd-cert and --etcd-key" in refusal(etcd, *wrong)
    (store,) = start_stores(etcd, 1, f"--etcd-ca={ours.cert}", *identity)
    assert store.ctl("add", *JOB, "n").out == "1\n"


def test_a_user_who_may_touch_only_the_prefix(start_etcd, start_stores, refusal, prefix, tmp_path):
    etcd = start_etcd("--bcrypt-cost=4")
    login = tmp_path / "login"
    login.write_text(f"muster:{PASSWORD}\n")
    flag = f"--etcd-login-file={login}"
    assert "authentication is not enabled" in refusal(etcd, flag)
    for command in (
        ("user", "add", "root:root"),
        ("user", "add", "muster", f"--new-user-password={PASSWORD}"),
        ("role", "add", "muster"),
        ("role", "grant-permission", "muster", "--prefix", "readwrite", prefix),
        ("user", "grant-role", "muster", "muster"),
        ("auth", "enable"),
    ):
        etcd.ctl(*command)
    assert "--etcd-login-file must name one" in refusal(etcd)
    assert "permission denied" in refusal(etcd, flag, "--etcd-prefix=/elsewhere")
    login.write_text("muster:wrong-sesame")
    message = refusal(etcd, flag)
    assert "invalid user ID or password" in message
    assert "sesame" not in message

    login.write_bytes(f"\ufeffmuster:{PASSWORD}\r\n".encode())
    (store,) = start_stores(etcd, 1, flag)
    assert store.ctl("add", *JOB, "n").out == "1\n"

    # A new password voids the store's tokens.
    replace(login, "muster:new sesame\n")
    etcd.ctl("--user=root:root", "user", "delete", "muster")
    etcd.ctl("--user=root:root", "user", "add", "muster", "--new-user-password=new sesame")
    etcd.ctl("--user=root:root", "user", "grant-role", "muster", "muster")
    assert store.ctl("add", *JOB, "n").out == "2\n"
    assert "sesame" not in store.log


def test_a_standby_cannot_talk_a_client_out_of_tls(
    etcd, start_stores, start_store, prefix, tmp_path
):
    certificate = Certificate(tmp_path / "certificate")
    flags = "--etcd", etcd.urls, "--etcd-prefix", prefix, *certificate.flags
    (plain,) = start_stores(etcd, 1)
    standbys = [start_store(*flags) for _ in range(2)]
    options = {"tls_ca": certificate.cert}
    with pytest.raises(muster.Error, match=f"tls://{plain.addr}"):
        muster.connect(standbys[0].addr, "job", timeout=1, **options).add("n", 1)

    plain.stop()
    for count, standby in enumerate(standbys, 1):
        with muster.connect(standby.addr, "job", timeout=PATIENCE, **options) as keys:
            assert keys.add("n", 1) == count
    assert etcd.dump(prefix)["meta/leader"].decode() in [each.addr for each in standbys]
