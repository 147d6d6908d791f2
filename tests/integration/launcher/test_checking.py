"""--check-nodes. `./dev campaign nodes` repeats the slow and the cut link many times."""

import json
import os
import re
import signal
import socket
import subprocess

import pytest

from support import BUILD, wait_until
from support.checks import Cluster, named, reports
from support.launchers import lines, members, said
from support.suspension import suspended
from support.waiting import PATIENCE

CHECK = "--check-nodes"
PLACE = "echo $GROUP_RANK $TORCHELASTIC_RESTART_COUNT"


def finish(launchers, code=0):
    for launcher in launchers:
        launcher.finish(code)


@pytest.fixture
def gpus(tmp_path):
    """The environment of a host with a GPU, on the stand-ins for the driver and for NCCL."""
    library = BUILD / "tests/lib/libstandin_nccl.so"
    (tmp_path / "nccl").mkdir()
    return lambda host, **more: {
        "LD_LIBRARY_PATH": BUILD / "tests/lib/gpu_driver",
        "MUSTER_NCCL_LIBRARY": library,
        "MUSTER_CUDA_LIBRARY": library,
        "STANDIN_FOLDER": tmp_path / "nccl",
        "STANDIN_GPUS": 1,
        "NCCL_HOSTID": host,
        **more,
    }


def test_a_slow_node_is_named_alone_and_swapped_for_a_spare(tmp_path):
    with Cluster(tmp_path, 4) as cluster:
        cluster.shape(slow=1)
        script = f"{PLACE}; await end"

        def waiting():
            jobs = json.loads(cluster.ctl("status", "--json").stdout)["jobs"]
            return sum(len(job["waiting"]) for job in jobs)

        nodes = [cluster.start(1, "--nnodes=3", script=script)]
        wait_until(waiting, "the slow node's join")
        with suspended([nodes[0].pid]):  # The check must last until the spare has come.
            nodes += [cluster.start(i, "--nnodes=3", script=script) for i in (0, 2, 3)]
            wait_until(lambda: waiting() == 4, "the other joins")
        nodes[1].wait_for_output("n1 is set aside, as it failed the node check")
        assert named(nodes[1]) == {"n1": "is slow"}
        assert "it is slow: " in cluster.ctl("status", "job").stdout
        assert "n1" in cluster.ctl("links", "job").stdout
        cluster.launchers.release("end")
        finish(nodes)
        assert (lines(nodes[0]), lines(*nodes)) == ([], ["0 0", "1 0", "2 0"])


def test_a_cut_node_is_named_alone_and_fails_the_job(tmp_path):
    with Cluster(tmp_path, 4) as cluster:
        cluster.isolate(2)
        nodes = cluster.start_all("--nnodes=4")
        finish(nodes, code=1)
        for node in nodes:
            assert named(node) == {"n2": "is broken"}
            assert "no spare can step in: n2 is broken" in said(node)[-1]
        assert lines(*nodes) == []


def test_one_node_has_nothing_to_test(launchers):
    run = launchers.run(CHECK, script=PLACE)
    assert (reports(run), lines(run)) == (
        ["node check: one node alone has no link to test"],
        ["0 0"],
    )


def test_a_private_store_and_a_launcher_without_the_flag(launchers):
    where = f"--rdzv-endpoint=127.0.0.1:{launchers.reserve_port()}", "--rdzv-id=job", "--nnodes=3"
    flags = {"n0": [CHECK], "n1": [], "n2": [CHECK]}
    nodes = [launchers.start(*where, *flags[host], script=PLACE, host=host) for host in flags]
    finish(nodes)
    (report,) = reports(nodes[0])
    assert "2 nodes passed" in report and "not checked: 1 node without --check-nodes" in report
    assert (reports(nodes[1]), lines(*nodes)) == ([], ["0 0", "1 0", "2 0"])


@pytest.mark.parametrize(("words", "checks"), [("bad batch", 1), ("Connection closed by peer", 2)])
def test_only_a_failure_without_a_culprit_is_followed_by_a_check(node, words, checks):
    script = f'{PLACE}; [ "$GROUP_RANK$TORCHELASTIC_RESTART_COUNT" != 10 ] || ! echo {words} >&2'
    nodes = [node(f"n{i}", CHECK, "--nnodes=2", "--max-restarts=1", script=script) for i in (0, 1)]
    finish(nodes)
    assert len(reports(nodes[0])) == checks
    assert lines(nodes[1]) == ["1 0", "1 1"]


def test_a_spare_is_checked_as_it_steps_in(node, launchers, store):
    def start(host):
        return node(host, CHECK, "--nnodes=2", "--max-restarts=1", script=f"{PLACE}; await end")

    stays, goes = start("n0"), start("n1")
    store.wait_for_job("job", members("alive", "0-1"))
    spare = start("n2")
    store.wait_for_job("job", lambda job: job["waiting"])
    goes.terminate()
    spare.wait_for_output("(?m)^1 ")
    launchers.release("end")
    finish([stays, spare])
    assert (len(reports(stays)), named(spare)) == (2, {})


def test_gpus_are_tested_over_a_standin_for_nccl_without_host_copies(node, gpus):
    envs = [gpus(i, STANDIN_NO_COPIES=1) for i in (0, 1)]
    nodes = [node(f"n{i}", CHECK, "--nnodes=2", script=PLACE, env=envs[i]) for i in (0, 1)]
    finish(nodes)
    assert reports(nodes[0])[0].endswith("over NCCL")


@pytest.mark.parametrize(
    ("trouble", "code", "report"),
    [
        ({"STANDIN_CUDA_ERROR": 999}, 1, "n1, with n0, found that its GPU driver fails: cuInit()"),
        ({"STANDIN_BROKEN_GPU": 0}, 1, "n1, with n0, failed on GPU 0: cudaSetDevice(0) failed"),
        ({"MUSTER_NCCL_LIBRARY": "/nonexistent"}, 0, "over TCP"),
        ({"STANDIN_GPUS": 0}, 0, "over TCP"),
    ],
)
def test_a_broken_gpu_fails_but_a_node_without_any_does_not(node, gpus, trouble, code, report):
    envs = gpus(0), gpus(1, CUDA_VISIBLE_DEVICES=None, **trouble)
    nodes = [node(f"n{i}", CHECK, "--nnodes=2", script=PLACE, env=envs[i]) for i in (0, 1)]
    finish(nodes, code)
    assert report in reports(nodes[0])[0]


@pytest.mark.parametrize(
    ("counts", "workers", "env", "code"),
    [
        ((3, 2), 3, {}, 1),
        ((3, 2), 3, {"MUSTER_NCCL_LIBRARY": "/nonexistent"}, 1),
        ((3, 2), 2, {}, 0),
        ((2, 2), 3, {}, 0),
    ],
    ids=["needed", "without NCCL", "not needed", "none has it"],
)
def test_a_node_fails_if_it_lacks_a_gpu_that_it_needs(node, gpus, counts, workers, env, code):
    flags = CHECK, "--nnodes=2", f"--nproc-per-node={workers}"
    envs = [gpus(i, STANDIN_GPUS=count, **env) for i, count in enumerate(counts)]
    nodes = [node(f"n{i}", *flags, script=PLACE, env=envs[i]) for i in (0, 1)]
    finish(nodes, code)
    assert ("n1, with n0, sees 2 GPUs for 3 workers" in reports(nodes[0])[0]) == (code == 1)


def test_two_nodes_that_fail_are_both_named(node, gpus):
    envs = gpus(0), gpus(1, STANDIN_FAULT="fail")
    nodes = [node(f"n{i}", CHECK, "--nnodes=2", script=PLACE, env=envs[i]) for i in (0, 1)]
    finish(nodes, code=1)
    assert named(nodes[0]) == {"n0": "may be broken", "n1": "may be broken"}
    assert "n1, with n0, failed on GPU 0" in reports(nodes[0])[0]


@pytest.mark.parametrize("size", ["2", "2:3"])
def test_a_broken_node_loses_its_place(node, gpus, store, size):
    """To a spare, although it is pinned; or to nobody, in a job that may shrink."""
    pin = ["--node-rank=0"] if size == "2" else []
    flags = CHECK, f"--nnodes={size}"
    broken = node("n0", *flags, *pin, script=PLACE, env=gpus(0, STANDIN_FAULT="fail"))
    store.wait_for_job("job", lambda job: job["waiting"])
    with suspended([broken.pid]):  # The check must last until all have come.
        others = [node(f"n{i}", *flags, script=PLACE, env=gpus(i)) for i in (1, 2)]
        store.wait_for_job("job", lambda job: len(job["waiting"]) == 3)
    finish(others)
    broken.finish(0 if pin else 1)
    assert named(others[0]) == {"n0": "is broken"}
    assert (lines(broken), lines(*others)) == ([], ["0 0", "1 0"])


def test_a_node_that_dies_in_a_hung_test_is_held_against_nobody(node, launchers, gpus, tmp_path):
    flags = CHECK, "--nnodes=2"
    stays = node("n0", *flags, script=PLACE, env=gpus(0))
    dies = node("n1", *flags, script=PLACE, env=gpus(1, STANDIN_FAULT="hang"))
    wait_until((tmp_path / "nccl/log").exists, "NCCL's init")
    os.kill(dies.pid, signal.SIGKILL)
    late = node("n2", *flags, script=PLACE)
    finish([stays, late])
    assert (named(stays), lines(stays, late)) == ({}, ["0 0", "1 0"])
    launchers.wait_until_none_alive()


def test_a_check_that_fails_before_a_restart_ends_the_job(node, gpus, store, tmp_path):
    script = f"{PLACE}; touch {tmp_path}/nccl/network; echo ncclRemoteError >&2; exit 1"
    flags = CHECK, "--nnodes=2", "--max-restarts=3"
    nodes = [
        node(f"n{i}", *flags, script=script if i else "await end", env=env)
        for i, env in enumerate(gpus(i, STANDIN_FAULT="network") for i in (0, 1))
    ]
    finish(nodes, code=1)
    assert said(nodes[0])[-1].startswith("the job failed: the node check failed")
    assert (lines(*nodes), store.job("job")["state"]) == (["1 0"], "failed")


def test_only_the_partner_is_let_in(node, launchers, store):
    def find_port():
        sockets = subprocess.check_output(["ss", "-Hltnp"], text=True)
        testers = [pid for pid, name in launchers.alive().items() if name == "muster-check"]
        return testers and re.search(rf":(\d+) .*pid={testers[0]},", sockets)

    caller = node("n0", CHECK, "--nnodes=2", script=PLACE)
    store.wait_for_job("job", lambda job: job["waiting"])
    with suspended([caller.pid]):
        called = node("n1", CHECK, "--nnodes=2", script=PLACE)
        port = int(wait_until(find_port, "the tester")[1])
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as stranger:
            stranger.sendall(bytes(8))
            assert stranger.recv(1) == b""
    finish([caller, called])
    assert "2 nodes passed" in reports(caller)[0]
