"""Secrets, tokens and certificates, and a store that demands them."""

import hmac
import re
import secrets
import signal
import subprocess

from support.paths import ROOT, program
from support.waiting import wait_until


def sign(secret, job, access="rw", expires=0):
    """A token as docs/protocol.md describes it, made without the code under test."""
    name = re.sub(rb"[^A-Za-z0-9_-]", lambda match: b"~%02x" % match[0][0], job.encode()).decode()
    claims = f"muster1.{name}.{access}.{expires}"
    return f"{claims}.{hmac.new(secret.encode(), claims.encode(), 'sha256').hexdigest()}"


def replace(path, data):
    """As a careful operator, or Kubernetes, changes a file."""
    path.with_suffix(".new").write_bytes(data if isinstance(data, bytes) else data.encode())
    path.with_suffix(".new").rename(path)


class Secret:
    """An operator's secret, in a file."""

    def __init__(self, path):
        self.path = path
        self.text = secrets.token_hex(32)
        path.write_text(f"{self.text}\n")

    def token(self, job, *flags):
        command = program("storectl"), "token", "--token-file", self.path, *flags, "--", job
        return subprocess.check_output(command, text=True).strip()


class Certificate:
    """Made by the very command that the manual gives, with `changes` to its text."""

    def __init__(self, folder, *changes):
        manual = (ROOT / "docs/security.md").read_text()
        (command,) = re.findall(r"```sh\n(openssl req .*?)```", manual, re.DOTALL)
        for old, new in changes:
            command = command.replace(old, new)
        folder.mkdir()
        subprocess.run(["sh", "-ec", command], cwd=folder, check=True, capture_output=True)
        self.cert, self.key = folder / "cert.pem", folder / "key.pem"
        self.flags = "--tls-cert", self.cert, "--tls-key", self.key


def reload(store, words):
    """Sends SIGHUP, and waits for one more line of the log with these words."""
    before = store.log.count(words)
    store.process.send_signal(signal.SIGHUP)
    wait_until(lambda: store.log.count(words) > before, f"{words!r} in the log")
