"""TLS between real stores and clients, and Python's own TLS as an independent peer."""

import contextlib
import os
import random
import select
import signal
import socket
import ssl
import threading
import time

import pytest

import muster
from support import PATIENCE, Worlds, program, together, wait_until
from support.durable import DurableStore
from support.launchers import lines
from support.security import Certificate, reload, replace
from support.wire import MAGIC, encode, frame


@pytest.fixture
def store(start_store, certificate):
    return start_store(*certificate.flags)


@pytest.fixture
def trust(certificate):
    return {"MUSTER_TLS_CA": certificate.cert}


def status(processes, addr, code, **env):
    return processes.run(program("storectl"), "--addr", addr, "status", env=env, code=code).err


def test_a_world_forms_and_large_values_pass(store, certificate):
    worlds = Worlds(store)
    ranks = worlds(3, tls_ca=certificate.cert)
    chance = random.Random(1)
    for size in (0, 1, 16_383, 16_384, 16_385, 131_072, 3_000_000):
        data = chance.randbytes(size)
        assert together(lambda world, data=data: world.allgather(data), ranks) == [[data] * 3] * 3
    worlds.leave()


def test_nothing_shows_on_the_wire_and_any_cutting_of_it_does(start_store, certificate, secret):
    store = start_store(*certificate.flags, "--token-file", secret.path)
    seen = bytearray()

    def forward(source, sink):
        chance = random.Random(2)
        while data := source.recv(chance.choice([1, 3, 100, 20_000])):
            seen.extend(data)
            sink.send(data, socket.MSG_NOSIGNAL)

    def tap(listener):
        with (
            listener.accept()[0] as near,
            socket.create_connection(("127.0.0.1", store.port)) as far,
        ):
            back = threading.Thread(target=forward, args=(far, near))
            back.start()
            forward(near, far)
            back.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=tap, args=(listener,), daemon=True)).start()
        addr = f"tls://127.0.0.1:{listener.getsockname()[1]}"
        with muster.connect(addr, "job", token=secret.text, tls_ca=certificate.cert) as keys:
            keys.set("key", "confidential" * 10_000)
            assert keys.get("key") == b"confidential" * 10_000
        thread.join(PATIENCE)
    assert len(seen) > 240_000
    assert not any(text in seen for text in (b"confidential", secret.text.encode(), MAGIC))


def test_launchers_run_a_job_over_tls_with_a_token(start_store, certificate, secret, launchers):
    store = start_store(*certificate.flags, "--token-file", secret.path)
    env = {"MUSTER_TLS_CA": certificate.cert, "MUSTER_TOKEN": secret.token("job")}
    flags = f"--rdzv-endpoint={store.addr}", "--rdzv-id=job", "--nnodes=2", "--no-python"
    script = f"{program('storectl')} add key"
    nodes = [launchers.start(*flags, script=script, host=host, env=env) for host in "ab"]
    assert lines(*(node.finish() for node in nodes)) == ["1", "2"]


def test_a_tls_endpoint_never_gets_a_private_store(launchers):
    endpoint = f"--rdzv-endpoint=tls://127.0.0.1:{launchers.reserve_port()}"
    flags = endpoint, "--rdzv-conf=join_timeout=0.3", "--no-python"
    assert "refused the connection" in launchers.run(*flags, script="true", code=1).err


def test_the_stores_name_and_signer_are_verified(start_store, processes, certificate, tmp_path):
    store = start_store(*certificate.flags, listen=["127.0.0.1:0", "127.0.0.2:0"])
    ours = {"MUSTER_TLS_CA": certificate.cert}
    assert status(processes, f"tls://localhost:{store.port}", 0, **ours) == ""
    assert status(processes, store.addr, 0, SSL_CERT_FILE=certificate.cert) == ""
    assert "IP address mismatch" in status(processes, store.addrs[1], 5, **ours)
    assert "set MUSTER_TLS_CA" in status(processes, store.addr, 5)

    other = Certificate(tmp_path / "other", ("DNS:$(uname -n),DNS:localhost", "DNS:elsewhere"))
    theirs = {"MUSTER_TLS_CA": other.cert}
    assert "cannot be trusted" in status(processes, store.addr, 5, **theirs)
    addr = f"tls://localhost:{start_store(*other.flags).port}"
    assert "hostname mismatch" in status(processes, addr, 5, **theirs)


def test_an_expired_certificate_is_named_on_both_sides(start_store, processes, certificate):
    old = certificate.cert.with_name("old.pem")
    processes.run(
        "openssl", "x509", "-in", certificate.cert, "-key", certificate.key, "-days=0", "-out", old
    )
    made = time.time()  # It lasts for this second. OpenSSL 3.6 refuses to make it less.
    wait_until(lambda: time.time() > made + 1.1, "the certificate's end")
    store = start_store("--tls-cert", old, "--tls-key", certificate.key)
    assert "has expired" in store.log
    assert "has expired); renew it" in status(processes, store.addr, 5, MUSTER_TLS_CA=old)


def test_each_side_is_told_when_only_the_other_speaks_tls(start_store, store, processes, trust):
    plain = f"127.0.0.1:{store.port}"
    assert "write its address as tls://" in status(processes, plain, 4, **trust)
    assert "a store without TLS" in status(processes, f"tls://{start_store().addr}", 4, **trust)


def test_client_certificates(start_store, processes, certificate, trust, tmp_path):
    client, stranger = Certificate(tmp_path / "client"), Certificate(tmp_path / "stranger")
    store = start_store(*certificate.flags, "--tls-client-ca", client.cert)
    shown = {"MUSTER_TLS_CERT": client.cert, "MUSTER_TLS_KEY": client.key}
    assert status(processes, store.addr, 0, **trust, **shown) == ""
    (both := tmp_path / "both.pem").write_bytes(client.key.read_bytes() + client.cert.read_bytes())
    with muster.connect(store.addr, "job", tls_ca=certificate.cert, tls_cert=both) as keys:
        assert keys.add("key", 1) == 1
    for shown in ({}, {"MUSTER_TLS_CERT": stranger.cert, "MUSTER_TLS_KEY": stranger.key}):
        assert "wants a client certificate" in status(processes, store.addr, 5, **trust, **shown)


def test_a_reload_keeps_connections_and_a_bad_one_the_certificate(
    store, processes, certificate, tmp_path
):
    (old := tmp_path / "old.pem").write_bytes(certificate.cert.read_bytes())
    new = Certificate(tmp_path / "new")
    with muster.connect(store.addr, "job", tls_ca=old, timeout=PATIENCE) as keys:
        keys.add("key", 1)
        replace(certificate.cert, new.cert.read_bytes())
        reload(store, "keeping the old certificate")  # The key does not match yet.
        assert status(processes, store.addr, 0, MUSTER_TLS_CA=old) == ""
        replace(certificate.key, new.key.read_bytes())
        reload(store, "reloaded the certificate")
        assert status(processes, store.addr, 0, MUSTER_TLS_CA=new.cert) == ""
        assert "cannot be trusted" in status(processes, store.addr, 5, MUSTER_TLS_CA=old)
        assert keys.add("key", 1) == 2


def test_a_reconnecting_client_reads_its_files_again_from_any_folder(
    start_store, certificate, secret, tmp_path, monkeypatch
):
    store = start_store(*certificate.flags, "--token-file", secret.path)
    new = Certificate(tmp_path / "new")
    (token := tmp_path / "token").write_text(secret.text)
    options = {"token_file": token.name, "tls_ca": certificate.cert.relative_to(tmp_path)}
    monkeypatch.chdir(tmp_path)
    with muster.connect(store.addr, "job", timeout=PATIENCE, **options) as keys:
        keys.add("key", 1)
        monkeypatch.chdir("/")
        replace(certificate.cert, new.cert.read_bytes())
        replace(certificate.key, new.key.read_bytes())
        store.process.wait_for_output("reloaded the certificate")  # With no signal.
        for path in (token, secret.path):
            replace(path, "5d1e8a07c3f9b264")
        store.process.wait_for_output("1 connection lost")
        assert keys.add("key", 1) == 2


def test_neither_side_opens_a_pipe_again(processes, certificate, secret, tmp_path):
    (token := tmp_path / "token").write_text(secret.text)
    (ca := tmp_path / "ca.pem").write_bytes(certificate.cert.read_bytes())
    (key := tmp_path / "key.pem").write_bytes(certificate.key.read_bytes())
    flags = "--tls-cert", certificate.cert, "--tls-key", key, "--token-file", secret.path
    store = DurableStore(processes, tmp_path / "data", *flags)
    with (
        contextlib.closing(store),
        muster.connect(store.addr, "job", timeout=PATIENCE, token_file=token, tls_ca=ca) as keys,
    ):
        keys.add("key", 1)
        for path in (token, ca, key):
            path.unlink()
            os.mkfifo(path)
        reload(store, f'"{key}" is missing or no regular file')
        replace(key, certificate.key.read_bytes())
        store.crash_and_restart()
        assert keys.add("key", 1) == 2


def test_the_systems_roots_are_found_where_openssl_does_not_look(processes, store, certificate):
    """As on SUSE, which a mount namespace stands in for."""
    script = """
        mount -t tmpfs none /etc/ssl; cp "$1" /etc/ssl/ca-bundle.pem
        unset SSL_CERT_FILE SSL_CERT_DIR; exec "$2" --addr "$3" status
    """
    arguments = certificate.cert, program("storectl"), store.addr
    processes.run("unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh", *arguments)


def test_files_as_windows_saves_them(start_store, processes, certificate, trust):
    for path in (certificate.cert, certificate.key):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert status(processes, start_store(*certificate.flags).addr, 0, **trust) == ""


def test_unusable_files_are_named(processes, store, certificate, tmp_path):
    cert, key = certificate.cert, certificate.key
    locked = Certificate(tmp_path / "locked", ("-noenc", "-passout pass:phrase"))
    for flags, complaint in [
        (["--tls-key", key], "need --tls-cert"),
        (["--tls-client-ca", cert], "need --tls-cert"),
        (["--listen=tls://127.0.0.1:0"], "TLS needs --tls-cert"),
        ([*certificate.flags, "--torch-listen=tls://127.0.0.1:0"], "has no TLS"),
        (["--tls-cert", tmp_path / "absent"], "No such file"),
        (["--tls-cert", key], "must hold a certificate"),
        (["--tls-cert", cert], "add the store's --tls-key"),
        (["--tls-cert", cert, "--tls-key", cert], "own private key"),
        (locked.flags, "without a passphrase"),
        ([*certificate.flags, "--tls-client-ca", key], "must hold certificates"),
    ]:
        command = program("musterd"), "--listen=127.0.0.1:0", *flags
        assert complaint in processes.run(*command, code=1).err
    assert "No such file" in status(processes, store.addr, 1, MUSTER_TLS_CA=tmp_path / "absent")


def test_unix_sockets_stay_plain(start_store, processes, certificate, trust):
    store = start_store(*certificate.flags, listen=[f"unix:@muster-test-{os.getpid()}"])
    assert status(processes, store.addr, 0, **trust) == ""


def test_another_implementation_gets_tls_13_only_and_noise_harms_nobody(store, certificate):
    context = ssl.create_default_context(cafile=certificate.cert)

    def connect():
        return socket.create_connection(("127.0.0.1", store.port), PATIENCE)

    with muster.connect(store.addr, "job", tls_ca=certificate.cert) as bystander:
        bystander.add("key", 1)
        for noise in (b"\x16\x03\x01\x00\x20" + bytes(32), b"GET / HTTP/1.1\r\n\r\n", b"\x16" * 99):
            with connect() as stranger:
                stranger.sendall(noise)
                stranger.shutdown(socket.SHUT_WR)
                assert len(stranger.makefile("rb").read()) < 200
        with context.wrap_socket(connect(), server_hostname="localhost") as secure:
            assert secure.version() == "TLSv1.3"
            secure.sendall(b"no magic")
            assert b"Muster's protocol" in secure.recv(1000)
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
            context.wrap_socket(connect(), server_hostname="localhost")
        assert bystander.add("key", 1) == 2


def client_hello():
    sent = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, False, "localhost")
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()


def stop(store):
    store.process.send_signal(signal.SIGSTOP)
    os.waitpid(store.process.pid, os.WUNTRACED)


def test_a_crowd_of_handshakes_lets_a_request_by(start_store, processes, certificate, trust):
    name = f"muster-test-{os.getpid()}"
    store = start_store(*certificate.flags, listen=["127.0.0.1:0", f"unix:@{name}"])
    hello = {"min_version": 1, "max_version": 1, "session": os.urandom(16)}
    request, opening = MAGIC + frame(encode("Request", {"id": 1, "hello": hello})), client_hello()
    with contextlib.ExitStack() as stack:
        crowd = [
            stack.enter_context(socket.create_connection(("127.0.0.1", store.port), PATIENCE))
            for _ in range(240)
        ]
        (bystander := stack.enter_context(socket.socket(socket.AF_UNIX))).connect(f"\0{name}")
        status(processes, store.addr, 0, **trust)  # By now they are all accepted.
        stop(store)
        answers, order = stack.enter_context(select.epoll()), []
        for each in (*crowd, bystander):
            each.sendall(request if each is bystander else opening)
            answers.register(each, select.EPOLLIN | select.EPOLLONESHOT)
        store.process.send_signal(signal.SIGCONT)
        while len(order) <= len(crowd):
            ready = answers.poll(PATIENCE)
            assert ready
            order += [fd for fd, _ in ready]
        assert order.index(bystander.fileno()) < len(crowd) / 2
        assert {each.recv(1) for each in crowd} == {opening[:1]}


def test_a_handshake_that_was_given_up_is_not_answered(store):
    stop(store)
    with socket.create_connection(("127.0.0.1", store.port), PATIENCE) as connection:
        connection.sendall(client_hello())
        connection.shutdown(socket.SHUT_WR)
        store.process.send_signal(signal.SIGCONT)
        assert connection.recv(1) == b""


def test_the_host_programs_signals_forks_and_openssl_are_undisturbed(processes, store, trust):
    host = processes.python(
        """
        import hashlib, os, re, signal, ssl, sys, threading, warnings
        import muster

        def handlers():
            return re.findall(r"Sig(?:Ign|Cgt).*", open("/proc/self/status").read())

        def churn():
            while True:
                with muster.connect(sys.argv[1], "job") as keys:
                    keys.add("key", 1)

        warnings.simplefilter("ignore")
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        threading.Thread(target=int).start()  # glibc takes a signal for its first thread.
        before = handlers()
        world = muster.join(sys.argv[1], "job", 1)
        threading.Thread(target=churn, daemon=True).start()
        for _ in range(20):
            if (child := os.fork()) == 0:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), hashlib.new("sha3_256")
                with muster.connect(sys.argv[1], "job") as keys:
                    keys.add("children", 1)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            world.barrier()
        assert handlers() == before
        print(world.job_keys.get("children").decode())
        """,
        store.addr,
        env=trust,
    )
    assert host.finish().out == "20\n"


def test_a_host_that_started_openssl_keeps_its_errors_and_may_exit_at_once(processes, store, trust):
    env = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job", **trust}
    for _ in range(10):
        assert processes.run(program("openssl_host"), env=env).out == "error 42\n"


def test_the_sdks_thread_does_not_end_while_openssl_cleans_up(processes, store, trust):
    env = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job", **trust}
    said = processes.run(program("openssl_host"), "late", env=env).out
    if said == "no clean-up at exit\n":
        pytest.skip("OpenSSL 4 does not clean up at exit")
    assert said == "stayed\n"


def test_writing_to_a_dead_store_raises_no_signal(processes, store, trust):
    source = """
        import os, signal, sys, muster
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        keys = muster.connect(sys.argv[1], "job")
        keys.add("key", 1)
        os.kill(int(sys.argv[2]), signal.SIGKILL)
        try:
            keys.multi_get([bytes(16_000)] * 500, timeout=0.5)
        except muster.Error as error:
            print(error.status)
    """
    outcome = processes.python(source, store.addr, store.process.pid, env=trust).finish().out
    assert outcome in ("UNAVAILABLE\n", "OUTCOME_UNKNOWN\n")
    assert store.process.wait() == -signal.SIGKILL
