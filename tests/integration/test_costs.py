"""Round trips and bytes per rank, which decide the speed and need no clock."""

import json
import socket
import struct

import pytest

from support import program

MAGIC_SIZE = 8


@pytest.fixture
def bench(store, processes):
    def run(work, ranks, each, *flags, addr=store.addr):
        sizes = (f"--ranks={ranks}", f"--ranks-per-connection={each}")
        command = (program("muster-bench"), work, f"--addr={addr}", *sizes, "--json", *flags)
        # A long lease keeps heartbeats out of the counts.
        return json.loads(processes.run(*command, env={"MUSTER_LEASE": "10m"}).out)

    return run


def traffic(figures):
    return figures["bytes_sent_per_rank"] + figures["bytes_received_per_rank"]


@pytest.mark.parametrize(
    ("work", "each", "round_trips", "most_bytes"),
    [
        ("bringup", 1, 2, 1000),  # Of which 512 are the four ids.
        ("bringup", 8, 2, 400),
        ("barrier", 1, 1, 60),
        ("barrier", 8, 1, 10),
        ("split", 1, 1, 80),
        ("split", 8, 1, 25),
        ("add", 1, 1, 60),
    ],
)
def test_the_cost_of_a_rank_does_not_grow_with_the_world(
    bench, work, each, round_trips, most_bytes
):
    for ranks in (64 * each, 512 * each):
        figures = bench(work, ranks, each)
        assert figures["round_trips"] == round_trips
        assert traffic(figures) < most_bytes


def test_an_allgather_is_sent_once_to_a_connection(bench):
    assert bench("allgather", 512, 8)["bytes_received_per_rank"] < 512 * 64 / 8 + 10


def test_a_random_split_of_16384_ranks_sends_each_a_reply_of_constant_size(bench):
    assert bench("split", 16384, 4)["bytes_received_per_rank"] < 12


def test_thousands_of_ranks_can_fail_at_once(bench, store):
    assert bench("collapse", 16384, 8, "--job=doomed")["round_trips"] == 1
    assert store.job("doomed")["state"] == "failed"


def test_the_benchmark_speaks_tcpstore_correctly(start_store, bench):
    for work, peer in [
        ("bringup", "tcpstore"),
        ("allgather", "tcpstore"),
        ("split", "tcpstore-append"),
    ]:
        store = start_store("--torch-listen", "127.0.0.1:0")
        assert bench(work, 128, 1, f"--peer={peer}", addr=store.addrs[1])["ranks"] == 128


def test_the_leanest_bringup_on_tcpstore_takes_five_round_trips(start_store, bench):
    store = start_store("--torch-listen", "127.0.0.1:0")
    figures = bench("bringup", 128, 1, "--peer=tcpstore-lean", addr=store.addrs[1])
    assert figures["round_trips"] * 128 == 5 * 127 + 3  # Rank 0 makes all of its ids.


def read_frame(stream):
    prefix = stream.read(4)
    return prefix + stream.read(struct.unpack(">I", prefix)[0])


def test_the_sdk_joins_and_opens_a_mesh_in_two_round_trips(store, processes):
    """A proxy lets exactly two flights through, and the worker must be done after them."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        worker = processes.python(
            """
            import os, sys, muster
            world = muster.join(addr=sys.argv[1], job="j", world_size=1, lease=600)
            mesh = world.mesh((1, 1, 1), names=("dp", "pp", "tp"))
            print([mesh.group(axis).size for axis in ("dp", "pp", "tp")])
            os._exit(0)
            """,
            f"127.0.0.1:{listener.getsockname()[1]}",
        )
        client, _ = listener.accept()
    client.settimeout(60)
    with (
        client,
        socket.create_connection(("127.0.0.1", store.port), timeout=60) as server,
        client.makefile("rb") as requests,
        server.makefile("rb") as replies,
    ):
        for preamble, frames in ((MAGIC_SIZE, 2), (0, 1)):  # Hello with join, then the mesh.
            for source, target in ((requests, server), (replies, client)):
                flight = [source.read(preamble), *(read_frame(source) for _ in range(frames))]
                target.sendall(b"".join(flight))
        assert worker.finish().out == "[1, 1, 1]\n"
