"""deploy/slurm with a stand-in for srun. long_slurm.py has a real Slurm."""

import shlex

import pytest

from support import BUILD, ROOT
from support.slurm import either_script

ALLOCATION = {
    "PATH": f"{ROOT}/tests/standins:{BUILD}/bin:/usr/bin:/bin",
    "SLURM_JOB_ID": 7,
    "SLURM_JOB_NUM_NODES": 1,
    "SLURM_STEP_ID": 0,
    "SLURM_NTASKS": 1,
    "SLURM_PROCID": 0,
    "SLURM_LOCALID": 0,
    "SLURM_NODEID": 0,
    "SLURM_STEP_NUM_NODES": 1,
    "SLURM_STEP_TASKS_PER_NODE": 1,
}


@either_script
@pytest.mark.parametrize("variable", [None, "MUSTER_TOKEN", "MUSTER_TOKEN_FILE"])
def test_its_owner_can_abort_a_job(processes, network, tmp_path, script, variable):
    address, via = network.add_host()
    folder, token = tmp_path / "a folder", "0123456789abcdef" * 4
    folder.mkdir()
    (tmp_path / "token").write_text(token)
    values = {"MUSTER_TOKEN": token, "MUSTER_TOKEN_FILE": tmp_path / "token"}
    own = {variable: values[variable]} if variable else {}
    shape = ["--nproc-per-node=1"] if "per-node" in script.name else []
    job = processes.start(
        *(*via, "bash", script, *shape, "sh", "-c", "echo ready; exec sleep 600"),
        env={**ALLOCATION, **own, "SLURMD_NODENAME": address},
        cwd=folder,
    )
    job.wait_for_output("ready")
    assert "--no-kill" in (folder / "srun.flags").read_text().split()
    copies = list(folder.glob("*.token"))
    assert [copy.stat().st_mode & 0o777 for copy in copies] == ([] if own else [0o600])
    assert not any(copy.read_text().strip() in job.out + job.err for copy in copies)

    _, *flags, _ = shlex.split(job.err.splitlines()[0].removeprefix("To reach this job:"))
    _, elsewhere = network.add_host()
    processes.run(*elsewhere, BUILD / "bin/storectl", *flags, "abort", "slurm-7", env=own)
    job.finish(1)
