"""Records what this version promises. `./dev record` runs it under pytest, for the fixtures."""

import base64
import contextlib
import json

import pytest

import muster
from compatibility import abi, conversations, promises
from compatibility.recording import Tape
from support import BUILD, ROOT, wait_until, wire
from support.durable import DurableStore
from support.etcd import Etcd, Loopback, Replicas
from support.formats import write_state
from support.releases import FOLDER


@pytest.fixture(scope="module")
def release():
    folder = FOLDER / muster.__version__
    if folder.exists():
        pytest.exit(f"{folder} exists; raise the version, or delete it if it was never released", 1)
    for part in "native", "sqlite", "etcd":
        (folder / part).mkdir(parents=True)
    return folder


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def record_abi(release):
    abi.write(abi.describe(BUILD / "lib/libmuster.so"), release / "libmuster.abi")


def record_promises(release, processes, start_store, tmp_path):
    pages = ROOT / "README.md", *ROOT.glob("docs/*.md")
    words = promises.code_words({page.name: page.read_text() for page in pages})
    lines = sorted(promises.gather(processes, start_store, tmp_path))
    write_lines(release / "promises.txt", (x for x in lines if promises.is_shown(x, words)))


def record_conversations(release, start_store):
    (release / "native/muster.desc").write_bytes(wire.descriptor())
    paths = {talk: f"native/{talk.__name__}.txt" for talk in conversations.NATIVE}
    for talk, path in {**paths, conversations.tcpstore: "tcpstore.txt"}.items():
        with contextlib.closing(Tape(start_store("--torch-listen", "127.0.0.1:0"))) as tape:
            talk(tape)
        write_lines(release / path, tape.lines)


def record_data_folder(release, processes):
    target = release / "sqlite"
    store = DurableStore(processes, target / "data")
    write_state(store, target / "transcript")
    store.ctl("backup", target / "backup")
    store.stop()
    # A crash leaves a log, which must open too.
    store.start()
    store.ctl("set", "--job", "last", "key", "only in the log")
    store.kill()
    store.close()


def record_etcd_dump(release, processes, tmp_path):
    with contextlib.closing(Loopback()) as host:
        etcd = Etcd(processes, tmp_path, [host])
        (store,) = Replicas(processes, etcd, [host])
        write_state(store, release / "etcd/transcript")
        # Enough waste to call for a snapshot, so that there is one, and a log after it.
        with wire.Caller(store.addr, job="last") as caller:
            caller.ask(set={"keys": [b"waste"], "values": [bytes(2 << 20)]})
            caller.ask(remove={"key": b"waste"})
        wait_until(lambda: sum(map(len, etcd.dump().values())) < 1 << 20, "a snapshot")
        store.ctl("set", "--job", "last", "key", "only in the log")
        store.stop()
        dump = {key: base64.b64encode(value).decode() for key, value in etcd.dump().items()}
    write_lines(release / "etcd/keys.json", [json.dumps(dump, indent=1)])
