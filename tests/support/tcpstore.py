"""A TCPStore client at the level of bytes, for what PyTorch's own client would never send."""

import os
import socket
import struct
from enum import IntEnum
from pathlib import Path

from support.waiting import PATIENCE

Op = IntEnum(
    "Op",
    "VALIDATE SET COMPARE_SET GET ADD CHECK WAIT NUM_KEYS DELETE APPEND MULTI_GET MULTI_SET"
    " CANCEL_WAIT PING QUEUE_PUSH QUEUE_POP QUEUE_LEN LIST_KEYS BARRIER",
    start=0,
)
GREETING = struct.pack("=BI", Op.VALIDATE, 0x3C85F7CE)
RELEASED, CANCELLED = b"\0", b"\1"


def encode(field):
    if isinstance(field, int):
        return struct.pack("=q", field)
    if isinstance(field, list):
        return encode(len(field)) + b"".join(map(encode, field))
    return encode(len(field)) + field


def request(op, *fields):
    return bytes([op]) + b"".join(map(encode, fields))


class RawClient(socket.socket):
    def __init__(self, port, greeting=GREETING, host="127.0.0.1"):
        super().__init__(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self.settimeout(PATIENCE)
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connect((host, port))
        self.sendall(greeting)

    def ask(self, op, *fields):
        self.sendall(request(op, *fields))
        return self

    def take(self, size=1):
        data = bytearray()
        while len(data) < size:
            piece = self.recv(size - len(data))
            assert piece, "the server closed the connection"
            data += piece
        return bytes(data)

    def number(self):
        return struct.unpack("=q", self.take(8))[0]

    def value(self):
        return self.take(self.number())

    def flush(self):
        """Returns once all that was sent has taken effect."""
        self.ask(Op.NUM_KEYS).number()

    def was_closed(self):
        """Waits for the server's next move."""
        try:
            return self.recv(1) == b""
        except ConnectionResetError:
            return True


def connect_as_worker():
    """Dials MASTER_ADDR, and says which process it is, as PyTorch does."""
    return _connect(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))


def connect_as_hooked_worker():
    """The same for a Python worker, which the hook sends to its own node's gateway."""
    at_start = Path("/proc/self/environ").read_bytes().split(b"\0")
    (route,) = (entry for entry in at_start if entry.startswith(b"MUSTER_HOOK="))
    return _connect("127.0.0.1", int(route.split()[-1]))


def _connect(host, port):
    client = RawClient(port, GREETING + struct.pack("=BI", Op.PING, os.getpid()), host)
    client.take(4)
    return client
