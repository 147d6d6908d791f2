"""Where a store keeps its state when it is not told."""

import socket

import pytest

from support import SANITIZED, program

MUSTERD = SANITIZED / "bin/musterd"


@pytest.fixture
def port(launchers):
    return launchers.reserve_port()


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_STATE_HOME")
    return tmp_path / "home"


@pytest.fixture
def ask(processes):
    """Starts a store, runs one storectl command against it, and kills it."""

    def run(addr, *words, env=None, **options):
        store = processes.start(MUSTERD, "--listen", addr, env=env, **options)
        store.wait_for_output("listening on")
        command = program("storectl"), "--addr", addr, "--job=job", *words
        out = processes.run(*command, **options).out
        store.reap()
        return out.strip()

    return run


@pytest.mark.parametrize(
    ("env", "folder"),
    [
        ({}, "home/.local/state/muster/{name}"),
        ({"XDG_STATE_HOME": "relative"}, "home/.local/state/muster/{name}"),
        ({"XDG_STATE_HOME": "{tmp}/xdg"}, "xdg/muster/{name}"),
        ({"XDG_STATE_HOME": "{tmp}/xdg", "STATE_DIRECTORY": "{tmp}/one:{tmp}/two"}, "one"),
    ],
)
def test_keys_survive_in_the_default_folder(ask, home, tmp_path, port, env, folder):
    env = {name: value.format(tmp=tmp_path) for name, value in env.items()}
    ask(f"127.0.0.1:{port}", "set", "key", "value", env=env, cwd=tmp_path)
    assert ask(f"localhost:{port}", "get", "key", env=env, cwd=tmp_path) == "value"
    folder = tmp_path / folder.format(name=f"{socket.gethostname()}_127.0.0.1_{port}")
    assert list(tmp_path.rglob("journal.db")) == [folder / "journal.db"]
    assert folder.stat().st_mode & 0o777 == 0o700


def test_each_address_has_a_state_of_its_own(ask, launchers, tmp_path, port):
    (tmp_path / "other").mkdir()
    places = [
        (f"127.0.0.1:{port}", tmp_path),
        (f"127.0.0.2:{port}", tmp_path),
        (f"127.0.0.1:{launchers.reserve_port()}", tmp_path),
        ("unix:socket", tmp_path),
        ("unix:socket", tmp_path / "other"),
    ]
    for count in "1", "2":
        assert [ask(addr, "add", "key", 1, cwd=cwd) for addr, cwd in places] == [count] * 5


@pytest.mark.parametrize("flag", ["--in-memory", "--private=job"])
def test_a_store_in_memory_writes_nothing(processes, home, port, flag):
    addr = f"127.0.0.1:{port}"
    processes.start(MUSTERD, "--listen", addr, flag).wait_for_output("listening on")
    processes.run(program("storectl"), "--addr", addr, "--job=job", "set", "key", "value")
    assert not home.exists()


@pytest.mark.parametrize(
    ("addr", "env", "cause"),
    [
        ("127.0.0.1:0", {}, "no lasting address"),
        ("127.0.0.1:{}", {"HOME": None}, "HOME holds an absolute path"),
        ("127.0.0.1:{}", {"HOME": "/dev/null"}, "Not a directory"),
    ],
)
def test_without_a_folder_it_stops_and_names_the_flags(processes, home, port, addr, env, cause):
    log = processes.run(MUSTERD, "--listen", addr.format(port), env=env, code=1).err
    assert all(words in log for words in (cause, "--data-dir", "--in-memory"))
    assert "listening on" not in log


@pytest.mark.parametrize("flag", ["--data-dir=state", "--etcd=http://127.0.0.1:1"])
def test_in_memory_excludes_a_journal(processes, tmp_path, flag):
    command = MUSTERD, "--listen=127.0.0.1:0", "--in-memory", flag
    assert f"but {flag.split('=')[0]} keeps" in processes.run(*command, code=2, cwd=tmp_path).err
