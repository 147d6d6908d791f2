import contextlib
import os
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

# Takes a file of hosts, a host name and a command. It execs, so signals reach the command.
AS_HOST = 'mount --bind "$1" /etc/hosts && hostname "$2" && shift 2 && exec "$@"'


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


class Network:
    """Hosts in network namespaces, joined by a bridge that has a namespace too."""

    def __init__(self):
        self._stem = f"muster-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self._cleanup = contextlib.ExitStack()
        self._count = 0
        self._ports, self._hosts = {}, {}
        try:
            self._switch = self._add_namespace("switch")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces need iproute2 and root: {error}")
        ip("-n", self._switch, "link", "add", "bridge0", "up", "type", "bridge")
        self._names = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory())) / "hosts"
        self._names.write_text("127.0.0.1 localhost\n")

    def _add_namespace(self, name):
        namespace = f"{self._stem}-{name}"
        ip("netns", "add", namespace)
        self._cleanup.callback(ip, "netns", "delete", namespace)
        ip("-n", namespace, "link", "set", "lo", "up")
        return namespace

    def add_host(self, name=None):
        """Returns its address, on eth0, and the words that run a command there.

        With a name, that is its host name, and every other host with a name resolves it.
        """
        self._count += 1
        port, address = f"port{self._count}", f"192.0.2.{self._count}"
        host = self._add_namespace(str(self._count))
        ip("-n", self._switch, "link", "add", port, "type", "veth", "peer", "eth0", "netns", host)
        ip("-n", self._switch, "link", "set", port, "master", "bridge0", "up")
        ip("-n", host, "address", "add", f"{address}/24", "dev", "eth0")
        ip("-n", host, "link", "set", "eth0", "up")
        self._ports[address], self._hosts[address] = port, host
        via = ("ip", "netns", "exec", host)
        if name:
            with self._names.open("a") as names:
                names.write(f"{address} {name}\n")
            via += ("unshare", "-mu", "sh", "-c", AS_HOST, "sh", str(self._names), name)
        return address, via

    @contextlib.contextmanager
    def cut(self, *addresses):
        """These hosts reach nobody. Their links stay up, so only silence tells them."""
        for address in addresses:
            ip("-n", self._switch, "link", "set", self._ports[address], "nomaster")
        try:
            yield
        finally:
            for address in addresses:
                ip("-n", self._switch, "link", "set", self._ports[address], "master", "bridge0")

    @contextlib.contextmanager
    def cut_between(self, address, other):
        """Nothing that `other` sends reaches `address`. Both still reach the rest."""
        ip("-n", self._hosts[other], "route", "add", "blackhole", address)
        try:
            yield
        finally:
            ip("-n", self._hosts[other], "route", "delete", "blackhole", address)

    def close(self):
        self._cleanup.close()
