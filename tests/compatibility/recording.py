"""Conversations with a store as the bytes that crossed its sockets: how to keep and replay them.

A recording has a line for each turn: the connection, > for sent or < for received, the bytes in
hex, and after a # what they mean. Replaying needs neither muster.proto nor any client code.
"""

import contextlib
import re
import socket
import struct

from support import PATIENCE, wire
from support.tcpstore import Op, RawClient

# Values that a store draws at random and a client sends back. All are fixed64.
DRAWN = re.compile(r"Welcome\.store|(Joined|Notice)\.generation")
# Values that depend on the clock, on chance or on the machine, and may happen to be 0.
VARYING = re.compile(
    r".*\.(uptime|waited|silent|delay|start|took|age|idle)_ms|History\.epoch|(RankMap|LinkMaps)\.id"
    r"|Status\.(max_connections|backlog)"
)
# Values that must be there, but may differ: text for people, and the time that a hold has left.
REWORDED = re.compile(
    r".*\.(message|cause|summary|advice|hold_ms)|Hold\.ms|Status\.version|Phase\.name"
    r"|Notice\.recovery"
)
BACKUP_MARK = b"MUSTERBK"


class Tape:
    """Hands out connections that write down what they send, and what they wait for."""

    def __init__(self, store):
        self._native, self._torch = (int(addr.rpartition(":")[2]) for addr in store.addrs)
        self._open = contextlib.ExitStack()
        self.lines = []

    def note(self, name, direction, data, meaning):
        self.lines.append(f"{name} {direction} {data.hex()} # {str(meaning)[:160]}".rstrip())

    def native(self, name):
        return self._open.enter_context(_NativeClient(self, name, self._native))

    def torch(self, name):
        return self._open.enter_context(_TorchClient(self, name, self._torch))

    def close(self):
        self._open.close()


class _Connection(socket.socket):
    def __init__(self, port):
        super().__init__()
        self.settimeout(PATIENCE)
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connect(("127.0.0.1", port))
        self._early = []

    take = RawClient.take

    def reply_to(self, wanted):
        """The next message with that id. Others may come first, and are kept."""
        while True:
            for message in self._early:
                if _id_of(message) == wanted:
                    self._early.remove(message)
                    return message
            self._early.append(self.take(*struct.unpack(">I", self.take(4))))


def _id_of(reply):
    return wire.split(reply).get(1, [0])[0]


class _NativeClient(_Connection):
    def __init__(self, tape, name, port):
        super().__init__(port)
        self._tape, self._name = tape, name
        self._greeted = False
        self.last_id = self.generation = 0
        self._send(wire.MAGIC, "magic")

    def _send(self, data, meaning):
        self._tape.note(self._name, ">", data, meaning)
        self.sendall(data)

    def tell(self, **request):
        """Returns the request's id."""
        self.last_id += 1
        defaults = {"id": self.last_id} | (
            {"generation": self.generation} if self.generation else {}
        )
        self._send(wire.frame(wire.encode("Request", defaults | request)), request)
        return (defaults | request)["id"]

    def hear(self, wanted, error=0):
        """The reply to that id, or for 0 the next message that answers nothing."""
        if not self._greeted:
            self._greeted = True
            self._tape.note(self._name, "<", self.take(len(wire.MAGIC)), "magic")
        message = self.reply_to(wanted)
        reply = wire.decode("Reply", message)
        self._tape.note(self._name, "<", wire.frame(message), reply)
        assert reply.get("error", {}).get("code", 0) == error, reply
        self.generation = reply.get("joined", {}).get("generation", self.generation)
        return reply

    def ask(self, error=0, **request):
        return self.hear(self.tell(**request), error)

    def begin(self, **request):
        """For a request that has to wait. The store has seen it when this returns its id."""
        started = self.tell(timeout_ms=2**32 - 1, **request)
        self.ask(ping={})
        return started


class _TorchClient(RawClient):
    def __init__(self, tape, name, port):
        self._tape, self._name = tape, name
        super().__init__(port)

    def sendall(self, data):
        self._tape.note(self._name, ">", data, Op(data[0]).name)
        super().sendall(data)

    def take(self, size=1):
        data = super().take(size)
        if data:
            self._tape.note(self._name, "<", data, data)
        return data


def turns(path):
    """Where in the file, the connection's name, whether it sends, and the bytes."""
    for number, line in enumerate(path.read_text().splitlines(), 1):
        name, direction, data, _ = line.split(maxsplit=3)
        yield f"{path.name}:{number}", name, direction == ">", bytes.fromhex(data)


class Listener:
    """Judges replies as a client that knows only `schema` does: fields that are new pass."""

    def __init__(self, schema):
        self._schema = schema
        self._drawn = {}

    def translate(self, request):
        """Puts the ids that this store drew in place of those in the recording."""
        if BACKUP_MARK in request:
            return request  # Its ids are under a checksum.
        for recorded, actual in self._drawn.items():
            request = request.replace(struct.pack("<Q", recorded), struct.pack("<Q", actual))
        return request

    def differences(self, recorded, actual, kind="Reply"):
        before, after = wire.split(recorded), wire.split(actual)
        for name, field in self._schema[kind].items():
            place = f"{kind}.{name}"
            old, new = before.get(field["number"], []), after.get(field["number"], [])
            if VARYING.fullmatch(place):
                continue
            if len(old) != len(new):
                yield f"{place} was {old} and is {new}"
                continue
            for was, now in zip(old, new, strict=True):
                expected = self._drawn.setdefault(was, now) if DRAWN.fullmatch(place) else was
                if field["type"] == wire.MESSAGE:
                    yield from self.differences(was, now, field["message"])
                elif now != expected and not REWORDED.fullmatch(place) and not _is_backup(was, now):
                    yield f"{place} was {expected!r} and is {now!r}"


def _is_backup(*values):
    """Backups hold random ids and may change their format. They start with the same mark."""
    return all(isinstance(value, bytes) and value.startswith(BACKUP_MARK) for value in values)


def replay(path, port, listener=None):
    """Without a listener for its frames, each byte must be the same."""
    with contextlib.ExitStack() as stack:
        connections = {}
        for where, name, sends, data in turns(path):
            if name not in connections:
                connections[name] = stack.enter_context(_Connection(port))
            connection = connections[name]
            if sends:
                connection.sendall(listener.translate(data) if listener else data)
            elif listener and data != wire.MAGIC:
                actual = connection.reply_to(_id_of(data[4:]))
                differences = "; ".join(listener.differences(data[4:], actual))
                assert not differences, f"{where}: {differences}"
            else:
                actual = connection.take(len(data))
                assert actual == data, f"{where}: it was {data!r} and is {actual!r}"
