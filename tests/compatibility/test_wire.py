"""The clients of earlier releases get from this store what they got from their own."""

import pytest

from compatibility.recording import Listener, replay, turns
from support import wire
from support.releases import RELEASES, each_release
from support.tcpstore import Op, RawClient


@pytest.mark.parametrize(
    "recording",
    [path for release in RELEASES for path in sorted(release.glob("native/*.txt"))],
    ids=lambda path: f"{path.parents[1].name}-{path.stem}",
)
def test_a_native_conversation_replays(store, recording):
    schema = wire.messages((recording.parent / "muster.desc").read_bytes())
    replay(recording, store.port, Listener(schema))


@each_release
def test_the_tcpstore_conversation_replays(start_store, release):
    store = start_store("--torch-listen", "127.0.0.1:0")
    replay(release / "tcpstore.txt", int(store.addrs[1].rpartition(":")[2]))


@each_release
def test_the_recordings_have_every_request_of(release):
    def sent(path):
        return [data for _, _, sends, data in turns(path) if sends and data != wire.MAGIC]

    fields = wire.messages((release / "native/muster.desc").read_bytes())["Request"]
    frames = [data for path in release.glob("native/*.txt") for data in sent(path)]
    used = {number for data in frames for number in wire.split(data[4:])}
    assert [name for name, field in fields.items() if field["number"] not in used] == []
    assert {data[0] for data in sent(release / "tcpstore.txt")} == set(Op)


def test_the_guard_fails_a_store_that_answers_otherwise(start_store):
    store = start_store("--max-value-bytes=1K", "--torch-listen", "127.0.0.1:0")
    with pytest.raises(AssertionError, match=r"keys.txt:4: Welcome.max_value_bytes .* is 1024"):
        replay(RELEASES[0] / "native/keys.txt", store.port, Listener(wire.schema()))
    port = int(store.addrs[1].rpartition(":")[2])
    with RawClient(port) as other:
        other.ask(Op.SET, b"n", b"1").flush()
    with pytest.raises(AssertionError, match=r"tcpstore.txt:\d+: it was"):
        replay(RELEASES[0] / "tcpstore.txt", port)


JOINED = {"generation": 7, "rank": 3, "master_host": "n0"}
ERROR = {"code": 2, "message": "too late"}


@pytest.mark.parametrize(
    ("changed", "extra", "is_compatible"),
    [
        ({}, wire.field(999, b"a field of a later release"), True),
        ({"joined": JOINED | {"generation": 8}}, b"", True),
        ({"error": ERROR | {"message": "in other words"}}, b"", True),
        ({"error": {"code": 2}}, b"", False),
        ({"error": ERROR | {"code": 3}}, b"", False),
        ({"joined": JOINED | {"rank": 2}}, b"", False),
        ({"joined": {"generation": 7, "rank": 3}}, b"", False),
        ({"values": [b"b", b"a"]}, b"", False),
        ({"flag": True}, b"", False),
    ],
)
def test_the_guard_tells_additions_to_a_reply_from_changes(changed, extra, is_compatible):
    reply = {"joined": JOINED, "error": ERROR, "values": [b"a", b"b"]}
    recorded, actual = wire.encode("Reply", reply), wire.encode("Reply", reply | changed) + extra
    assert (list(Listener(wire.schema()).differences(recorded, actual)) == []) == is_compatible
