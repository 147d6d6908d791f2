"""Unmodified PyTorch jobs, compared with torchrun."""

import contextlib
import importlib.util
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from support import Processes, program

if importlib.util.find_spec("torch") is None:
    pytest.skip("PyTorch is not installed", allow_module_level=True)

TRAIN = Path(__file__).with_name("train.py")
LOOPBACK = {"PYTHON_EXEC": sys.executable, "GLOO_SOCKET_IFNAME": "lo"}
BRIDGED = {**LOOPBACK, "GLOO_SOCKET_IFNAME": "eth0"}
SLOW = 180  # Seconds. Each worker imports PyTorch.


def losses(*launchers):
    output = "".join(launcher.finish(timeout=SLOW).out for launcher in launchers)
    return re.findall(r"^loss .*", output, re.MULTILINE)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    processes = Processes(folder)
    with contextlib.ExitStack() as stack:
        stack.callback(processes.reap)
        torchrun = (sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1")
        found = losses(
            processes.start(*torchrun, "--nproc-per-node=2", TRAIN, folder, env=LOOPBACK)
        )
    assert len(found) == 2
    return found


def test_one_node_reaches_torchrun_s_loss(launchers, expected):
    assert losses(launchers.start("--nproc-per-node=2", TRAIN, ".", env=LOOPBACK)) == expected


def test_two_hosts_resume_after_a_worker_is_killed(launchers, network, expected):
    hosts = [network.add_host() for _ in range(2)]
    line = f"--nnodes=2 --nproc_per_node=2 --max_restarts=1 --master_addr={hosts[0][0]}".split()
    nodes = [
        launchers.start(
            *line, f"--node_rank={i}", TRAIN, ".", 5, via=via, host=f"n{i}", env=BRIDGED
        )
        for i, (_, via) in enumerate(hosts)
    ]
    victim = nodes[1].wait_for_output(r"rank 3 stalls in process (\d+)", SLOW)[1]
    os.kill(int(victim), signal.SIGKILL)
    assert losses(*nodes) == expected
    for i, node in enumerate(nodes):
        assert "rank 3 (n1) was killed by SIGKILL" in node.err
        assert f"rank {2 * i} starts at step 5" in node.out


def test_a_spare_resumes_for_a_killed_host(launchers, network, processes, expected):
    address, via = network.add_host()
    processes.start(
        *via, program("musterd"), "--listen", f"{address}:29400", "--insecure", "--in-memory"
    )

    def start(host):
        line = f"--nnodes=2 --max-restarts=1 --rdzv-endpoint={address}"
        words = (*line.split(), "--rdzv-backend=c10d", "--rdzv-id=j", TRAIN, ".", 5)
        env = {**BRIDGED, "MUSTER_LEASE": 3}
        return launchers.start(*words, via=network.add_host()[1], host=host, env=env)

    doomed, survivor = start("n0"), start("n1")
    doomed.wait_for_output("rank 0 stalls", SLOW)
    spare = start("n2")
    spare.wait_for_output("standing by as a spare")
    doomed.kill()
    assert losses(spare, survivor) == expected
    assert "rank 0 (n0)" in survivor.err
    assert "rank 0 starts at step 5" in spare.out
    assert "rank 1 starts at step 5" in survivor.out


def test_two_jobs_with_the_same_keys_never_meet(launchers, store):
    launchers.write(
        "sum.py",
        """
import os, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
store = dist.distributed_c10d._get_default_store()
store.add("visitors", 1)
total = torch.tensor(int(sys.argv[1]))
dist.all_reduce(total)
print("formed\\n", end="")
while not os.path.exists("go"):
    time.sleep(0.02)
print(f"sum {total.item()} visitors {store.add('visitors', 0)}\\n", end="")
dist.destroy_process_group()
""",
    )
    flags = (f"--rdzv-endpoint={store.addr}", "--nproc-per-node=2")
    jobs = {
        n: launchers.start(*flags, f"--rdzv-id=j{n}", "sum.py", n, env=LOOPBACK) for n in (1, 100)
    }
    for job in jobs.values():
        job.wait_for_output("formed", SLOW)
    launchers.release("go")
    for n, job in jobs.items():
        assert job.finish().out.count(f"sum {2 * n} visitors 2\n") == 2
