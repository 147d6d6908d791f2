"""Clean Debian systems to install into, and a stand-in for a container engine."""

import json
import os
import shlex
import subprocess

from support.installed import installed, need_sandboxes
from support.trainers import BUILD_PATIENCE

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Root:
    """A copy of a minimal Debian. Nothing that runs in it outlives its command."""

    def __init__(self, processes, suite, folder):
        need_sandboxes()
        self._processes, self.folder = processes, folder
        self.env, self.cwd, self.user, self.entrypoint = {"PATH": PATH}, "/", None, None
        subprocess.run(["cp", "-a", installed(f"roots/{suite}"), folder], check=True)

    def start(self, *command, via=(), online=False, env=None):
        """Unless it is `online`, or `via` enters a network, it has only a loopback device."""
        words = ["bwrap", "--unshare-pid", "--die-with-parent", "--bind", self.folder, "/"]
        words += ["--proc", "/proc", "--dev", "/dev", "--chdir", self.cwd, "--clearenv"]
        variables = {"HOME": "/root", **self.env, **(env or {})}
        if online:
            for file in "/etc/hosts", "/etc/resolv.conf":
                words += ["--ro-bind", file, file]
            variables |= {
                name: text for name, text in os.environ.items() if name.endswith("_proxy")
            }
        elif not via:
            words.append("--unshare-net")
        for name, value in variables.items():
            words += ["--setenv", name, value]
        if self.user:
            user, group = self.user.split(":")
            words += ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        return self._processes.start(*via, *words, *command)

    def shell(self, script, code=0, **options):
        return self.start("sh", "-ec", script, **options).finish(code, BUILD_PATIENCE)

    def apt_install(self, *packages):
        install = "apt-get install --yes --no-install-recommends"
        self.shell(f"apt-get update; {install} {shlex.join(packages)}", online=True)

    def copy_in(self, source, target, *options):
        """As COPY does: of a folder, its contents. Options go to tar."""
        target = self.folder / os.path.join(self.cwd, target).lstrip("/")
        target.mkdir(parents=True, exist_ok=True)
        what = (source, ".") if source.is_dir() else (source.parent, source.name)
        packed = subprocess.check_output(["tar", "-c", *options, "-C", *what])
        subprocess.run(["tar", "-x", "-C", target], input=packed, check=True)


def follow_dockerfile(processes, dockerfile, context, folder):
    """Carries out each instruction in a Root, and returns the stages. Any other is an error."""
    stages = {}
    ignored = dockerfile.with_suffix(".dockerignore").read_text().split()
    excludes = [f"--exclude=./{pattern}" for pattern in ignored]
    for line in dockerfile.read_text().replace("\\\n", "").splitlines():
        instruction, _, rest = line.partition(" ")
        match instruction, rest.split():
            case "FROM", [image, *name]:
                suite = image.removeprefix("debian:").removesuffix("-slim")
                root = Root(processes, suite, folder / f"stage{len(stages)}")
                stages[name[-1] if name else None] = root
            case "WORKDIR", [cwd]:
                root.cwd = cwd
            case "COPY", [source, target]:
                root.copy_in(context / source, target, *excludes)
            case "COPY", [stage, source, target]:
                root.copy_in(stages[stage.removeprefix("--from=")].folder / source[1:], target)
            case "RUN", _:
                root.shell(rest, online=True)
            case "ENV", pairs:
                root.env |= dict(pair.split("=", 1) for pair in pairs)
            case "USER", [user]:
                root.user = user
            case "ENTRYPOINT", _:
                root.entrypoint = json.loads(rest)
            case _:
                assert instruction in ("", "#", "EXPOSE"), line
    return stages
