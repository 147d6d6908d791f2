"""An MPI job's start under muster-run, beside each library's own mpirun."""

import functools
import os
import subprocess
import tempfile
import time
from pathlib import Path

from peers import BIN, PATIENCE, Figures
from results import Results, duration

RANKS = 32
LIBRARIES = {
    "MPICH": ("mpicc.mpich", ["mpiexec.mpich"]),
    "Open MPI": ("mpicc.openmpi", ["mpirun.openmpi", "--oversubscribe", "--allow-run-as-root"]),
}


def time_first_barrier(*command: str | Path) -> Figures:
    start = time.monotonic()
    env = {**os.environ, "OMP_NUM_THREADS": "1"}
    job = subprocess.run(command, stdout=subprocess.PIPE, env=env, timeout=PATIENCE, check=True)
    ends = [float(line) for line in job.stdout.split()]
    assert len(ends) == RANKS
    return {"seconds": max(ends) - start}


def mpi(results: Results) -> None:
    for library, (compiler, mpirun) in LIBRARIES.items():
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder, "first_barrier")
            source = Path(__file__).with_name("first_barrier.c")
            subprocess.run([compiler, "-O2", source, "-o", program], check=True)
            launchers = {
                f"{library}, mpirun": [*mpirun, "-n", str(RANKS)],
                f"{library}, muster-run": [str(BIN / "muster-run"), f"--nproc-per-node={RANKS}"],
            }
            theirs, ours = results.observe(
                {
                    label: functools.partial(time_first_barrier, *launcher, program)
                    for label, launcher in launchers.items()
                },
                times=2,
            )
        ratio = theirs["seconds"] / ours["seconds"]
        results.judge(
            f"{library}: launch to the end of a first barrier, {RANKS} ranks",
            f"{ratio:.2f} times ({duration(ours['seconds'])} to {duration(theirs['seconds'])})",
            "no slower than its mpirun",
            ratio >= 1,
        )
