"""deploy/slurm under a real Slurm."""

import json
import sys

import pytest

from support import ROOT
from support.slurm import GPUS, NODES, PER_GPU, PER_NODE, WORLD, Slurm, either_script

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


@pytest.fixture
def standing(slurm):
    """The environment of a site whose store is on the head node."""
    store = slurm.start("head", "musterd", "--listen=head:29600", "--in-memory", "--insecure")
    store.wait_for_output("listening on")
    return {"MUSTER_ADDR": "head"}


def requeue(slurm, job):
    slurm.run("scontrol", "requeue", job.id)
    job.wait_for_state("PENDING")
    slurm.run("scontrol", "update", f"JobId={job.id}", "StartTime=now")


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


@either_script
def test_unmodified_pytorch_trains(slurm, script, tmp_path):
    train = ROOT / "tests/integration/launcher/train.py"
    shape = ["--ntasks-per-node=2"] if script == PER_GPU else []
    env = {"STANDIN_GPUS": 2, "PYTHON_EXEC": sys.executable, "GLOO_SOCKET_IFNAME": "eth0"}
    job = slurm.submit(*shape, "--gpus-per-node=2", script, train, tmp_path, env=env).finish()
    first, last = job.lines("loss")
    assert first == last


@either_script
def test_a_failure_is_named_and_gives_the_job_its_exit_code(slurm, script):
    job = slurm.submit(script, "sh", "-c", '[ "$RANK" != 11 ] || exit 7; sleep 600').finish(7)
    assert "the job failed: rank 11 (node10) exited with code 7" in job.output


@either_script
def test_a_failed_worker_restarts_the_job_inside_its_allocation(slurm, script):
    worker = '[ "$RANK.$TORCHELASTIC_RESTART_COUNT" != 11.0 ] && exec demo'
    job = slurm.submit(script, "--max-restarts=1", "sh", "-c", worker).finish()
    assert job.output.count("Every sum on the mesh") == 1
    assert job.field("Restarts") == "0"


@either_script
@pytest.mark.parametrize("store", ["private", "standing"])
def test_a_requeued_job_saves_its_work_and_forms_again(slurm, script, store, request):
    env = request.getfixturevalue("standing") if store == "standing" else {}
    worker = """
        if [ -n "$SLURM_RESTART_COUNT" ]; then
            echo "found $(storectl get saved-$RANK 2>/dev/null)"
            exec demo
        fi
        save() { storectl barrier save $WORLD_SIZE && storectl set saved-$RANK 500; }
        trap 'save && echo saved; exit' TERM
        echo ready
        while :; do sleep 1 & wait; done
    """
    job = slurm.submit(script, "bash", "-c", worker, env={**env, "MUSTER_LEASE": "1h"})
    job.wait_for_lines("ready", WORLD)
    requeue(slurm, job)
    job.finish()
    assert len(job.lines("saved")) == WORLD, job.output
    assert job.lines("found") == ["500" if env else ""] * WORLD
    assert "Every sum on the mesh" in job.output


def test_a_standing_store_knows_the_job_by_its_number_and_its_nodes(slurm, standing):
    job = slurm.submit(PER_GPU, "demo", "dp=*,tp=8", "finish", env=standing)
    job.wait_for_lines("Every sum", 1)
    (status,) = json.loads(slurm.run("storectl", "status", "--json", env=standing))["jobs"]
    assert status["name"] == f"slurm-{job.id}"
    assert {node["host"] for node in status["nodes"]} == set(NODES)
    slurm.run("storectl", "set", "--job", status["name"], "finish", "now", env=standing)
    job.finish()


def test_steps_of_one_job_follow_each_other_with_and_without_a_launcher(slurm, standing):
    steps = "set -e; srun demo; srun muster-run --per-task demo; srun --mpi=pmi2 demo"
    shape = "--nodes=2", "--ntasks-per-node=4"
    job = slurm.submit(*shape, f"--wrap={steps}", env=standing).finish()
    assert job.output.count("Every sum on the mesh dp=2,pp=2,tp=2 is right") == 3


def test_tasks_that_are_dealt_out_in_turn_keep_slurms_ranks(slurm):
    worker = 'echo "place $RANK $SLURM_PROCID $LOCAL_RANK $(hostname)"; exec demo dp=2,tp=2'
    shape = "--ntasks-per-node=2", "--distribution=cyclic"
    job = slurm.submit(*shape, PER_GPU, "sh", "-c", worker).finish()
    assert job.lines("place") == ["0 0 0 node9", "1 1 0 node10", "2 2 1 node9", "3 3 1 node10"]


def test_a_name_and_its_token_serve_one_job_after_another(slurm):
    (slurm.folder / "secret").write_text("0123456789abcdef" * 4)
    store = slurm.start(
        "head", "musterd", "--listen=head:29600", "--in-memory", "--token-file=secret"
    )
    store.wait_for_output("listening on")
    token = slurm.run("storectl", "token", "--token-file=secret", "llama")
    env = {"MUSTER_ADDR": "head", "MUSTER_JOB": "llama", "MUSTER_TOKEN": token}

    # The first ends on a higher restart count than the second begins with.
    first = slurm.submit(PER_NODE, "--max-restarts=1", "sh", "-c", "echo ready; sleep 600", env=env)
    first.wait_for_lines("ready", WORLD)
    requeue(slurm, first)
    first.wait_for_lines("ready", 2 * WORLD)
    slurm.run("scancel", first.id)
    assert "Every sum" in slurm.submit(PER_NODE, "demo", env=env).finish().output


@either_script
@pytest.mark.parametrize("tracking", ["linuxproc", "pgid"])
def test_a_cancelled_job_has_time_for_a_slow_checkpoint(
    processes, network, tmp_path, script, tracking
):
    slurm = Slurm(processes, network, tmp_path, tracking)
    worker = """
        trap 'sleep 2 && storectl barrier save $WORLD_SIZE && echo saved; exit' TERM
        echo ready
        while :; do sleep 1 & wait; done
    """
    job = slurm.submit(script, "bash", "-c", worker)
    job.wait_for_lines("ready", WORLD)
    slurm.run("scancel", job.id)
    assert len(job.finish(None).lines("saved")) == WORLD, job.output
