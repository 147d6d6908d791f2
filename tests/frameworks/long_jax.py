"""muster.jax.initialize() with real JAX on the CPU: `./dev campaign frameworks -k jax`."""

import json
import re
from pathlib import Path

import pytest

from support import BUILD, Store, program, wait_until
from support.installed import installed
from support.launchers import wait_for_lines
from support.slurm import NODES, Slurm

JOB = Path(__file__).with_name("jobs") / "with_jax.py"
# Tests run out of patience long before any of these ends a process.
NO_TIMEOUTS = {"heartbeat_timeout_seconds": 3600, "shutdown_timeout_seconds": 3600}
LONG_GRACE = "--shutdown-timeout=1h"


@pytest.fixture
def python():
    return installed("jax") / "bin/python"


@pytest.fixture
def hosts(network):
    return [network.add_host(f"node{node}") for node in range(2)]


@pytest.fixture
def launch(launchers, hosts, python):
    """Starts the job on both nodes, or on the first, and returns its launchers."""

    def launch(*flags, mishap="none", nodes=2, env=None, endpoint=hosts[0][0], **options):
        env = {"PYTHON_EXEC": python, "OPTIONS": json.dumps(NO_TIMEOUTS | options), **(env or {})}
        where = [f"--nnodes={nodes}", f"--rdzv-endpoint={endpoint}:29400", "--rdzv-id=j"]
        words = *(where if nodes > 1 else []), LONG_GRACE, *flags, JOB, mishap
        return [launchers.start(*words, via=via, env=env) for _, via in hosts[:nodes]]

    return launch


def reports_in(text):
    reports = map(json.loads, re.findall(r"^report (.*)", text, re.MULTILINE))
    return sorted(reports, key=lambda report: (report["generation"], report["process"]))


def finish(started):
    return reports_in("".join(each.finish().out for each in started))


def column(reports, name):
    return [report[name] for report in reports]


def assert_one_world(reports, size, host):
    assert column(reports, "process") == list(range(size))
    assert column(reports, "sum") == [size * (size + 1) // 2] * size
    (coordinator,) = set(column(reports, "coordinator"))
    assert coordinator.rpartition(":")[0] == host


def test_the_coordinator_is_rank_0_where_another_node_is_the_master(launchers, hosts, python):
    where = "--nnodes=2", f"--rdzv-endpoint={hosts[1][0]}:29400", "--rdzv-id=j"
    env = {"PYTHON_EXEC": python, "OPTIONS": json.dumps(NO_TIMEOUTS)}
    started = [
        launchers.start(*where, f"--node-rank={rank}", JOB, "none", via=via, env=env)
        for rank, (_, via) in enumerate(hosts)
    ]
    assert_one_world(finish(started), 2, hosts[0][0])


def gpus(count):
    """A stand-in for the driver. This JAX has no CUDA, so it only notes which GPUs it was given."""
    return {"LD_LIBRARY_PATH": BUILD / "tests/lib/gpu_driver", "STANDIN_GPUS": count}


@pytest.mark.parametrize(("mishap", "cause"), [("kill", "SIGKILL"), ("raise", "bad batch")])
def test_two_nodes_sum_and_again_after_a_restart(launch, hosts, mishap, cause):
    started = launch("--max-restarts=1", "--nproc-per-node=2", mishap=mishap, env=gpus(4))
    reports = finish(started)
    assert column(reports, "generation") == [1] * 4 + [2] * 4
    assert column(reports, "gpus") == ["0,1", "2,3"] * 4
    assert_one_world(reports[:4], 4, hosts[0][0])
    assert_one_world(reports[4:], 4, hosts[0][0])
    assert reports[0]["coordinator"] != reports[4]["coordinator"]
    for launcher in started:
        assert re.search(rf"(?s)muster-run: [^\n]*rank 1 \(node0\).*{cause}", launcher.err)


def test_a_script_s_own_handler_of_sigterm_gets_its_time(launch):
    first, second = launch(mishap="handled")
    assert "saved" in first.finish(137).out
    second.finish(137)


def test_a_rank_that_leaves_early_ends_no_other(launch):
    first, second = launch(mishap="leaves")
    assert "outlived rank 1" in first.finish().out
    second.finish()


def test_a_preempted_job_saves_at_jax_s_sync_point(launch):
    started = launch(mishap="preempted")
    for launcher in started:
        wait_for_lines(launcher, "report", 1)
    started[1].terminate()
    saves = [re.findall("saved at step .*", each.finish(code=None).out) for each in started]
    assert saves[0] == saves[1] != []


def test_status_names_the_rank_that_has_not_called(launch, launchers, processes, hosts):
    started = launch(mishap="late")

    def waits():
        status = processes.run(*hosts[0][1], program("storectl"), "status", "--json", code=None)
        return status.returncode == 0 and [
            wait
            for job in json.loads(status.out)["jobs"]
            for wait in job["waits"]
            if wait["missing"]
        ]

    (wait,) = wait_until(waits, "rank 0 to wait")
    assert (wait["name"], wait["missing"]) == ("muster.jax.initialize", "1")
    launchers.release("come")
    assert_one_world(finish(started), 2, hosts[0][0])


def test_a_lone_process_keeps_all_gpus_despite_a_scheduler_and_a_proxy(launch, hosts):
    slurm = {"SLURM_JOB_ID": 7, "SLURM_STEP_NODELIST": "node[0-1]", "SLURM_NTASKS": 2}
    slurm |= {"SLURM_PROCID": 0, "SLURM_LOCALID": 0}
    proxy = {"https_proxy": "http://127.0.0.1:1", "no_proxy": "localhost"}
    reports = finish(launch(env=gpus(8) | slurm | proxy))
    assert_one_world(reports, 2, hosts[0][0])
    assert column(reports, "gpus") == ["all", "all"]


def test_ipv6(launch, processes, hosts):
    for node, (_, via) in enumerate(hosts):
        processes.run(
            *via, "ip", "address", "add", f"2001:db8::{node + 1}/64", "dev", "eth0", "nodad"
        )
    started = launch(endpoint="[2001:db8::1]", env={"https_proxy": "http://127.0.0.1:1"})
    assert_one_world(finish(started), 2, "[2001:db8::1]")


@pytest.mark.parametrize(
    ("flags", "env", "options", "expected"),
    [
        (["--virtual-local-rank"], {}, {}, "all"),
        ([], {"JAX_LOCAL_DEVICE_IDS": "3"}, {}, "3"),
        ([], {}, {"local_device_ids": [1, 2]}, "1,2"),
        ([], {"JAX_PLATFORMS": "cpu"}, {}, "all"),
    ],
)
def test_the_user_s_choice_of_gpus_stands(launch, flags, env, options, expected):
    reports = finish(launch("--nproc-per-node=2", *flags, nodes=1, env=gpus(1) | env, **options))
    assert_one_world(reports, 2, "127.0.0.1")
    assert column(reports, "gpus") == [expected] * 2


def test_more_ranks_than_gpus_are_refused(launch):
    (launcher,) = launch("--nproc-per-node=2", nodes=1, env=gpus(1))
    assert "2 ranks on node0 see the same 1 GPU; start fewer" in launcher.finish(1).err


def test_the_user_s_choice_of_coordinator_stands(launch, hosts):
    reports = finish(launch(coordinator_address="node0:1234"))
    assert column(reports, "coordinator") == ["node0:1234"] * 2
    reports = finish(launch(env={"JAX_COORDINATOR_PORT": 1235}))
    assert column(reports, "coordinator") == [f"{hosts[0][0]}:1235"] * 2


def test_under_mpirun(processes, hosts, python):
    _, via = hosts[0]
    store = Store(processes, via=via)
    mpirun = "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 2
    env = {"MUSTER_ADDR": store.addr, **gpus(4)}
    reports = finish([processes.start(*via, *mpirun, python, JOB, env=env)])
    assert_one_world(reports, 2, "127.0.0.1")
    assert column(reports, "gpus") == ["0,1", "2,3"]


def test_under_srun(processes, network, tmp_path, python):
    slurm = Slurm(processes, network, tmp_path)
    address, via = network.add_host()
    store = Store(processes, "--insecure", listen=[f"{address}:29600"], via=via)
    srun = "srun", "--nodes=2", "--ntasks-per-node=1", "--gpus-per-node=8"
    reports = reports_in(slurm.run(*srun, python, JOB, env={"MUSTER_ADDR": store.addr}))
    assert_one_world(reports, 2, slurm.run("getent", "hosts", NODES[0]).split()[0])
    assert column(reports, "gpus") == ["all", "all"]


def test_importing_muster_leaves_jax_alone(processes, python):
    processes.run(python, "-c", "import muster, sys; muster.jax; assert 'jax' not in sys.modules")
