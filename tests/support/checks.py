"""Jobs with --check-nodes on hosts whose links can be slowed or cut."""

import re
import subprocess

from support.launchers import Launchers, said
from support.processes import Processes
from support.sites import Site

FULL_MBIT = 400
NOBODYS_MAC = "02:00:00:00:00:99"


class Cluster(Site):
    """A standing store, and hosts n0, n1 and so on. Workers print their node rank."""

    def __init__(self, folder, size):
        super().__init__(folder)
        self.hosts = [self.network.add_host() for _ in range(size)]
        (folder / "job").mkdir()
        self.launchers = Launchers(Processes(folder / "job"), folder / "job")
        self.callback(self.launchers.close)

    def _run(self, index, command):
        subprocess.run([*self.hosts[index][1], *command.split()], check=True)

    def shape(self, slow=None):
        """Every host sends at the same rate, but for one at a tenth."""
        for index in range(len(self.hosts)):
            rate = FULL_MBIT // 10 if index == slow else FULL_MBIT
            tbf = f"tbf rate {rate}mbit burst 128kb latency 20ms"
            self._run(index, f"tc qdisc replace dev eth0 root {tbf}")

    def isolate(self, index):
        """What it sends to its peers vanishes. It still reaches the store."""
        for address, _ in self.hosts[:index] + self.hosts[index + 1 :]:
            self._run(index, f"ip neighbour replace {address} lladdr {NOBODYS_MAC} dev eth0")

    def start(self, index, *flags, job="job", script="echo $GROUP_RANK", check=True):
        return self.launchers.start(
            *(f"--rdzv-endpoint={self.store.addr}", f"--rdzv-id={job}", *flags),
            *(["--check-nodes"] if check else []),
            script=script,
            host=f"n{index}",
            via=self.hosts[index][1],
            env={"MUSTER_MARKER_DIR": self.folder},
        )

    def start_all(self, *flags, **options):
        return [self.start(index, *flags, **options) for index in range(len(self.hosts))]


def reports(launcher):
    """What it has said of each check."""
    return [line for line in said(launcher) if line.startswith("node check: ")]


def named(launcher):
    """The findings of its first check, by host."""
    return dict(re.findall(r"(n\d+) (is slow|is broken|may be broken):", reports(launcher)[0]))
