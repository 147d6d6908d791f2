"""What both TCPStore servers do with waits, limits and bad input."""

import random
import socket
import struct

import pytest

from support import wait_until
from support.tcpstore import CANCELLED, GREETING, RELEASED, Op, request

MIB = 1024 * 1024


def is_parked(client):
    """Ends the wait to find out."""
    client.ask(Op.CANCEL_WAIT)
    return client.take() == CANCELLED


def test_every_kind_of_write_wakes_a_waiter_once(server, connect, park):
    writes = [
        (Op.SET, b"a", b""),
        (Op.APPEND, b"b", b""),
        (Op.QUEUE_PUSH, b"c", b""),
        (Op.ADD, b"d", 0),
        (Op.COMPARE_SET, b"e", b"", b"new"),
    ]
    for op, key, *fields in writes:
        waiter = park(server.port, Op.WAIT, [key, key])
        connect(server.port).ask(op, key, *fields)
        assert waiter.take() == RELEASED
        assert waiter.ask(Op.CANCEL_WAIT).take() == CANCELLED


def test_a_key_that_appeared_counts_though_it_is_deleted(server, connect, park):
    waiter = park(server.port, Op.WAIT, [b"a", b"b"])
    connect(server.port).ask(Op.SET, b"a", b"").ask(Op.DELETE, b"a").ask(Op.SET, b"b", b"")
    assert waiter.take() == RELEASED


def test_a_barrier_releases_all_and_stays_open(server, connect, park):
    assert is_parked(park(server.port, Op.BARRIER, b"b", 3))  # Its arrival still counts.
    second = park(server.port, Op.BARRIER, b"b", 3)
    third = connect(server.port).ask(Op.BARRIER, b"b", 3)
    assert second.take() == third.take() == RELEASED
    assert third.ask(Op.BARRIER, b"b", 3).take() == RELEASED
    assert third.ask(Op.GET, b"b").value() == b"4"


def test_a_push_wakes_the_oldest_waiter_only(server, connect, park):
    first, second = (park(server.port, Op.WAIT, [b"q"]) for _ in range(2))
    connect(server.port).ask(Op.QUEUE_PUSH, b"q", b"item").flush()
    assert first.take() == RELEASED
    assert is_parked(second)


def test_a_waiter_that_hung_up_takes_no_wake_up(server, connect, park):
    first, second = (park(server.port, Op.WAIT, [b"q"]) for _ in range(2))
    first.shutdown(socket.SHUT_WR)
    assert first.was_closed()
    connect(server.port).ask(Op.QUEUE_PUSH, b"q", b"item")
    assert second.take() == RELEASED


def test_the_defects_of_pytorchs_server_are_not_copied(server, connect, park):
    writer = connect(server.port)

    waiter = park(server.port, Op.WAIT, [b"missing"])
    assert writer.ask(Op.COMPARE_SET, b"missing", b"old", b"new").value() == b"old"
    assert is_parked(waiter), "a failed COMPARE_SET woke a waiter"

    waiter = park(server.port, Op.BARRIER, b"barrier", 5)
    assert writer.ask(Op.ADD, b"barrier", 1).number() == 2
    assert is_parked(waiter), "an ADD released a barrier early"

    waiter = park(server.port, Op.WAIT, [b"queue"])
    writer.ask(Op.QUEUE_PUSH, b"queue", b"1").ask(Op.QUEUE_PUSH, b"queue", b"2").flush()
    assert waiter.take() == RELEASED
    assert waiter.ask(Op.QUEUE_LEN, b"queue").number() == 2, "a queue waiter was woken twice"

    waiter = park(server.port, Op.WAIT, [b"queue", b"late"])
    writer.ask(Op.SET, b"late", b"")
    assert waiter.take() == RELEASED


def test_requests_may_come_a_byte_at_a_time(server, connect):
    client, other = connect(server.port, b""), connect(server.port)
    for byte in GREETING + request(Op.ADD, b"n", 5):
        client.sendall(bytes([byte]))
        other.flush()  # The server has had a turn, so the bytes arrive apart.
    assert client.number() == 5


def test_writes_just_before_a_close_are_applied_in_order(server, connect):
    pieces = [b"%d," % n for n in range(5000)]
    with connect(server.port) as writer:
        writer.flush()
        writer.sendall(b"".join(request(Op.APPEND, b"log", piece) for piece in pieces))
        writer.ask(Op.SET, b"done", b"")
    reader = connect(server.port)
    assert reader.ask(Op.WAIT, [b"done"]).take() == RELEASED
    assert reader.ask(Op.GET, b"log").value() == b"".join(pieces)


def test_pipelined_requests_are_answered_in_order(server, connect):
    client = connect(server.port)
    client.sendall((request(Op.ADD, b"n", 1) + request(Op.WAIT, [b"n"])) * 200)
    for count in range(1, 201):
        assert (client.number(), client.take()) == (count, RELEASED)


def test_what_pytorchs_limits_allow_is_served(server, connect):
    client = connect(server.port)
    key, value = b"k" * 8192, random.Random(1).randbytes(8 * MIB)
    client.ask(Op.SET, key, value).ask(Op.APPEND, key, b"more")
    assert client.ask(Op.GET, key).value() == value + b"more"
    assert client.ask(Op.CHECK, [b"%d" % n for n in range(131072)]).take() == b"\1"


BAD_INPUT = {
    b"GET / HTTP/1.1\r\n\r\n": "did not open with TCPStore's greeting",
    request(Op.NUM_KEYS) * 2: "did not open with TCPStore's greeting",
    request(Op.VALIDATE, b"/key", b"as PyTorch 2.1 sets it"): "older than 2.3",
    GREETING * 2: "VALIDATE a second time",
    GREETING + b"\x63": "unknown operation 99",
    GREETING + request(Op.GET, 8193): "8193 bytes in a key, but the limit is 8192",
    GREETING + request(Op.SET, b"k", 8 * MIB + 1): "8388609 bytes in a value, but the limit",
    GREETING + request(Op.WAIT, -1): "keys, but the limit is 131072",
    GREETING + request(Op.SET, b"\33[2J", b"x") + request(Op.ADD, b"\33[2J", 1): "its ADD failed",
}


def test_bad_input_closes_only_its_own_connection_and_says_why(server, connect, park):
    bystander = park(server.port, Op.BARRIER, b"b", 2)
    for data, reason in BAD_INPUT.items():
        assert connect(server.port, data).was_closed()
        wait_until(lambda reason=reason: reason in server.process.err, reason)
    assert "\33" not in server.process.err
    assert connect(server.port).ask(Op.BARRIER, b"b", 2).take() == RELEASED
    assert bystander.take() == RELEASED


@pytest.mark.parametrize(("requests", "keys"), [(4096, 1), (1, 131072)])
def test_a_client_cannot_demand_more_replies_than_memory_holds(server, connect, requests, keys):
    greedy = connect(server.port).ask(Op.SET, b"", b"x" * MIB)
    greedy.flush()
    greedy.sendall(request(Op.MULTI_GET, [b""] * keys) * requests)
    other = connect(server.port)
    for _ in range(500):
        other.flush()
    with open(f"/proc/{server.process.pid}/statm") as statm:
        assert int(statm.read().split()[1]) * 4096 < 200 * MIB


def test_ping_is_echoed(server, connect):
    client = connect(server.port, GREETING + struct.pack("=BI", Op.PING, 2**32 - 1))
    assert client.take(4) == b"\xff" * 4
