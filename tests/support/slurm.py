"""A real Slurm of two nodes, each in namespaces of its own. Only their GPUs are stand-ins."""

import re

import pytest

from support.installed import installed, need_sandboxes
from support.paths import BUILD, ROOT
from support.waiting import wait_until

NODES = "node9", "node10"
GPUS = 8
WORLD = GPUS * len(NODES)
PER_NODE, PER_GPU = (ROOT / f"deploy/slurm/task-per-{each}.sbatch" for each in ("node", "gpu"))
either_script = pytest.mark.parametrize("script", [PER_NODE, PER_GPU], ids=["node", "gpu"])

# Nothing can reach this network from outside, so it does without munge.
CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
PluginDir={plugins}
PlugStackConfig=/dev/null
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/head.pid
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/{tracking}
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillOnBadExit=1
GresTypes=gpu
NodeName={nodes} CPUs={gpus} Gres=gpu:{gpus}
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, processes, network, folder, tracking="linuxproc"):
        """Signals reach all of a step's processes with "linuxproc", and its tasks with "pgid"."""
        need_sandboxes()
        self._processes, self.folder = processes, folder
        usr = installed("slurm") / "usr"
        (plugins,) = usr.glob("lib/*/slurm-wlm")
        self._hosts = {name: network.add_host() for name in ("head", *NODES)}
        self._env = {
            "SLURM_CONF": folder / "slurm.conf",
            "PATH": f"{usr}/bin:{BUILD}/bin:{BUILD}/examples:/usr/sbin:/usr/bin:/sbin:/bin",
            "LD_LIBRARY_PATH": f"{plugins}:{BUILD}/tests/lib/gpu_driver",
            "STANDIN_GPUS": GPUS,
            "MUSTER_BACKEND": "store",
        }
        self._configure(plugins, tracking)

        # The daemons go by their names, which Debian's alternatives would have given them.
        for name in "slurmctld", "slurmd", "slurmstepd":
            (folder / name).symlink_to(next(usr.glob(f"sbin/{name}*")))
        self.start("head", folder / "slurmctld", "-D").wait_for_output("Running as primary")
        for node in NODES:
            (folder / node).mkdir()
            slurmd = self.start(node, folder / "slurmd", "-D", "-d", folder / "slurmstepd")
            slurmd.wait_for_output(" started on ")
        wait_until(lambda: self.run("sinfo", "-ho", "%D %T") == "2 idle", "the nodes to register")

    def _configure(self, plugins, tracking):
        folder = self.folder
        config = CONFIG.format(
            plugins=plugins, tracking=tracking, folder=folder, nodes=",".join(NODES), gpus=GPUS
        )
        (folder / "slurm.conf").write_text(config)
        # No plugin here uses cgroups, but slurmd would fail to tell which kind the machine has.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{GPUS - 1}]\n")
        for gpu in range(GPUS):
            (folder / f"gpu{gpu}").symlink_to("/dev/null")
        hosts = "".join(f"{address} {name}\n" for name, (address, _) in self._hosts.items())
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}")

    def start(self, host, *command, env=None):
        """Starts a command on a host. Whatever it leaves behind ends with it."""
        sandbox = (
            *("bwrap", "--die-with-parent", "--unshare-pid", "--unshare-uts", "--hostname", host),
            *("--dev-bind", "/", "/", "--proc", "/proc", "--tmpfs", "/sys/fs/cgroup"),
            *("--ro-bind", self.folder / "hosts", "/etc/hosts"),
        )
        words = *self._hosts[host][1], *sandbox, *command
        return self._processes.start(*words, env={**self._env, **(env or {})}, cwd=self.folder)

    def run(self, *command, env=None):
        """Runs a command on the head node, and returns its output."""
        return self.start("head", *command, env=env).finish().out.strip()

    def submit(self, *words, env=None):
        return Job(self, self.run("sbatch", "--parsable", *words, env=env))


class Job:
    def __init__(self, slurm, number):
        self._slurm, self.id = slurm, number

    @property
    def output(self):
        path = self._slurm.folder / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def lines(self, word):
        """The rest of each line that starts with `word`, sorted."""
        return sorted(re.findall(rf"^{word} ?(.*)$", self.output, re.MULTILINE))

    def wait_for_lines(self, word, count):
        self._wait(lambda: len(self.lines(word)) >= count, f"{count} lines of {word!r}")

    def field(self, name):
        return re.search(rf"\b{name}=(\S+)", self._slurm.run("scontrol", "show", "job", self.id))[1]

    def wait_for_state(self, *states):
        self._wait(lambda: self.field("JobState") in states, f"the job to be {states}")

    def finish(self, code=0):
        self.wait_for_state("COMPLETED", "FAILED", "CANCELLED")
        assert code is None or self.field("ExitCode") == f"{code}:0", self.output
        return self

    def _wait(self, condition, what):
        try:
            wait_until(condition, what)
        except TimeoutError as error:
            error.add_note(f"the job's output:\n{self.output}")
            raise
