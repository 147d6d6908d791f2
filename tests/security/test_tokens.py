"""Making, presenting, rotating and losing tokens."""

import contextlib
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from support import PATIENCE, program, wait_until
from support.durable import DurableStore
from support.security import reload, replace, sign
from support.standins import WallClock

NEW_SECRET = "7b0e5c2a9d4f1836"


def refusal(store, token, job="job"):
    """Why the token does not open the job's keys, or None if it does."""
    try:
        with muster.connect(store.addr, job, token=token, timeout=PATIENCE) as keys:
            keys.check(["key"])
    except muster.Error as error:
        assert error.status == "DENIED"
        return str(error)
    return None


@pytest.mark.parametrize("job", ["llama", "a.b ~7e/\n'$(x)é", "-" + "é" * 127])
def test_storectl_signs_as_documented_and_the_token_needs_no_quoting(store, secret, job):
    token = secret.token(job)
    assert token == sign(secret.text, job)
    assert secret.token(job, "--read-only") == sign(secret.text, job, "ro")
    assert json.loads(secret.token(job, "--json")) == {"token": token}
    assert re.fullmatch(r"[\w.~-]+", token, re.ASCII)
    assert refusal(store, token, job) is None


def test_a_token_can_last_longer_than_any_timeout(secret):
    before = time.time()
    expires = int(secret.token("job", "--expires", "365d").split(".")[3])
    assert before <= expires - 365 * 86400 <= time.time() + 1


@pytest.mark.parametrize(
    ("words", "code", "complaint"),
    [
        (["job"], 2, "--token-file"),
        (["--token-file=secret"], 2, "name of the token's job"),
        (["--token-file=secret", "j" * 256], 2, "1 to 255 bytes"),
        (["--token-file=secret", "--expires=0", "job"], 2, "useless"),
        (["--token-file=secret", "--expires=soon", "job"], 2, "not a duration"),
        (["--token-file=./absent", "job"], 1, "No such file"),
        (["--token-file=token", "job"], 1, "holds a job's token"),
    ],
)
def test_storectl_token_says_what_is_wrong(processes, secret, tmp_path, words, code, complaint):
    (tmp_path / "token").write_text(secret.token("job"))
    result = processes.run(program("storectl"), "token", *words, cwd=tmp_path, code=code)
    assert (complaint in result.err, result.out) == (True, "")


def test_a_token_in_the_wrong_place_is_not_repeated(processes, store, secret):
    token = secret.token("job")
    for result in (
        store.ctl("status", "--token-file", token, code=2),
        store.ctl("status", f"--token={token}", code=2),
        processes.run(program("musterd"), f"--secret={token}", code=2),
        processes.run(program("muster-run"), f"--token={token}", "train.py", code=2),
        processes.run(program("storectl"), f"--addr={token}@{store.addr}", "status", code=2),
        store.ctl("status", env={"MUSTER_TOKEN": f"{token}\x1b"}, code=2),
    ):
        assert token[-20:] not in result.err
    with pytest.raises(muster.Error) as caught:
        muster.connect(store.addr, "job", token=f"{token}\0")
    assert token[:10] not in str(caught.value)


def test_status_shows_a_jobs_token_its_job_and_the_admin_all(store, secret):
    for job in ("ours", "theirs"):
        store.ctl("set", "--job", job, "key", "value", env={"MUSTER_TOKEN": secret.token(job)})

    def seen(*words, **options):
        jobs = json.loads(store.ctl("status", "--json", *words, **options).out)["jobs"]
        return [job["name"] for job in jobs]

    ours = {"MUSTER_TOKEN": secret.token("ours", "--read-only")}
    assert seen(env=ours) == ["ours"]
    assert seen(env={"MUSTER_TOKEN": secret.token("not begun")}) == []
    assert seen(env={"MUSTER_TOKEN": secret.text}) == ["ours", "theirs"]
    assert seen("--token-file", secret.path, env=ours) == ["ours", "theirs"]
    assert seen(env={"MUSTER_TOKEN_FILE": secret.path, **ours}) == ["ours"]
    assert seen(env={"MUSTER_TOKEN_FILE": secret.path, "MUSTER_TOKEN": ""}) == ["ours", "theirs"]
    real, invented = (store.ctl("status", job, env=ours, code=5) for job in ("theirs", "nobody"))
    assert real.err.replace("theirs", "nobody") == invented.err
    assert "needs a token" in store.ctl("status", code=5).err


FORMS = {
    "bare": b"%s",
    "CRLF": b"%s\r\n",
    "CR": b"# old Mac\r%s\r",
    "byte-order mark": b"\xef\xbb\xbf%s\r\n",
    "mark and comment": b"\xef\xbb\xbf# caf\xc3\xa9\r\n\r\n%s\r\n\r\n",
    "padded": b"\n \t%s \t\n\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(start_store, secret, tmp_path, form):
    secret.path.write_bytes(FORMS[form] % secret.text.encode())
    store = start_store("--token-file", secret.path)
    token = secret.token("job")
    assert token == sign(secret.text, "job")
    (tmp_path / "token").write_bytes(FORMS[form] % token.encode())
    with muster.connect(store.addr, "job", token_file=tmp_path / "token") as keys:
        assert keys.add("key", 1) == 1
    assert refusal(store, f"\ufeff {token}\r\n") is None
    assert refusal(store, "# old Mac") is not None


BAD_FILES = {
    "empty": (b"", "is empty"),
    "comments": (b"# hush-hush\n\n", "is empty"),
    "UTF-16": ("hush-hush".encode("utf-16"), "UTF-16"),
    "binary": (b"# raw\r\n\r\nhush-hush\0\x81", "line 3 has a character that is not printable"),
    "no-break space": ("hush-hush\xa0".encode(), "at byte 10"),
    "long": (b"hush-hush" * 200, "longer than the limit"),
    "many": (b"hush-hush-1a2b3c4d\n" * 9, "more than 8 lines"),
    "huge": (b"hush-hush\n" * 9999, "too large"),
    "a title": (b"The hush-hush 4a7f1c secret\n7b0e5c2a9d4f1836", "line 1 does not look like"),
    "a title in one word": (b"#\nhush-hush-cluster-2026\n7b0e5c2a9d4f1836", "line 2 does not look"),
    "a rule": (b"7b0e5c2a9d4f1836\n" + b"=" * 40, "line 2 does not look like a secret"),
    "short": (b"hush1a2b3c", "short enough to guess"),
    "a job's": (sign("secret", "hush-hush").encode(), "holds a job's token"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_an_unusable_secret_stops_the_store_without_being_shown(processes, secret, kind):
    content, complaint = BAD_FILES[kind]
    secret.path.write_bytes(content)
    flags = "--listen=127.0.0.1:0", "--insecure", "--token-file", secret.path
    log = processes.run(program("musterd"), *flags, code=1).err
    assert complaint in log
    assert "hush" not in log.replace(str(secret.path), "")


def test_a_title_signs_no_token_and_is_no_clients_token(processes, store, secret, tmp_path):
    (titled := tmp_path / "titled").write_text(f"Muster production secret\n{secret.text}\n")
    signing = processes.run(program("storectl"), "token", "--token-file", titled, "job", code=1)
    for result in (signing, store.ctl("status", "--token-file", titled, code=2)):
        assert "line 1 does not look like a secret" in result.err


def test_a_running_job_lives_through_a_rotation(store, secret, worlds, tmp_path):
    old, new = secret.token("job"), sign(NEW_SECRET, "job")
    (token_file := tmp_path / "token").write_text(old)
    first, second = worlds(2, token_file=token_file)
    with ThreadPoolExecutor() as pool, muster.connect(store.addr, "job", token=old) as stale:
        barrier = pool.submit(first.barrier)
        replace(secret.path, f"{NEW_SECRET}\n{secret.text}\n")
        reload(store, "reloaded the secrets; 0 connections")
        assert secret.token("job") == new
        assert [refusal(store, each) for each in (old, new, secret.text, NEW_SECRET)] == [None] * 4
        assert stale.add("key", 1) == 1

        replace(token_file, new)
        replace(secret.path, NEW_SECRET)
        store.process.wait_for_output("reloaded the secrets; 3 connections")  # With no signal.
        second.barrier()
        barrier.result()
        with pytest.raises(muster.Error, match="token is wrong"):
            stale.add("key", 1)
    assert first.job_keys.get("key") == b"1"
    assert refusal(store, old) and refusal(store, secret.text)


def test_expiry_ends_a_member_unless_its_file_was_renewed(start_store, secret, tmp_path):
    clock = WallClock(tmp_path / "clock", 0)
    store = start_store("--token-file", secret.path, musterd=program("musterd"), env=clock.env)
    brief = secret.token("job", "--expires=1h")
    (token_file := tmp_path / "token").write_text(brief)
    common = {"addr": store.addr, "job": "job", "world_size": 2, "timeout": PATIENCE}
    with ThreadPoolExecutor() as pool:
        joining = pool.submit(muster.join, rank=1, token=brief, lease=3, **common)
        renewed = muster.join(rank=0, token_file=token_file, lease=PATIENCE, **common)
        replace(token_file, secret.token("job"))
        doomed = joining.result()
    clock.set(3602)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(renewed.leave)
        cleanup.callback(doomed.leave)
        with pytest.raises(muster.Error, match=r"expired at \d+-\d+-\d+ [\d:]+ UTC") as caught:
            doomed.get("never")
        assert caught.value.status == "DENIED"
        with pytest.raises(muster.PeerLost) as caught:
            renewed.barrier()
        assert caught.value.ranks == [1]
        assert renewed.add("still a member", 1) == 1


def test_a_spoilt_file_changes_nothing_until_it_is_mended(store, secret):
    token = secret.token("job")
    for spoil in (lambda path: replace(path, ""), os.unlink, os.mkfifo):
        spoil(secret.path)
        reload(store, "keeping the old secrets")
        assert refusal(store, token) is None
        assert refusal(store, "") is not None
    replace(secret.path, NEW_SECRET)
    wait_until(lambda: refusal(store, NEW_SECRET) is None, "the new secret")


def test_sessions_outlive_a_crash_and_the_journal_holds_no_token(processes, secret, tmp_path):
    store = DurableStore(processes, tmp_path / "data", "--token-file", secret.path)
    token = secret.token("job")
    world = muster.join(store.addr, "job", 1, token=token, lease=PATIENCE, timeout=PATIENCE)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(store.close)
        cleanup.callback(world.leave)
        world.set("key", "a value to look for")
        store.crash_and_restart()
        world.barrier()
        assert world.get("key") == b"a value to look for"
        store.ctl("backup", tmp_path / "data/backup", "--token-file", secret.path)
        stored = b"".join(file.read_bytes() for file in store.folder.iterdir() if file.is_file())
    assert b"a value to look for" in stored
    for hidden in (secret.text, token[-64:]):
        assert hidden.encode() not in stored
        assert bytes.fromhex(hidden) not in stored
