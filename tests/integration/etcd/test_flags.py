"""What musterd makes of its --etcd flags before any etcd has answered."""

from pathlib import Path

import pytest

from support import SANITIZED
from support.etcd import Replica

URL = "--etcd=http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--etcd=, ,"], 2, "give a URL such as"),
        (["--etcd=ftp://127.0.0.1"], 2, "is not etcd's address"),
        (["--etcd=http://127.0.0.1:2379/v3"], 2, "is not etcd's address"),
        (["--etcd=http://127.0.0.1:99999"], 2, "is not etcd's address"),
        (["--etcd=unix:etcd.sock"], 2, "is not etcd's address"),
        (["--etcd=http://root:sesame@127.0.0.1:1"], 2, "--etcd-login-file"),
        ([URL] * 10, 2, "at most 9 URLs"),
        ([URL, "--data-dir=data"], 2, "give one of them"),
        ([URL, "--etcd-lease=1500ms"], 2, "whole seconds"),
        ([URL, "--etcd-lease=0"], 2, "whole seconds"),
        ([URL, "--etcd-prefix="], 2, "is not a prefix"),
        ([URL, "--etcd-prefix=a b"], 2, "is not a prefix"),
        ([URL, "--etcd-compact=often"], 2, "auto, always or never"),
        ([URL, "--advertise=0.0.0.0:29600"], 2, "names no host"),
        ([URL, "--etcd-ca=ca.pem"], 2, "start it with https://"),
        ([URL, "--etcd-key=key.pem"], 2, "add --etcd-cert"),
        (["--etcd=etcd.invalid", "--etcd-login-file=login"], 2, "the password in clear"),
        (["--etcd-lease=9"], 2, "add --etcd URL"),
        (["--etcd=https://127.0.0.1:1", "--etcd-ca=absent"], 1, 'cannot read "absent"'),
        ([URL, "--etcd-login-file=absent"], 1, 'cannot read "absent"'),
        ([URL, "--etcd-login-file=."], 1, "Is a directory"),
        ([URL, "--etcd-login-file=login"], 1, "one line of USER:PASSWORD"),
    ],
)
def test_a_wrong_flag_is_refused_with_a_remedy(processes, tmp_path, flags, code, words):
    (tmp_path / "login").write_text("sesame\n")
    command = SANITIZED / "bin/musterd", "--listen=127.0.0.1:0", *flags
    message = processes.run(*command, code=code, cwd=tmp_path).err
    assert words in message
    assert "sesame" not in message


def test_what_is_not_etcd_is_refused(processes, start_store):
    web = start_store("--http", "127.0.0.1:0").process.wait_for_output(r"http://[\d.:]+")[0]
    command = SANITIZED / "bin/musterd", "--listen=127.0.0.1:0", "--etcd", web
    assert "needs the client port of etcd 3.4" in processes.run(*command, code=1).err


def test_urls_may_be_written_loosely_and_absent_members_are_passed_over(processes, host, etcd):
    urls = f" 127.0.0.1:{host.port()} ,, {etcd.urls.upper()}/ ,"
    proxy = {"http_proxy": f"http://127.0.0.1:{host.port()}", "no_proxy": None, "NO_PROXY": None}
    store = Replica(processes, host, "--etcd", urls, "--etcd-prefix", "/loose", env=proxy)
    store.process.wait_for_output("ready: ")
    assert etcd.dump("/loose/")["meta/leader"].decode() == store.addr
    store.stop()


def test_a_store_without_its_etcd_says_so_and_can_be_stopped(processes, host):
    url = f"http://127.0.0.1:{host.port()}"
    store = Replica(processes, host, "--etcd", url, "--etcd-lease", 1)
    store.process.wait_for_output(f"etcd at {url} is out of reach")
    assert "is out of reach" in store.ctl("status", code=4).err
    store.stop()


def test_other_modes_do_not_load_libcurl(store):
    assert "libcurl" not in Path(f"/proc/{store.process.pid}/maps").read_text()
