"""Folders that a store must not use. It says why, and leaves them as they are."""

import contextlib
import sqlite3
import stat

import pytest

from support import SANITIZED

VALUE = b"a value that is easy to find"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def refusal(processes, folder):
    flags = "--listen", "127.0.0.1:0", "--data-dir", folder
    return processes.run(SANITIZED / "bin/musterd", *flags, code=1).err


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def rot(data):
    assert VALUE in data
    return data.replace(VALUE, VALUE.replace(b"easy", b"eesy"))


def execute(statement):
    def damage(folder):
        with contextlib.closing(sqlite3.connect(folder / "journal.db")) as database:
            database.executescript(statement)

    return damage


def remove(name):
    return lambda folder: (folder / name).unlink()


@pytest.mark.parametrize(
    ("end", "damage", "words"),
    [
        ("stop", execute("PRAGMA user_version = 2"), "format 2, which is newer"),
        ("stop", execute("PRAGMA application_id = 7"), "not a journal of Muster's"),
        ("stop", execute("DROP TABLE records"), "no such table"),
        ("stop", rewrite("journal.db", lambda data: data[: len(data) // 2]), "malformed"),
        ("stop", rewrite("journal.db", lambda data: b"notes\n" * 999), "not a database"),
        ("stop", remove("journal.db"), "missing or empty"),
        ("kill", rewrite("journal.db", lambda data: b""), "missing or empty"),
        ("kill", rewrite("journal.db-wal", rot), "journal.db-wal is missing or spoilt"),
        ("kill", remove("journal.db-wal"), "journal.db-wal is missing or spoilt"),
    ],
)
def test_a_newer_or_damaged_folder(store, processes, end, damage, words):
    store.ctl("set", "--job", "job", "k", VALUE)
    getattr(store, end)()
    damage(store.folder)
    before = contents(store.folder)
    message = refusal(processes, store.folder)
    assert words in message
    assert f'"{store.folder}"' in message
    assert contents(store.folder) == before


def test_a_log_whose_end_was_torn_is_no_damage(store):
    store.ctl("set", "--job", "job", "k", "v")
    store.kill()
    rewrite("journal.db-wal", lambda data: data + data[-5000:])(store.folder)
    rewrite("tally", lambda data: b"9" + data[1:])(store.folder)
    store.start()
    assert store.ctl("get", "--job", "job", "k").out == "v\n"


def test_the_longest_path_that_sqlite_takes(start_store, processes, tmp_path):
    parent = tmp_path.resolve() / ("a" * 150) / ("b" * 150)
    name = "c" * (493 - len(bytes(parent)) - 1)
    start_store("--data-dir", parent / name).ctl("set", "--job", "job", "key", "value")
    assert "has 494 bytes, but SQLite takes 493" in refusal(processes, parent / f"{name}c")


def test_a_second_store_on_the_same_folder(store, processes):
    store.ctl("set", "--job", "job", "k", "v")
    message = refusal(processes, store.folder)
    assert "in use by another musterd" in message
    assert "listening" not in message
    store.crash_and_restart()
    assert store.ctl("get", "--job", "job", "k").out == "v\n"


@pytest.mark.parametrize(
    ("path", "cause"), [("file/data", "Not a directory"), ("x" * 5000, "long")]
)
def test_a_path_that_cannot_be_a_folder(processes, tmp_path, path, cause):
    (tmp_path / "file").touch()
    assert cause in refusal(processes, tmp_path / path)


@pytest.mark.parametrize("path", ["deep/er/still/", "file:odd name?mode=memory"])
def test_a_new_folder_is_its_owner_s_alone(start_store, tmp_path, path):
    start_store("--data-dir", path, cwd=tmp_path).ctl("set", "--job", "job", "k", "v")
    folder = tmp_path / path
    modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in folder.iterdir()}
    assert modes == dict.fromkeys(["ballast", "journal.db", "journal.db-wal", "tally"], 0o600)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
