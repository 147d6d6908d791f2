"""Where the store listens, and how clients find it."""

import json
import resource
import signal
import socket
from pathlib import Path

import pytest

import muster
from support import PATIENCE, program, wait_until
from support.standins import Resolver

WORKER = """
    import muster, sys
    try:
        world = muster.join(sys.argv[1], "job", int(sys.argv[2]), timeout=float(sys.argv[3]))
    except muster.Error as error:
        sys.exit(f"{error.status}: {error}")
    world.barrier()
"""


@pytest.fixture
def private_network(processes):
    """The words that run a command in a network of its own."""
    words = "unshare", "--map-root-user", "--net"
    if processes.run(*words, "true", code=None).returncode != 0:
        pytest.skip("this user cannot make a network namespace")
    return words


@pytest.fixture
def resolver(tmp_path):
    return Resolver(tmp_path)


@pytest.fixture
def port():
    """A socket that holds a loopback port, and refuses connections until it listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def number(held):
    return held.getsockname()[1]


def require_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError as error:
        pytest.skip(f"there is no IPv6 loopback: {error}")


def listening_sockets(pid):
    """The local addresses, as the kernel spells them, of a process's listening TCP sockets."""
    owned = {link.readlink().name for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in owned]


def test_ipv4_ipv6_and_unix_sockets_lead_to_one_store(start_store, tmp_path_factory):
    require_ipv6()
    path = tmp_path_factory.mktemp("s") / "a socket"
    abstract = f"unix:@{path.parent}"
    store = start_store(listen=("127.0.0.1:0", "[::1]:0", f"unix:{path}", abstract))
    assert store.addrs[1].startswith("[::1]:")
    assert store.addrs[2:] == [f"unix:{path}", abstract]
    for count, addr in enumerate([*store.addrs, f"localhost:{store.port}"], 1):
        with muster.connect(addr, "job") as keys:
            assert keys.add("visits", 1) == count
    store.stop()
    assert not path.exists()


def test_a_dead_stores_socket_file_is_replaced_but_nothing_else(
    start_store, processes, tmp_path_factory
):
    folder = tmp_path_factory.mktemp("s")
    taken, precious = folder / "socket", folder / "notes"
    precious.write_text("keep me")
    start_store(listen=[f"unix:{taken}"]).kill()
    store = start_store(listen=[f"unix:{taken}"])
    for path in taken, precious:
        refused = processes.run(program("musterd"), "--listen", f"unix:{path}", code=1)
        assert str(path) in refused.err
    assert precious.read_text() == "keep me"
    assert store.status()["jobs"] == []


def test_told_to_use_loopback_the_store_binds_only_that(store):
    assert listening_sockets(store.process.pid) == [f"0100007F:{store.port:04X}"]


def test_by_default_store_and_clients_meet_on_loopback(processes, private_network):
    store = processes.start(
        *private_network,
        "sh",
        "-c",
        'ip link set lo up && exec "$0" --in-memory',
        program("musterd"),
    )
    store.wait_for_output(r"listening on 127\.0\.0\.1:29600$")
    assert listening_sockets(store.pid) == [f"0100007F:{29600:04X}"]
    inside = "nsenter", f"--target={store.pid}", "--user", "--net", "--preserve-credentials"
    assert json.loads(processes.run(*inside, program("storectl"), "status", "--json").out)


def test_a_silent_stranger_holds_the_port(processes, port):
    port.listen()
    addr = f"127.0.0.1:{number(port)}"
    store = processes.run(program("musterd"), "--listen", addr, code=1)
    assert f"cannot listen on {addr}: Address already in use" in store.err
    worker = processes.python(WORKER, addr, 1, 1).finish(1)
    assert addr in worker.err
    assert "handshake" in worker.err


def test_a_talkative_stranger_holds_the_port(processes, port):
    port.listen()
    port.settimeout(PATIENCE)
    worker = processes.python(WORKER, f"127.0.0.1:{number(port)}", 1, 2)
    with port.accept()[0] as connection:
        connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        assert "not a Muster store" in worker.finish(1).err


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "localhost"])
def test_a_numeric_address_needs_no_lookup(start_store, processes, resolver, host):
    require_ipv6()
    store = start_store(
        "--log-level=debug", listen=[f"{host}:0"], musterd=program("musterd"), env=resolver.env
    )
    addr = f"{host}:{store.port}"
    for worker in [processes.python(WORKER, addr, 2, PATIENCE, env=resolver.env) for _ in "ab"]:
        worker.finish()
    assert "job" in store.ctl("status", env=resolver.env).out
    store.stop()
    assert resolver.lookups == []


def test_the_name_resolves_late_and_the_store_listens_later(start_store, processes, resolver, port):
    def wait_for_lookups():
        before = len(resolver.lookups)
        wait_until(lambda: len(resolver.lookups) >= before + 2, "two more lookups")

    worker = processes.python(WORKER, f"store.test:{number(port)}", 1, PATIENCE, env=resolver.env)
    wait_for_lookups()
    resolver.answer("127.0.0.1")
    wait_for_lookups()  # A refusal too leads to a fresh lookup.
    port.listen()
    start_store("--listen-fd", port.fileno(), listen=(), pass_fds=[port.fileno()])
    worker.finish()
    assert set(resolver.lookups) == {"store.test"}


def test_the_final_error_tells_lookup_from_refusal(processes, resolver, port):
    def failure():
        addr = f"store.test:{number(port)}"
        return processes.python(WORKER, addr, 1, 1, env=resolver.env).finish(1).err

    unresolved = failure()
    resolver.answer("127.0.0.1")
    refused = failure()
    assert unresolved.startswith("UNAVAILABLE")
    assert ("lookup" in unresolved, "refused" in unresolved) == (True, False)
    assert ("lookup" in refused, "refused" in refused) == (False, True)


def test_the_store_names_a_host_that_does_not_resolve(processes, resolver):
    store = processes.run(program("musterd"), "--listen=store.test:0", env=resolver.env, code=1)
    assert 'lookup for "store.test" failed' in store.err


def test_a_list_of_addresses_leads_past_a_dead_one(store, processes, port):
    processes.python(WORKER, f"127.0.0.1:{number(port)}, {store.addr}", 1, PATIENCE).finish()


def test_8000_clients_on_a_small_backlog_all_join_and_the_store_warns_once(start_store, processes):
    if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 8800:
        pytest.skip("the limit on open files is below 8,800")
    store = start_store("--backlog", 128, musterd=program("musterd"))
    store.process.send_signal(signal.SIGSTOP)  # So that the backlog fills on any machine.
    bringup = "bringup", "--addr", store.addr, "--ranks", 8000, "--ranks-per-connection", 1
    bench = processes.start(program("muster-bench"), *bringup, "--json")
    wait_until(lambda: len(list(Path(f"/proc/{bench.pid}/fd").iterdir())) > 1000, "connections")
    store.process.send_signal(signal.SIGCONT)
    assert json.loads(bench.finish(timeout=5 * PATIENCE).out)["seconds"] > 0
    assert store.log.count("backlog of 128 is full") == 1


@pytest.mark.parametrize("addr", ["127.0.0.1:40000", "[::1]:40000"])
def test_an_early_client_does_not_take_the_stores_port_and_meet_itself(
    processes, private_network, addr
):
    script = """
        ip link set lo up && echo 40000 40000 > /proc/sys/net/ipv4/ip_local_port_range
        "$0" --addr "$2" status
        exec "$1" --listen "$2" --in-memory
    """
    programs = program("storectl"), program("musterd")
    both = processes.start(*private_network, "sh", "-c", script, *programs, addr)
    both.wait_for_output("listening on")
    assert "refused the connection" in both.err
