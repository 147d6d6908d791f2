"""storectl backup and restore."""

import contextlib
import os
import re
import resource
import stat
from pathlib import Path

import pytest

import muster
from support import PATIENCE, program, wait_until

LARGE = os.urandom(3_000_000)  # More than one piece.


def fill(store):
    with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
        keys.multi_set({"small": "v", "large": LARGE})
        keys.queue_push("queue", "item")


def assert_filled(store):
    with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
        assert keys.list_keys() == [b"large", b"small"]
        assert keys.multi_get(["small", "large"]) == [b"v", LARGE]
        assert keys.queue_pop("queue") == b"item"


@pytest.fixture
def backup(start_store, tmp_path):
    """A file made from a store without a journal."""
    source, path = start_store(), tmp_path / "backup"
    fill(source)
    source.ctl("backup", path)
    return path


def test_a_restored_store_has_the_state_for_good(store, backup):
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    store.ctl("restore", backup)
    store.crash_and_restart()
    assert_filled(store)


def test_it_goes_through_a_pipe_and_in_small_frames(store, start_store, tmp_path):
    fill(store)
    (tmp_path / "piped").write_bytes(store.ctl("backup", "-").out_bytes)
    target = start_store("--max-frame-bytes=64K", "--max-value-bytes=32K")
    with (tmp_path / "piped").open("rb") as file:
        target.ctl("restore", "-", stdin=file)
    assert_filled(target)


def test_live_state_is_replaced_only_by_force_and_its_clients_are_told(store, worlds, backup):
    (world,) = worlds(1, job="live")
    assert "holds 1 job, which a restore would end" in store.ctl("restore", backup, code=1).err
    world.barrier()
    store.ctl("restore", "--force", backup)
    with pytest.raises(muster.Error) as caught:
        world.barrier()
    assert caught.value.status == "STATE_LOST"
    assert "a backup was restored" in str(caught.value)
    store.crash_and_restart()
    assert [job["name"] for job in store.status()["jobs"]] == ["job"]


def test_a_job_never_runs_on_from_its_own_past(store, worlds, tmp_path):
    (world,) = worlds(1)
    world.job_keys.add("n", 1)
    store.ctl("backup", tmp_path / "backup")
    world.job_keys.add("n", 1)
    store.ctl("restore", "--force", tmp_path / "backup")
    with pytest.raises(muster.Error) as caught:
        world.job_keys.add("n", 1)
    assert caught.value.status == "STATE_LOST"
    requeued = muster.join(store.addr, "job", 1, attempt=1, timeout=PATIENCE)
    assert requeued.job_keys.get("n") == b"1"
    requeued.leave()


def test_a_bad_file_changes_nothing(store, backup):
    store.ctl("set", "--job", "live", "k", "v")
    good = backup.read_bytes()
    for bad, words in [
        (b"", "not a backup"),
        (b"some notes of mine, and more of them", "not a backup"),
        (good[:-1], "damaged or cut short"),
        (good[:5000] + bytes([good[5000] ^ 1]) + good[5001:], "damaged or cut short"),
        (good[:11] + b"\2" + good[12:], "format 2, which is newer"),
    ]:
        backup.write_bytes(bad)
        assert words in store.ctl("restore", "--force", backup, code=1).err
    assert "No such file" in store.ctl("restore", backup.with_name("absent"), code=1).err
    assert store.ctl("get", "--job", "live", "k").out == "v\n"


def test_a_restore_that_does_not_fit_leaves_the_old_state(store, backup):
    store.ctl("set", "--job", "live", "k", "v")
    resource.prlimit(store.process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    assert "is full" in store.ctl("restore", "--force", backup, code=1).err
    assert store.ctl("get", "--job", "live", "k").out == "v\n"


def test_a_backup_that_fails_leaves_the_last_one(store, backup):
    def cramp():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    before = backup.read_bytes()
    fill(store)
    assert "File too large" in store.ctl("backup", backup, code=1, preexec_fn=cramp).err
    store.kill()
    store.ctl("backup", backup, code=4)
    assert backup.read_bytes() == before
    assert list(backup.parent.glob("backup*")) == [backup]


def test_a_backup_replaces_only_another(store, backup, tmp_path):
    (script := tmp_path / "train.py").write_text("import torch\n")
    assert "exists and is no backup" in store.ctl("backup", script, code=1).err
    assert script.read_text() == "import torch\n"
    store.ctl("--job=later", "set", "key", "a later value")
    store.ctl("backup", backup)
    assert b"a later value" in backup.read_bytes()


def test_only_an_administrator_may(start_store, backup, tmp_path):
    secrets = tmp_path / "secrets"
    secrets.write_text(os.urandom(32).hex())
    secrets.chmod(0o600)
    guarded = start_store("--token-file", secrets)
    as_a_job = {"MUSTER_TOKEN": guarded.ctl("token", "--token-file", secrets, "job").out.strip()}
    guarded.ctl("backup", tmp_path / "other", env=as_a_job, code=5)
    guarded.ctl("restore", backup, env=as_a_job, code=5)
    guarded.ctl("restore", backup, "--token-file", secrets)
    guarded.ctl("backup", tmp_path / "other", "--token-file", secrets)


MIB = 1 << 20


def kibibytes(pid, file, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


def children(store):
    pid = store.process.pid
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def write_many(store, byte):
    with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
        for i in range(64):
            keys.set(f"k{i}", byte * MIB)


@pytest.fixture
def begin_backup(processes, tmp_path):
    """Starts one into a pipe, and returns it with the pipe's other end, which has bytes to read."""

    def begin(store):
        os.mkfifo(tmp_path / "pipe")
        process = processes.start(
            program("storectl"), "--addr", store.addr, "backup", tmp_path / "pipe"
        )
        pipe = (tmp_path / "pipe").open("rb")
        pipe.peek()
        return process, pipe

    return begin


def test_a_backup_streams_one_moment_while_the_store_goes_on(start_store, begin_backup, tmp_path):
    store = start_store(musterd=program("musterd"))  # A sanitizer's own memory would count.
    write_many(store, b"a")
    store.ctl("set", "--job=last", "k", "before")
    process, pipe = begin_backup(store)
    with pipe:
        store.ctl("set", "--job=last", "k", "after")
        store.ctl("del", "--job=job", "k63")
        most = pipe.read(48 * MIB)
        (child,) = children(store)
        assert kibibytes(child, "smaps_rollup", "Private_Dirty") << 10 < 24 * MIB
        assert kibibytes(process.pid, "status", "VmHWM") << 10 < 24 * MIB
        (tmp_path / "backup").write_bytes(most + pipe.read())
    process.finish()
    wait_until(lambda: not children(store))
    store.ctl("restore", "--force", tmp_path / "backup")
    assert store.ctl("get", "--job=last", "k").out == "before\n"
    assert store.ctl("get", "--job=job", "--raw", "k63").out_bytes == b"a" * MIB


def test_a_backup_that_would_take_too_much_memory_is_given_up(start_store, begin_backup):
    store = start_store("--max-memory=400M")
    write_many(store, b"a")
    process, pipe = begin_backup(store)
    with pipe:
        write_many(store, b"b")
        (child,) = children(store)
        wait_until(lambda: ") Z " in Path(f"/proc/{child}/stat").read_text())
        pipe.read()
    process.finish(code=1)
    assert "more than a tenth" in process.err


def test_a_backup_under_way_does_not_keep_the_next_store_out(store, begin_backup):
    fill(store)
    with begin_backup(store)[1]:
        store.crash_and_restart()
    assert_filled(store)


def test_a_restore_whose_answer_is_lost_is_reported_as_it_ended(store, processes, disk, backup):
    store.stop()
    store.start()
    store.ctl("status")
    disk.stall()
    process = processes.start(program("storectl"), "--addr", store.addr, "restore", backup)
    wait_until(disk.is_holding_a_sync)
    store.kill()
    disk.resume()
    store.start()
    code = process.wait(PATIENCE)
    assert code == (0 if store.status()["jobs"] else 1), process.report()
    assert code == 0 or "nothing was restored" in process.err


def test_a_restore_outlasts_the_timeout_of_its_request(store, processes, disk, backup):
    def sockets():
        with contextlib.suppress(FileNotFoundError):
            return {fd.readlink() for fd in Path(f"/proc/{process.pid}/fd").iterdir()}
        return None

    store.ctl("set", "--job=old", "k", "v")
    disk.stall()
    flags = "--addr", store.addr, "--timeout=1s", "--force"
    process = processes.start(program("storectl"), *flags, "restore", backup)
    wait_until(disk.is_holding_a_sync)
    first = sockets()
    wait_until(lambda: sockets() != first)
    disk.resume()
    process.finish()
    assert_filled(store)
