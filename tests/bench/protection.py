"""What tokens and TLS add to a bring-up."""

import contextlib
import dataclasses
import re
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from peers import BIN, PEERS, Case, Server, musterd
from results import Results, Series, duration
from simulated import LARGE

TOKENS, TLS = "Muster --token-file", "Muster --token-file --tls-cert"
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=muster "
    "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
)


@contextlib.contextmanager
def guarded_musterd(tls: bool) -> Iterator[Server]:
    """Its clients get a job's token, which costs more to check than the secret."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "secret").write_text(secrets.token_hex(32))
        flags = [f"--token-file={folder}/secret"]
        token = subprocess.check_output([BIN / "storectl", "token", *flags, "bench"], text=True)
        env = {"MUSTER_TOKEN": token}
        if tls:
            env["MUSTER_LEASE"] = "60"  # The load is busy with other nodes' handshakes.
            subprocess.run(CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
            flags += [f"--tls-cert={folder}/cert.pem", f"--tls-key={folder}/key.pem"]
            env["MUSTER_TLS_CA"] = f"{folder}/cert.pem"
        scheme = "tls://" if tls else ""
        with musterd("--listen", *flags, scheme=scheme, job="bench", client_env=env) as server:
            yield server


PEERS[TOKENS] = lambda: guarded_musterd(tls=False), "muster"
PEERS[TLS] = lambda: guarded_musterd(tls=True), "muster"


def key_exchange() -> str:
    """The system's configuration of OpenSSL chooses it, and with it the cost of a handshake."""
    with guarded_musterd(tls=True) as server:
        command = "openssl", "s_client", "-brief", "-connect", f"127.0.0.1:{server.port}"
        said = subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr
    return "".join(re.findall(r"(?:Temp Key|group): (?:ECDH, )?(\w+)", said)[:1]) or "unknown"


def added(name: str, series: Series, plain: Series, connections: int) -> float:
    return (series[name] - plain[name]) / connections


def security(results: Results) -> None:
    for each, times in ((1, 3), (8, 8)):
        cases = [Case("bringup", peer, LARGE, each) for peer in ("Muster", TOKENS)]
        plain, tokens = results.measure(*cases, times=times)
        share = tokens["seconds"] / plain["seconds"] - 1
        cpu = tokens["server_cpu_seconds"] / plain["server_cpu_seconds"] - 1
        results.judge(
            f"tokens in a {cases[0]}, {each} a connection",
            f"{share:+.1%} ({duration(tokens['seconds'])} to {duration(plain['seconds'])} "
            f"±{plain.spread('seconds'):.0%}), {cpu:+.1%} of the store's CPU",
            "under 5%",
            share < 0.05,
        )

    # The load does every node's handshake on one core, so its share of the wall time is no node's.
    case = Case("bringup", TLS, LARGE // 4, 8)
    plain, tls = results.measure(dataclasses.replace(case, peer=TOKENS), case)
    count = case.ranks // case.per_connection
    results.judge(
        f"TLS ({key_exchange()}) in a {case}, for each of {count:,} connections",
        f"{duration(added('server_cpu_seconds', tls, plain, count))} of the store's CPU, "
        f"{added('added_mb', tls, plain, count) * 1000:.0f} kB of its memory, "
        f"{duration(added('client_cpu_seconds', tls, plain, count))} of the client's CPU",
    )
    case = Case("barrier", TLS, LARGE // 4, 8)
    plain, tls = results.measure(dataclasses.replace(case, peer=TOKENS), case)
    results.judge(
        f"TLS in a {case}, 8 a connection",
        f"{duration(tls['seconds'])} to {duration(plain['seconds'])}",
    )
