"""deploy/slurm under a real Slurm."""

import sys

import pytest

from support.slurm import GPUS, NODES, PER_NODE, WORLD, Slurm, either_script

COUNTS_SIGNALS = """
import os, signal, muster
awaited = {signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
world = muster.join()
os.write(1, b"ready\\n")
while info := signal.sigwaitinfo(awaited):
    os.write(1, f"got {signal.Signals(info.si_signo).name}\\n".encode())
    if info.si_signo == signal.SIGTERM:
        break
world.barrier("saved")
if signal.sigtimedwait(awaited, 0.5):
    os.write(1, b"got another\\n")
world.leave()
"""


@either_script
def test_workers_get_their_places_and_form_a_mesh(slurm, script):
    place = "$RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE"
    worker = f'echo "place {place} $(hostname) $CUDA_VISIBLE_DEVICES"; exec demo'
    job = slurm.submit(script, "sh", "-c", worker).finish()
    assert job.lines("place") == sorted(
        f"{node * GPUS + gpu}/{WORLD} {gpu}/{GPUS} {node}/2 {name} 0,1,2,3,4,5,6,7"
        for node, name in enumerate(NODES)
        for gpu in range(GPUS)
    )
    assert "Every sum on the mesh dp=4,pp=2,tp=2 is right" in job.output
    assert job.lines("muster-run:") == []


@pytest.mark.parametrize("tracking", ["linuxproc", "pgid"])
def test_each_worker_gets_each_signal_once(processes, network, tmp_path, tracking):
    slurm = Slurm(processes, network, tmp_path, tracking)
    job = slurm.submit(PER_NODE, "--nproc-per-node=2", sys.executable, "-c", COUNTS_SIGNALS)
    job.wait_for_lines("ready", 4)
    slurm.run("scancel", "--signal=USR1", job.id)
    job.wait_for_lines("got", 4)
    slurm.run("scancel", "--signal=TERM", job.id)
    assert job.finish(143).lines("got") == ["SIGTERM"] * 4 + ["SIGUSR1"] * 4
