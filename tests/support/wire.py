"""The native protocol by hand, for what libmuster never sends. Messages are dictionaries."""

import contextlib
import functools
import itertools
import os
import socket
import struct
import subprocess

from support.paths import ROOT
from support.waiting import PATIENCE

MAGIC = b"\x8dMUSTR\r\n"
FIXED64, STRING, MESSAGE, REPEATED = 6, 9, 11, 3  # From protobuf's descriptor.proto.


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """One field of a protobuf message, whatever the schema says."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def frame(message):
    return struct.pack(">I", len(message)) + message


def split(data):
    """The values of an encoded message, as a list for each field number."""
    stream, found = iter(data), {}

    def number(first):
        return first if first < 128 else first & 127 | number(next(stream)) << 7

    for first in stream:
        tag = number(first)
        if tag & 7 == 1:
            value = int.from_bytes(bytes(itertools.islice(stream, 8)), "little")
        else:
            value = number(next(stream))
            value = bytes(itertools.islice(stream, value)) if tag & 7 == 2 else value
        found.setdefault(tag >> 3, []).append(value)
    return found


@functools.cache
def descriptor():
    """muster.proto as the compiler describes it: a FileDescriptorSet."""
    command = "protoc-c", "--descriptor_set_out=/dev/stdout", "proto/muster.proto"
    return subprocess.check_output(command, cwd=ROOT)


def enums(descriptor):
    """The values of each enum, under names such as "Code" and "Leave.Kind"."""
    file = split(split(descriptor)[1][0])
    scopes = {b"": file[5]} | {m[1][0] + b".": m.get(4, []) for m in map(split, file[4])}
    return {
        (scope + enum[1][0]).decode(): {v[1][0].decode(): v[2][0] for v in map(split, enum[2])}
        for scope, found in scopes.items()
        for enum in map(split, found)
    }


def messages(descriptor):
    """The fields of each message, by name."""
    file = split(split(descriptor)[1][0])
    return {
        message[1][0].decode(): {
            field[1][0].decode(): {
                "number": field[3][0],
                "repeated": field[4][0] == REPEATED,
                "type": field[5][0],
                "message": field.get(6, [b""])[0].decode().removeprefix(".wire."),
                "in_oneof": 9 in field,
            }
            for field in map(split, message.get(2, []))
        }
        for message in map(split, file[4])
    }


@functools.cache
def schema():
    return messages(descriptor())


def request_types():
    return [name for name, field in schema()["Request"].items() if field["in_oneof"]]


def encode(kind, message):
    """Signed numbers must be given in their zigzag form."""
    data = b""
    for name, values in message.items():
        field = schema()[kind][name]
        tag = field["number"] << 3
        for value in values if field["repeated"] else [values]:
            if field["type"] == FIXED64:
                data += varint(tag | 1) + struct.pack("<Q", value)
            elif isinstance(value, int):
                data += varint(tag) + varint(value)
            else:
                nested = field["type"] == MESSAGE
                body = encode(field["message"], value) if nested else os.fsencode(value)
                data += varint(tag | 2) + varint(len(body)) + body
    return data


def decode(kind, data):
    """Lists of numbers stay packed."""
    message, found = {}, split(data)
    for name, field in schema()[kind].items():
        values = found.get(field["number"], [])
        if field["type"] == MESSAGE:
            values = [decode(field["message"], value) for value in values]
        elif field["type"] == STRING:
            values = [value.decode() for value in values]
        if values:
            message[name] = values if field["repeated"] else values[-1]
    return message


def read_to_the_end(connection):
    received = b""
    with contextlib.suppress(ConnectionError):
        while chunk := connection.recv(1 << 16):
            received += chunk
    return received


class Caller:
    """One connection. Its hello is held back, to leave with the first request."""

    def __init__(self, addr, tls=None, **hello):
        if addr.startswith("unix:"):
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(PATIENCE)
            self._socket.connect(addr.removeprefix("unix:").replace("@", "\0", 1))
        else:
            self._socket = socket.create_connection(addr.rsplit(":", 1), PATIENCE)
        if tls:
            self._socket = tls.wrap_socket(self._socket, server_hostname="127.0.0.1")
        self._input = self._socket.makefile("rb")
        self._ids = itertools.count(1)
        self._unsent, self._greeted = bytearray(MAGIC), False
        self.session = hello.setdefault("session", os.urandom(16))
        self.queue(hello={"min_version": 1, "max_version": 1, **hello})

    def queue(self, **request):
        request = {"id": next(self._ids), **request}
        self._unsent += frame(encode("Request", request))
        return request["id"]

    def send(self, leave=0):
        """Sends what is queued, but for its last `leave` bytes."""
        end = len(self._unsent) - leave
        self._socket.sendall(memoryview(self._unsent)[:end])
        self._unsent = self._unsent[end:]

    def queue_bytes(self, data):
        self._unsent += data

    def reply_to(self, wanted, leave=0):
        """That reply, the error that closes the connection, or {} if it closes without one."""
        self.send(leave)
        if not self._greeted:
            self._greeted = True
            assert self._input.read(len(MAGIC)) in (MAGIC, b"")
        while prefix := self._input.read(4):
            reply = decode("Reply", self._input.read(*struct.unpack(">I", prefix)))
            if reply.get("id") == wanted or ("id" not in reply and "error" in reply):
                return reply
        return {}

    def ask(self, **request):
        return self.reply_to(self.queue(**request))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._input.close()
        self._socket.close()
