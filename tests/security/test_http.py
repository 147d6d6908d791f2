"""Every HTTP route against every kind of token, in the clear and over TLS."""

import base64
import contextlib
import http.client
import re
import socket
import ssl
import time

import pytest

from support import PATIENCE, ROOT
from support.links import report_checks
from support.security import Certificate, reload, replace, sign
from support.wire import Caller, read_to_the_end

HTTP = ROOT / "server/http"
ROUTES = set(re.findall(r'\{"(/[^"]*)", serve_', (HTTP / "routes.c").read_text()))
PROBES = {"/healthz", "/readyz"}
LINKS = "/api/links"  # Always of one job.
PAGE = {"/", *(f"/{file.name}" for file in (HTTP / "page").iterdir() if file.suffix != ".html")}


def get(store, path, authorization=None, context=None):
    """The status and the body."""
    match = store.process.wait_for_output(r"listening on (https?)://(.+)\n")
    assert match[1] == ("https" if context else "http")
    connection = (
        http.client.HTTPSConnection(match[2], timeout=PATIENCE, context=context)
        if context
        else http.client.HTTPConnection(match[2], timeout=PATIENCE)
    )
    with contextlib.closing(connection):
        headers = {"Authorization": authorization} if authorization else {}
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


@pytest.mark.parametrize("tls", [False, True])
def test_each_route_shows_a_job_only_to_its_tokens(start_store, secret, certificate, tls):
    flags = "--http=127.0.0.1:0", "--token-file", secret.path, "--log-level=debug"
    store = start_store(*flags, *(certificate.flags if tls else ()))
    context = ssl.create_default_context(cafile=certificate.cert) if tls else None
    env = {"MUSTER_TOKEN": secret.text, "MUSTER_TLS_CA": certificate.cert}
    for job in ("llama", "alpaca"):
        store.ctl("set", "--job", job, "key", "value", env=env)
        store.ctl("hold", job, env=env)  # So that it has an event.
        with Caller(store.addr.removeprefix("tls://"), context, job=job, token=secret.text) as node:
            report_checks(node, [f"{job}-1", f"{job}-2"], {})
    tokens = {
        None: None,
        sign("wrong", "llama"): None,
        sign(secret.text, "llama", expires=int(time.time()) - 1): None,
        sign(secret.text, "llama", "ro"): {"llama"},
        sign(secret.text, "llama"): {"llama"},
        sign(secret.text, "alpaca"): {"alpaca"},
        sign(secret.text, "not begun"): set(),
        secret.text: {"llama", "alpaca"},
    }
    assert {*PROBES, "/metrics", "/api/status", LINKS} < ROUTES
    for token, jobs in tokens.items():
        header = token and f"Bearer {token}"
        for path in (ROUTES | PAGE) - {LINKS}:
            status, body = get(store, path, header, context)
            public = path in PROBES | PAGE
            assert status == (200 if public or jobs is not None else 401), path
            assert not token or token[-20:] not in body
            if status == 200:
                shown = {job for job in ("llama", "alpaca") if job in body}
                assert shown == (set() if public else jobs), path
            if not public:
                status, body = get(store, f"{path}?job=llama", header, context)
                assert status == (401 if jobs is None else 200 if "llama" in jobs else 403), path
        for job in ("llama", "alpaca", None):
            status, body = get(store, LINKS + (f"?job={job}" if job else ""), header, context)
            shown = {each for each in ("llama", "alpaca") if f"{each}-1" in body}
            if jobs is None:
                assert (status, shown) == (401, set())
            elif job:
                assert (status, shown) == ((200, {job}) if job in jobs else (403, set()))
            else:
                assert (status, shown) == ((200, jobs) if len(jobs) == 1 else (404, set()))
    assert secret.text not in store.log and "muster1." not in store.log


def test_forms_of_the_header_and_rotation(start_store, secret):
    store = start_store("--http=127.0.0.1:0", "--token-file", secret.path)

    def basic(pair):
        return f"Basic {base64.b64encode(pair.encode()).decode()}"

    good = f"bearer   {secret.text} ", *(basic(f"{user}:{secret.text}") for user in ("", "a", "ab"))
    bad = secret.text, "Bearer", "Basic", "Basic !", basic(secret.text), basic(":" + "x" * 3000)
    assert [get(store, "/api/status", header)[0] for header in good] == [200] * len(good)
    assert [get(store, "/api/status", header)[0] for header in bad] == [401] * len(bad)
    replace(secret.path, "7b0e5c2a9d4f1836")
    reload(store, "reloaded the secrets")
    assert get(store, "/api/status", good[0])[0] == 401


@pytest.mark.parametrize("header", [b"Content-Length: 25", b"Transfer-Encoding: chunked"])
def test_a_body_never_passes_for_a_request(start_store, header):
    store = start_store("--http=127.0.0.1:0")
    address = store.process.wait_for_output(r"listening on http://(.+):(\d+)\n").groups()
    with socket.create_connection(address, PATIENCE) as connection:
        connection.sendall(b"HEAD / HTTP/1.1\r\n%s\r\n\r\nGET /healthz HTTP/1.1\r\n\r\n" % header)
        assert re.findall(rb"HTTP/1.1 (\d+)", read_to_the_end(connection)) == [b"400"]


def test_probes_alone_need_no_client_certificate(start_store, certificate, tmp_path):
    client, stranger = Certificate(tmp_path / "client"), Certificate(tmp_path / "stranger")
    store = start_store("--http=127.0.0.1:0", *certificate.flags, "--tls-client-ca", client.cert)

    admitted = dict.fromkeys(ROUTES, 200) | {LINKS: 404}  # There is no job.

    def statuses(shown):
        context = ssl.create_default_context(cafile=certificate.cert)
        if shown:
            context.load_cert_chain(shown.cert, shown.key)
        return {path: get(store, path, context=context)[0] for path in ROUTES}

    assert statuses(None) == {path: 200 if path in PROBES else 401 for path in ROUTES}
    assert statuses(client) == admitted
    with pytest.raises(OSError):
        statuses(stranger)

    new = Certificate(tmp_path / "new")
    replace(certificate.key, new.key.read_bytes())
    replace(certificate.cert, new.cert.read_bytes())
    reload(store, "reloaded the certificate")
    assert statuses(client) == admitted
