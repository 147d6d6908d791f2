"""Hosts in network namespaces, each with a real sshd, and a login node that reaches them."""

import os
import signal
import subprocess
from pathlib import Path

from support.installed import installed
from support.launchers import SANITIZERS

SERVER = """
HostKey {folder}/key
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
Port 22
Port 2222
SetEnv {variables}
"""
# The hosts know each other as nodeN. Only ssh knows the names gpuN.
CLIENT = """
Host gpu{number}
    HostName node{number}
"""
COMMON = """
Host *
    IdentityFile {folder}/key
    UserKnownHostsFile {folder}/known_hosts
"""
# These run in a mount namespace of the host's own, so the machine's files stay as they are.
AS_SERVER = """
mount --bind "$1" /etc/passwd && mount -t tmpfs tmpfs /run && mkdir /run/sshd && shift && exec "$@"
"""
AS_CLIENT = """
mount --bind "$1" /etc/passwd && mount --bind "$2" /etc/ssh/ssh_config && shift 2 && exec "$@"
"""


class SshCluster:
    def __init__(self, processes, network, folder):
        self._processes, self._network, self._folder = processes, network, folder
        self._usr = installed("sshd") / "usr"
        self._config = folder / "ssh_config"
        self._hosts, self._namespaces = "", {}
        self.addresses = {}
        keygen = "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"
        subprocess.run(keygen, check=True)
        (folder / "known_hosts").write_text(f"* {(folder / 'key.pub').read_text()}")
        variables = " ".join(f"{name}={value}" for name, value in SANITIZERS.items())
        (folder / "sshd_config").write_text(SERVER.format(folder=folder, variables=variables))
        _, via = network.add_host("login")
        users = self._write_users("login", "/bin/sh")
        self.login = (*via, "sh", "-c", AS_CLIENT, "sh", users, self._config)
        self.configure("")

    def _write_users(self, name, shell):
        path = self._folder / f"{name}.passwd"
        path.write_text(f"root:x:0:0::{self._folder}:{shell}\nsshd:x:99:99::/run/sshd:/bin/false\n")
        return path

    def configure(self, text):
        """Adds to ssh's configuration on the login node."""
        self._hosts += text
        self._config.write_text(self._hosts + COMMON.format(folder=self._folder))

    def add_node(self, shell="/bin/sh", serves=True):
        """Returns the words that run a command there."""
        number = len(self.addresses)
        name = f"node{number}"
        self.addresses[name], via = self._network.add_host(name)
        self._namespaces[name] = via[3]
        self.configure(CLIENT.format(number=number))
        if serves:
            sshd = self._usr / "sbin/sshd", "-De", "-f", self._folder / "sshd_config"
            env = {"LD_LIBRARY_PATH": next(self._usr.glob("lib/*/libwrap.so.0")).parent}
            users = self._write_users(name, shell)
            server = self._processes.start(*via, "sh", "-c", AS_SERVER, "sh", users, *sshd, env=env)
            server.wait_for_output("listening on 0.0.0.0 port 22\\.")
        return via

    def command_lines(self, *names):
        """Of all that runs on these nodes, by process id."""
        found = {}
        for name in names or self._namespaces:
            for pid in subprocess.check_output(
                ["ip", "netns", "pids", self._namespaces[name]]
            ).split():
                try:
                    found[int(pid)] = Path(f"/proc/{int(pid)}/cmdline").read_text()
                except OSError:
                    continue
        return found

    def is_idle(self):
        return all("[listener]" in line for line in self.command_lines().values())

    def crash(self, *names):
        for pid in self.command_lines(*names):
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                continue
