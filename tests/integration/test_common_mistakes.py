"""Each common mistake gets an error that names it."""

import re
import socket

import pytest

import muster
from support import outcomes, program
from support.security import Certificate, Secret


def assert_says(error, words):
    """`…` stands for a part that varies."""
    assert re.search(".*".join(re.escape(part.strip()) for part in words.split("…")), str(error))


def address_of(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_wrong_address(processes, start_store):
    store = start_store("--http", "127.0.0.1:0")
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        for addr, quote in {
            address_of(closed): "refused the connection, so no store listens there",
            address_of(silent): "so it is stalled or is no store",
            store.addrs[1].removeprefix("http://"): "so it is not a Muster store",
            f"tls://{store.addr}": "is a store without TLS",
        }.items():
            said = processes.run(program("storectl"), "--addr", addr, "status", code=4).err
            assert_says(said, quote)


def test_a_wrong_token_or_certificate(start_store, tmp_path):
    secret, certificate = Secret(tmp_path / "secret"), Certificate(tmp_path / "tls")
    store = start_store("--token-file", secret.path, *certificate.flags)
    right = {"MUSTER_TLS_CA": certificate.cert, "MUSTER_TOKEN": secret.token("llama")}
    assert store.ctl("list", "--job=llama", env=right).out == ""
    for quote, mistake in {
        "has a TLS certificate that cannot be trusted": {"MUSTER_TLS_CA": None},
        "this store needs a token": {"MUSTER_TOKEN": None},
        "the token is wrong": {"MUSTER_TOKEN": secret.path},
        "the token is for job": {"MUSTER_TOKEN": secret.token("alpaca")},
        "there is no such token file": {"MUSTER_TOKEN": None, "MUSTER_TOKEN_FILE": "token"},
    }.items():
        assert_says(store.ctl("list", "--job=llama", env=right | mistake, code=None).err, quote)


@pytest.mark.parametrize(
    ("settings", "quote"),
    [
        ({"job": "job"}, "the world size is unknown"),
        ({"world_size": 1}, "no job was named"),
        ({"job": "job", "world_size": 2, "timeout": 2}, "joining job … timed out after"),
    ],
)
def test_a_join_that_fails(store, settings, quote):
    with pytest.raises(muster.Error) as caught:
        muster.join(store.addr, **settings)
    assert_says(caught.value, quote)


def test_different_world_sizes(store):
    for error in outcomes(lambda size: muster.join(store.addr, "job", size), (2, 3)):
        assert_says(error, "declared … start all members with the same settings")


def test_ranks_that_do_not_do_the_same(worlds):
    first, second = worlds(2)
    for error in outcomes(
        lambda w: w.mesh("dp=2,tp=1", first_fastest=w.rank == 1), (first, second)
    ):
        assert_says(error, "members disagree on")
        assert 'rank 1 (node) called mesh with "dp=2,tp=1; first fastest"' in str(error)
    for error in outcomes(lambda world: world.mesh((3,)), (first, second)):
        assert_says(error, "the mesh … does not fit")
    for call, quote in (
        (lambda: first.barrier("step", timeout=0.05), "timed out after … look at those ranks"),
        (lambda: first.get("id", timeout=0.05), "which could come from"),
        (lambda: second.leave() or first.barrier(), "every member must make the same calls first"),
    ):
        with pytest.raises(muster.Error) as caught:
            call()
        assert_says(caught.value, quote)
