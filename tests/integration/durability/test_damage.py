"""A damaged record sets its own job aside, and `storectl salvage` gets back what is whole."""

import contextlib
import json
import sqlite3

import pytest

import muster
from support import PATIENCE

STORE, JOB, SESSION, GENERATION, CLAIM = 1, 3, 4, 5, 6  # Kinds of records.


def fill(store):
    for job in "hurt", "sound":
        with muster.connect(store.addr, job, timeout=PATIENCE) as keys:
            keys.multi_set({"first": f"{job} one", "second": f"{job} two"})
            keys.queue_push("queue", f"{job} head")
            keys.queue_push("queue", f"{job} tail")


def rot(store, old, new):
    store.stop()
    file = store.folder / "journal.db"
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new))
    store.start()


def execute(store, statement, *values):
    store.stop()
    with contextlib.closing(sqlite3.connect(store.folder / "journal.db")) as database, database:
        assert database.execute(statement, values).rowcount > 0
    store.start()


def spoil_oldest(store, kind):
    oldest = "SELECT min(key) FROM records WHERE substr(key, 1, 1) = ?"
    execute(store, f"UPDATE records SET checksum = 1 WHERE key = ({oldest})", bytes([kind]))


def states(store):
    return {job["name"]: job["state"] for job in store.status()["jobs"]}


def salvage(store, job):
    return json.loads(store.ctl("salvage", "--json", job).out)


def test_the_job_is_set_aside_loudly_and_the_others_are_served(store):
    fill(store)
    rot(store, b"hurt one", b"hurt 0ne")
    for _ in range(2):
        store.process.wait_for_output('job "hurt" is set aside')
        assert states(store) == {"hurt": "damaged", "sound": "idle"}
        assert "does not match its checksum" in store.ctl("status", "hurt").out
        assert "storectl salvage" in store.ctl("set", "--job=hurt", "k", "v", code=1).err
        with pytest.raises(muster.Error, match="set aside"):
            muster.join(store.addr, "hurt", 1, timeout=PATIENCE)
        assert store.ctl("get", "--job=sound", "first").out == "sound one\n"
        store.ctl("set", "--job=sound", "third", "v")
        store.crash_and_restart()


@pytest.mark.parametrize(
    ("old", "lost", "keys", "head"),
    [
        (b"hurt one", "first", [b"second"], b"hurt head"),
        (b"hurt head", "queue", [b"first", b"second"], b"hurt tail"),
    ],
)
def test_salvage_keeps_what_is_whole_for_good(store, old, lost, keys, head):
    fill(store)
    rot(store, old, old.upper())
    assert salvage(store, "hurt") == {"kept": 3, "lost": 1, "lost_names": [lost]}
    store.crash_and_restart()
    assert states(store) == {"hurt": "idle", "sound": "idle"}
    with muster.connect(store.addr, "hurt", timeout=PATIENCE) as job:
        assert (job.list_keys(), job.get("second")) == (keys, b"hurt two")
        assert job.queue_pop("queue") == head
    assert "no damaged job" in store.ctl("salvage", "hurt", code=3).err
    assert "name the job" in store.ctl("salvage", code=2).err


@pytest.mark.parametrize("kind", [JOB, SESSION, GENERATION, CLAIM])
def test_of_two_running_jobs_only_one_is_stopped(store, worlds, kind):
    (hurt,), (sound,) = worlds(1, job="hurt"), worlds(1, job="sound")
    hurt.job_keys.set("step", "7")
    spoil_oldest(store, kind)
    sound.barrier()
    with pytest.raises(muster.Error, match="set aside"):
        hurt.barrier()
    assert "1 of its keys and queue items kept, 0 lost" in store.ctl("salvage", "hurt").out
    store.crash_and_restart()
    (again,) = worlds(1, job="hurt")
    assert again.job_keys.get("step") == b"7"
    assert states(store) == {"hurt": "running", "sound": "running"}


def test_the_store_s_own_record_harms_no_job(store, worlds):
    (world,) = worlds(1)
    spoil_oldest(store, STORE)
    world.barrier()


def test_keys_that_have_lost_their_job_get_a_name(store):
    fill(store)
    lose = "DELETE FROM records WHERE substr(key, 1, 1) = ? AND instr(value, ?)"
    execute(store, lose, bytes([JOB]), b"hurt")
    (name,) = states(store).keys() - {"sound"}
    assert salvage(store, name)["kept"] == 4
    store.crash_and_restart()
    assert store.ctl("get", "--job", name, "first").out == "hurt one\n"


def test_a_backup_carries_the_damaged_job_along(store, start_store, tmp_path):
    fill(store)
    rot(store, b"hurt one", b"hurt 0ne")
    store.ctl("backup", tmp_path / "backup")
    assert b"hurt 0ne" in (tmp_path / "backup").read_bytes()
    other = start_store()
    other.ctl("restore", tmp_path / "backup")
    assert states(other) == {"hurt": "damaged", "sound": "idle"}
    assert salvage(other, "hurt")["lost_names"] == ["first"]
    assert other.ctl("get", "--job=hurt", "second").out == "hurt two\n"


def overwrite_page(folder, needle):
    data = (folder / "journal.db").read_bytes()
    start = data.index(needle) // 4096 * 4096
    (folder / "journal.db").write_bytes(data[:start] + bytes(4096) + data[start + 4096 :])


def test_a_folder_with_a_bad_page_is_saved_as_a_backup(store, start_store, tmp_path):
    fill(store)
    values = {f"{i:03}": f"<{i}>".encode() * 100 for i in range(100)}
    with muster.connect(store.addr, "large", timeout=PATIENCE) as job:
        job.multi_set(values)
    command = "salvage", "--data-dir", store.folder, tmp_path / "saved"
    assert "in use by another musterd" in store.ctl(*command, code=1).err
    store.stop()
    overwrite_page(store.folder, b"<50>")
    before = {path: path.read_bytes() for path in store.folder.iterdir()}
    assert "whole records" in store.ctl(*command).out
    assert "File exists" in store.ctl(*command, code=1).err
    assert {path: path.read_bytes() for path in store.folder.iterdir()} == before

    other = start_store()
    other.ctl("restore", tmp_path / "saved")
    assert states(other) == {"hurt": "idle", "sound": "idle", "large": "damaged"}
    result = salvage(other, "large")
    assert 0 < result["lost"] == 100 - result["kept"] < 12
    with muster.connect(other.addr, "large", timeout=PATIENCE) as job:
        names = job.list_keys()
        assert job.multi_get(names) == [values[name.decode()] for name in names]


def test_salvage_tells_of_lost_commits(store, start_store, tmp_path):
    fill(store)
    store.stop()
    store.start()
    store.ctl("set", "--job=sound", "first", "only in the log")
    store.kill()
    (store.folder / "journal.db-wal").unlink()
    saved = tmp_path / "saved"
    assert "commits are lost" in store.ctl("salvage", "--data-dir", store.folder, saved).out
    other = start_store()
    other.ctl("restore", saved)
    assert other.ctl("get", "--job=sound", "first").out == "sound one\n"
