"""The hook's connection to its launcher, and the little of protobuf that it needs to write."""

import _socket
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The first byte of a packet. Any other packet is a piece of faulthandler's text.
SAMPLE, HEARTBEAT, ARRIVALS, COMPLETED, ENDING = b"\0", b"\1", b"\2", b"\3", b"\4"
ONE_SECOND = (1).to_bytes(8, "little") + bytes(8)  # A struct timeval.


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(fields: "dict[int, Any]") -> bytes:
    """By field number, as in muster.proto: numbers, text, bytes, messages, and lists of those."""
    parts = []
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                parts += [varint(number << 3), varint(max(value, 0))]
                continue
            data = encode(value) if isinstance(value, dict) else value
            data = data.encode(errors="backslashreplace") if isinstance(data, str) else data
            parts += [varint(number << 3 | 2), varint(len(data)), data]
    return b"".join(parts)


class Connection:
    def __init__(self, address: str) -> None:
        socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        try:
            # A launcher that is stuck must not hold the worker up.
            socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDTIMEO, ONE_SECOND)
            socket.connect(address.replace("@", "\0", 1))
        except OSError:
            socket.close()
            raise
        self._fd = socket.detach()
        self._inode = os.fstat(self._fd).st_ino

    def fileno(self) -> int:
        """The script may have closed it, and its number may be another file's by now."""
        try:
            if os.fstat(self._fd).st_ino == self._inode:
                return self._fd
        except OSError:
            pass
        raise ConnectionError

    def send(self, kind: bytes, fields: "dict[int, Any]") -> bool:
        """Returns false if the launcher is not reading just now."""
        try:
            os.write(self.fileno(), kind + encode(fields))
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        os.close(self.fileno())
        self._fd = -1
