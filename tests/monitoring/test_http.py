"""musterd --http: what it answers, to whom, and how it treats clients that misbehave."""

import contextlib
import json
import re
import resource
import socket
import ssl
import struct
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

import muster
from support import program, wait_until
from support.etcd import QUICK, Etcd, Loopback, Replicas
from support.security import Certificate, Secret
from support.standins import Disk
from support.web import Site
from support.wire import read_to_the_end

HTTP = "--http", "127.0.0.1:0"
PRIVATE_PATHS = "/metrics", "/api/status", "/api/events", "/api/jobs"
GET = b"GET /api/status HTTP/1.1\r\nHost: localhost\r\n\r\n"


def without_times(value):
    return json.loads(re.sub(r'(_ms": |"time": )(\d+|"[^"]+")', r"\g<1>0", json.dumps(value)))


def test_the_json_is_what_storectl_prints(store, site, worlds):
    worlds(4, job="a b&c/é", hosts=["n1", "n1", "n2", "n2"])[3].leave()
    store.ctl("set", "--job=other", "key", "value")
    for command in ("status", "events"):
        for job in ([], ["a b&c/é"]):
            printed = json.loads(store.ctl(command, *job, "--json").out)
            served = site.json(f"/api/{command}?job={quote(''.join(job))}")
            assert without_times(served) == without_times(printed)
            assert served.get("jobs") or served["events"]


def test_a_known_map_and_known_events_are_not_sent_again(site, worlds):
    worlds(3, hosts=["n1", "n1", "n2"])
    whole = site.json("/api/status?job=job&map")["jobs"][0]["map"]
    assert (whole["hosts"], whole["sizes"], whole["states"]) == (["n1", "n2"], [2, 1], "bbb")
    again = site.json(f"/api/status?job=job&map=1&known_map={whole['id']}")["jobs"][0]["map"]
    assert (again["hosts"], again["states"]) == ([], "bbb")
    history = site.json("/api/events")
    assert site.json("/api/events?epoch={epoch}&after={latest}".format(**history))["events"] == []


def test_bad_requests_are_told_what_would_do(site):
    for path, status, words in [
        ("/api/status?job=nobody", 404, 'no job named "nobody"'),
        ("/api/status?jbo=a", 400, 'no parameter "jbo"; use job, map'),
        ("/api/status?job=a%00b", 400, "zero byte"),
        ("/api/status?job=%1b%ff", 404, r'"\x1b\xff"'),
        ("/api/status?map=perhaps", 400, "neither true nor false"),
        ("/api/events?after=-1", 400, "after: "),
        ("/api/events?epoch=4294967296", 400, "epoch: "),
        ("/readyz?laeder", 400, "/readyz?leader"),
        ("/../etc/passwd", 404, "try /, /metrics"),
    ]:
        assert words in site.refusal(path, status)
    for method in ("POST", "PUT", "DELETE"):
        assert site.get("/api/status", 405, method).headers["Allow"] == "GET, HEAD"


def test_every_answer_has_protective_headers(site):
    for path in ("/", "/main.js", "/healthz", "/nothing", *PRIVATE_PATHS):
        headers = site.get(path, None).headers
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Cache-Control"] == "no-store"
        assert "Access-Control-Allow-Origin" not in headers


def test_without_tokens_only_this_machines_own_names_are_served(site):
    for path in PRIVATE_PATHS:
        for host in ("rebound.test", "localhost.rebound.test:80", "127.0.0.1.rebound.test"):
            assert "use localhost" in site.refusal(path, 421, Host=host)
        for host in ("localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:1"):
            site.get(path, Host=host)
    site.get("/healthz", Host="a-probe.test")


def test_each_token_sees_what_it_should(start_store, tmp_path):
    file = Secret(tmp_path / "secret")
    store, secret, token_for = start_store(*HTTP, "--token-file", file.path), file.text, file.token
    for job in ("mine", "theirs"):
        store.ctl("set", "--job", job, "key", "value", env={"MUSTER_TOKEN": secret})
        muster.join(store.addr, job, 1, token=secret).leave()
    mine = Site(store, token_for("mine"))
    for path in PRIVATE_PATHS:
        assert "Bearer" in Site(store).get(path, 401).headers["WWW-Authenticate"]
        assert "wrong-token" not in Site(store, "wrong-token").get(path, 401).text
        assert "theirs" in Site(store, secret).get(path, Host="any-name.test").text
        assert "mine" in mine.get(path).text
        assert "theirs" not in mine.get(path).text
        for job in ("theirs", "nobody"):
            assert 'is for job "mine"' in mine.refusal(f"{path}?job={job}", 403)
    assert "muster_connections" not in mine.metrics()
    assert not any("muster_job_" in series for series in Site(store, token_for("unborn")).metrics())
    for path in ("/", "/healthz", "/readyz"):
        Site(store).get(path)
    assert secret not in store.log


@pytest.fixture
def certificate(tmp_path):
    """The store's flags, and the context of a client that trusts it."""
    made = Certificate(tmp_path / "trial")
    return made.flags, ssl.create_default_context(cafile=made.cert)


def test_with_a_certificate_it_speaks_only_tls(start_store, certificate):
    flags, tls = certificate
    site = Site(start_store(*HTTP, *flags), tls=tls)
    assert site.url.startswith("https://")
    assert site.json("/api/status")["jobs"] == []
    assert site.get("/style.css").text.endswith("}\n")
    with socket.create_connection(site.address) as plain:
        plain.sendall(GET)
        assert b"jobs" not in read_to_the_end(plain)


def test_only_probes_get_by_without_a_client_certificate(start_store, certificate, tmp_path):
    flags, tls = certificate
    client = Certificate(tmp_path / "client")
    site = Site(start_store(*HTTP, *flags, "--tls-client-ca", client.cert), tls=tls)
    site.get("/readyz")
    assert "client certificate" in site.refusal("/metrics", 401)
    tls.load_cert_chain(client.cert, client.key)
    site.get("/metrics")


@pytest.mark.parametrize("encrypted", [False, True])
def test_requests_sent_together_are_answered_in_order(start_store, certificate, encrypted):
    flags, tls = certificate if encrypted else ((), None)
    with Site(start_store(*HTTP, *flags), tls=tls).connect() as connection:
        head = b"HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
        connection.sendall((GET + head) * 20 + b"GET /readyz HTTP/1.0\r\n\r\n")
        bodies = re.findall(rb"\r\n\r\n(.{5})", read_to_the_end(connection))
    assert bodies == [b'{"ver', b"HTTP/"] * 20 + [b"ready"]


def test_what_is_too_large_or_not_http_closes_one_connection(site):
    for request in [
        b"GET /" + b"a" * 100_000,
        b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 10_000,
        b"GET / HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n",
        b"GET / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffffff\r\n",
        b"\x8dMUSTR\r\n\0\0\0\1a\r\n",
    ]:
        with site.connect() as connection:
            with contextlib.suppress(ConnectionError):
                connection.sendall(request)
            assert b" 200 " not in read_to_the_end(connection)
    site.get("/healthz")


def test_a_client_that_trickles_is_dropped_in_time(start_store):
    with Site(start_store(*HTTP, "--http-timeout=200ms")).connect() as connection:

        def trickle_fails():
            try:
                connection.send(b"G")
            except ConnectionError:
                return True
            return False

        wait_until(trickle_fails, "the store to hang up", timeout=15)


def test_idlers_make_room_for_a_probe(start_store):
    site = Site(start_store(*HTTP, "--http-timeout=1h"))
    with contextlib.ExitStack() as stack:
        idlers = [stack.enter_context(site.connect()) for _ in range(150)]
        site.get("/healthz")
        assert all(idler.recv(1) == b"" for idler in idlers[:23])
        idlers[23].sendall(GET)
        assert idlers[23].recv(12) == b"HTTP/1.1 200"


def test_out_of_descriptors_it_waits_and_recovers(start_store):
    store = start_store(*HTTP, musterd=program("musterd"))
    resource.prlimit(store.process.pid, resource.RLIMIT_NOFILE, (32, 32))
    with contextlib.ExitStack() as stack:
        first, *_ = [stack.enter_context(Site(store).connect()) for _ in range(40)]
        first.sendall(GET)
        assert first.recv(12) == b"HTTP/1.1 200"
    Site(store).get("/healthz")
    assert "accept" not in store.log


@pytest.fixture
def stalled(start_store, tmp_path, request):
    """A store whose disk holds up the commit of a new job, and that disk."""
    disk = Disk(tmp_path / "disk")
    flags = getattr(request, "param", ())
    store = start_store(*HTTP, "--data-dir", tmp_path / "data", *flags, env=disk.env)
    store.process.wait_for_output("ready: ")
    disk.stall()
    with ThreadPoolExecutor() as pool:
        change = pool.submit(store.ctl, "set", "--job=new", "--timeout=60", "key", "value")
        wait_until(disk.is_holding_a_sync)
        try:
            yield store, disk
        finally:
            with contextlib.suppress(FileNotFoundError):
                disk.resume()
        change.result()


def test_nothing_shows_before_it_is_durable_but_probes_and_metrics_go_on(stalled):
    store, disk = stalled
    site = Site(store)
    for _ in range(5):
        with site.connect() as impatient:
            impatient.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            impatient.sendall(GET)
    with ThreadPoolExecutor() as pool:
        metrics = pool.submit(site.metrics)
        site.get("/healthz")
        assert "has not committed" in site.refusal("/api/status", 503)
    assert metrics.result()["muster_journal_pending_seconds"] > 2
    assert not any("new" in series for series in metrics.result())
    disk.resume()
    assert [job["name"] for job in site.json("/api/jobs")["jobs"]] == ["new"]


@pytest.mark.parametrize("stalled", [["--http-timeout=500ms"]], indirect=True)
def test_a_connection_can_be_closed_while_the_core_is_being_asked(stalled):
    store, disk = stalled
    with Site(store).connect() as waiting:
        waiting.sendall(GET)
        assert read_to_the_end(waiting) == b""
    disk.resume()
    store.wait_for_job("new")


def test_a_failed_commit_fails_the_requests_that_waited_for_it(stalled):
    store, disk = stalled
    site = Site(store)
    with site.connect() as waiting:
        waiting.sendall(GET)
        site.get("/healthz")
        disk.fail_once()
        disk.resume()
        assert waiting.recv(12) == b"HTTP/1.1 503"
    wait_until(lambda: site.metrics()["muster_journal_loads_total"] == 2)
    assert site.metrics()["muster_journal_failures_total"] == 1


def test_a_standby_is_ready_for_as_long_as_it_could_take_over(processes, tmp_path):
    with contextlib.closing(Loopback()) as host:
        etcd = Etcd(processes, tmp_path, [host], *QUICK)
        with contextlib.closing(Replicas(processes, etcd, [host] * 2, *HTTP, lease=5)) as replicas:
            leader, standby = Site(replicas.leader()), Site(*replicas.standbys())
            assert leader.get("/readyz?leader").text == "ready\n"
            assert leader.json("/api/status")["jobs"] == []
            assert standby.get("/readyz").text == standby.get("/readyz?leader", 503).text
            assert replicas.leader().addr in standby.refusal("/api/status", 503)
            assert standby.metrics()['muster_store_state{state="standby"}'] == 1
            etcd.members[0].kill()
            wait_until(lambda: standby.get("/readyz", None).text == "unreachable\n")
            standby.get("/readyz", 503)
            standby.get("/healthz")


@pytest.mark.parametrize(
    ("address", "code", "words"),
    [
        ("0.0.0.0:0", 1, "add --token-file"),
        ("unix:@muster-test-http", 2, "give HOST:PORT"),
        ("127.0.0.1", 2, "such as 29680"),
    ],
)
def test_an_unfit_address_is_refused(processes, address, code, words):
    command = program("musterd"), "--listen=127.0.0.1:0", "--http", address
    assert words in processes.run(*command, code=code).err
