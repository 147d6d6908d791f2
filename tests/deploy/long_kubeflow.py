"""deploy/kubeflow: the pods that a stand-in for Trainer derives from the runtime really run."""

import json
import re
import sys

import pytest

from support import BUILD, ROOT, Store
from support.kubeflow import INDEX, JOBSET, StandInTrainer
from support.launchers import wait_for_lines

# An ordinary PyTorch script, whose last rank fails the first time.
SUMS = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
master = os.environ["MASTER_ADDR"] + ":" + os.environ["MASTER_PORT"]
print("sum", int(total), "on rank", dist.get_rank(), "with", master, flush=True)
dist.barrier()
assert dist.get_rank() == 0 or os.environ["TORCHELASTIC_RESTART_COUNT"] == "1", "bad batch"
dist.barrier()
dist.destroy_process_group()
"""
WAITS = 'echo "rank $RANK of $MUSTER_JOB"; exec storectl wait finish'


@pytest.fixture
def trainer(namespace, kubelet):
    """The image has PyTorch and Muster's package."""
    kubelet.image_folders += [sys.prefix, sys.base_prefix, BUILD / "python", ROOT / "client/python"]
    kubelet.image_env["PATH"] += f":{sys.prefix}/bin"
    kubelet.image_env |= {"PYTHONPATH": str(BUILD / "python"), "RES_OPTIONS": "attempts:0"}
    kubelet.image_env |= {"USER": "trainer", "GLOO_SOCKET_IFNAME": "eth0"}
    return StandInTrainer(namespace, ROOT / "deploy/kubeflow/runtime.yaml")


def run_pod(kubelet, index, attempt=0):
    return kubelet.run(f"gpu-{index}", f"{INDEX}={index},{JOBSET}/restart-attempt={attempt}")


def test_a_torchrun_inside_a_shell_script_becomes_muster_run(namespace, kubelet, trainer):
    """Kubeflow's SDK makes such a command of a training function."""
    script = f"cd /tmp; cat > train.py << 'END'\n{SUMS}\nEND\ntorchrun train.py"
    trainer.submit("llama", {"numNodes": 2, "numProcPerNode": 1, "command": ["bash", "-c", script]})
    second = run_pod(kubelet, 1)
    second.process.wait_for_output("^muster-run: waiting for the store")  # It has no name yet.
    first = run_pod(kubelet, 0)
    for rank, pod in enumerate([first, second]):
        ended = pod.finish()
        assert ended.out.count(f"sum 3 on rank {rank} with llama-node-0-0.llama:29500\n") == 2
        assert re.search(r"^muster-run: .*rank 1 \(llama-node-0-1\)", ended.err, re.MULTILINE)
    namespace.kubectl("wait", "--for=condition=Complete", "job/llama-node-0")


@pytest.mark.parametrize("launcher", ["torchrun", "python -m torch.distributed.run", "muster-run"])
def test_a_job_of_one_node_gets_its_words_and_its_exit_code(namespace, kubelet, trainer, launcher):
    script = 'printf "<%s>" "$MUSTER_JOB" "$TORCHELASTIC_MAX_RESTARTS" "$@"; exit 7'
    spec = {
        "numProcPerNode": 1,
        "command": launcher.split(),
        "args": ["--no-python", "sh", "-c", script, "sh", "a b", "--lr=3"],
        "env": [{"name": "PET_MAX_RESTARTS", "value": "0"}],
    }
    trainer.submit("one", spec)
    # torchrun itself would exit with 1.
    assert run_pod(kubelet, 0).finish(7).out == f"<{namespace.name}.one><0><a b><--lr=3>"
    namespace.kubectl("wait", "--for=condition=Failed", "job/one-node-0")


def test_a_command_may_name_muster_run_itself(kubelet, trainer):
    command = ["muster-run", "sh", "-c", 'echo "$RANK of $WORLD_SIZE with $MASTER_ADDR"']
    trainer.submit("llama", {"numNodes": 2, "numProcPerNode": 1, "command": command})
    for rank, pod in enumerate([run_pod(kubelet, index) for index in range(2)]):
        assert pod.finish().out == f"{rank} of 2 with llama-node-0-0.llama\n"


def test_a_program_that_only_embeds_torchrun_is_refused(kubelet, trainer):
    command = ["python", "-m", "torch.distributed.launch", "train.py"]
    trainer.submit("old", {"numProcPerNode": 1, "command": command})
    assert "or set PET_RDZV_BACKEND=static" in run_pod(kubelet, 0).finish(1).err


def test_a_restarted_jobset_takes_over_at_a_standing_store(processes, network, kubelet, trainer):
    address, via = network.add_host()
    store = Store(processes, "--insecure", listen=[f"{address}:29600"], via=via)
    spec = {
        "numNodes": 2,
        "numProcPerNode": 1,
        "command": ["muster-run", "sh", "-c", WAITS],
        "env": [{"name": "MUSTER_ADDR", "value": store.addr}],
    }
    job = f"{kubelet.namespace.name}.llama"

    def run_pods(attempt):
        pods = [run_pod(kubelet, index, attempt) for index in range(2)]
        for rank, pod in enumerate(pods):
            wait_for_lines(pod.process, f"rank {rank} of {job}", 1)
        return pods

    trainer.submit("llama", spec)
    old = run_pods(0)
    trainer.restart("llama", spec, 1)
    new = run_pods(1)
    for pod in old:
        pod.process.finish(1)
    storectl = *via, BUILD / "bin/storectl", "--addr", store.addr
    (status,) = json.loads(processes.run(*storectl, "status", "--json").out)["jobs"]
    assert (status["name"], status["restarts"]) == (job, 0)
    processes.run(*storectl, "set", "--job", job, "finish", "now")
    for pod in new:
        pod.finish()
