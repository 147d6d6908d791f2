"""A user's trainers, in a folder outside the checkout."""

import re
import shutil

from support.paths import ROOT

# Nothing of the checkout may help an installation along.
ALONE = {
    "PYTHONPATH": None,
    "LD_LIBRARY_PATH": None,
    "PYTHON_EXEC": None,
    "MUSTER_BACKEND": "store",
}
BUILD_PATIENCE = 1200
RIGHT = r"Every sum on the mesh .*is right|pi is about 3\.1415"


class Trainers:
    def __init__(self, processes, folder):
        self._processes, self.folder = processes, folder
        shutil.copytree(ROOT / "tests/deploy/trainers", folder)
        for name in "demo.c", "check.h", "estimate_pi.py":
            shutil.copy(ROOT / "examples" / name, folder)

    def call(self, *command, env=None, **options):
        env = {**ALONE, **(env or {})}
        return self._processes.run(
            *command, cwd=self.folder, env=env, timeout=BUILD_PATIENCE, **options
        )

    def configure(self, *flags, code=0):
        return self.call("cmake", "-B", "build", "-G", "Ninja", *flags, code=code)

    def build(self):
        """Returns the programs that the configured project makes."""
        self.call("cmake", "--build", "build")
        return sorted((self.folder / "build").glob("c*_muster*"))

    def run(self, launcher, trainer, **options):
        """The main job: 8 workers form a mesh and all-reduce along each of its axes."""
        job = self.call(launcher, "--nproc-per-node=8", trainer, **options)
        assert re.search(RIGHT, job.out)
