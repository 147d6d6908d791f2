import contextlib
import os
import subprocess
import uuid

import pytest


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


class Network:
    """Hosts in network namespaces, joined by a bridge that has a namespace too."""

    def __init__(self):
        self._stem = f"muster-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self._cleanup = contextlib.ExitStack()
        self._count = 0
        try:
            self._switch = self._add_namespace("switch")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces need iproute2 and root: {error}")
        ip("-n", self._switch, "link", "add", "bridge0", "up", "type", "bridge")

    def _add_namespace(self, name):
        namespace = f"{self._stem}-{name}"
        ip("netns", "add", namespace)
        self._cleanup.callback(ip, "netns", "delete", namespace)
        ip("-n", namespace, "link", "set", "lo", "up")
        return namespace

    def add_host(self):
        """Returns its address, on eth0, and the words that run a command there."""
        self._count += 1
        port, address = f"port{self._count}", f"192.0.2.{self._count}"
        host = self._add_namespace(str(self._count))
        ip("-n", self._switch, "link", "add", port, "type", "veth", "peer", "eth0", "netns", host)
        ip("-n", self._switch, "link", "set", port, "master", "bridge0", "up")
        ip("-n", host, "address", "add", f"{address}/24", "dev", "eth0")
        ip("-n", host, "link", "set", "eth0", "up")
        return address, ("ip", "netns", "exec", host)

    def close(self):
        self._cleanup.close()
