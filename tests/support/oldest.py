"""The oldest system that the wheels serve, for either processor."""

from pathlib import Path

from support.installed import installed, need_sandboxes, wheel_for
from support.paths import ROOT
from support.trainers import BUILD_PATIENCE

# From Linux 6.7, a user namespace can have its own list of emulators.
REGISTER_QEMU = """
mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
exec "$@"
"""


def glibc_of(arch):
    return installed(f"manylinux/{arch}") / f"compiler/{arch}-conda-linux-gnu/sysroot"


def emulating_arm():
    """A prefix for a command, whose descendants can then run programs for aarch64."""
    namespaces = "unshare", "--map-root-user", "--mount"
    libraries = "env", f"QEMU_LD_PREFIX={glibc_of('aarch64')}"
    return *namespaces, "sh", "-ec", REGISTER_QEMU, "sh", *libraries


class OldestSystem:
    """A root with nothing but glibc 2.28 and Python 3.10, whose pip has installed the wheel.

    Commands work in `folder` and can read the checkout. They have only a loopback device.
    """

    def __init__(self, processes, arch, folder):
        need_sandboxes()
        self._processes = processes
        python, home = installed(f"oldest-python/{arch}"), folder / "venv"
        self.env = {"PATH": home / "bin", "HOME": folder, "MUSTER_BACKEND": "store"}

        words = [*emulating_arm()] if arch == "aarch64" else []
        words += ["bwrap", "--unshare-pid", "--unshare-net", "--die-with-parent", "--clearenv"]
        words += ["--unshare-uts", "--hostname", "localhost"]
        words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        words += ["--ro-bind", glibc_of(arch) / "lib64", "/lib64", "--symlink", "lib64", "/lib"]
        for path in python, ROOT, Path("/sys"), Path("/etc/hosts"), Path("/etc/passwd"):
            words += ["--ro-bind", path, path]
        self._enter = [*words, "--bind", folder, folder, "--chdir", folder]

        self.run(
            python / "bin/python", "-m", "venv", "--without-pip", "--system-site-packages", home
        )
        self.run("python", "-m", "pip", "install", "--no-index", wheel_for(arch))

    def start(self, *command):
        variables = [word for pair in self.env.items() for word in ("--setenv", *pair)]
        return self._processes.start(*self._enter, *variables, *command)

    def run(self, *command):
        return self.start(*command).finish(0, BUILD_PATIENCE)
