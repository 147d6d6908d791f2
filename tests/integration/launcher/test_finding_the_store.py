"""Standing and private stores, addresses and job names."""

import os
import re
import signal
import socket
from pathlib import Path

import pytest

from support import program, wait_until
from support.launchers import lines, said
from support.standins import Resolver

RANKS = "echo $RANK/$WORLD_SIZE"


@pytest.fixture
def resolver(tmp_path):
    return Resolver(tmp_path)


@pytest.mark.parametrize("flag", ["--standalone", "--rdzv-endpoint=127.0.0.1:{}"])
def test_32_single_node_jobs_start_at_once(launchers, flag):
    flags = ("--nproc-per-node=2", flag.format(launchers.reserve_port()))
    runs = [launchers.start(*flags, script=RANKS) for _ in range(32)]
    assert all(lines(run.finish()) == ["0/2", "1/2"] for run in runs)


@pytest.mark.parametrize(
    "line",
    [
        "--rdzv-backend=c10d --rdzv-endpoint=localhost:{port} --rdzv-id=j",
        "--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:{port}",
        "--master-addr=127.0.0.1 --master-port={port} --node-rank={rank}",
        "--master_port {port} --node_rank {rank}",
    ],
)
def test_torchrun_lines_meet_at_a_private_store_without_lookups(launchers, resolver, line):
    port = launchers.reserve_port()
    nodes = [
        launchers.start(
            "--nnodes=4", *line.format(port=port, rank=rank).split(), script=RANKS, env=resolver.env
        )
        for rank in range(4)
    ]
    assert lines(*(node.finish() for node in nodes)) == ["0/4", "1/4", "2/4", "3/4"]
    assert resolver.lookups == []
    assert launchers.alive() == {}


def test_the_host_s_own_name_need_not_resolve(launchers, network, resolver):
    _, via = network.add_host()
    assert launchers.run(script=RANKS, env=resolver.env, via=via).out == "0/1\n"
    flags = ("--nnodes=2", f"--rdzv-endpoint={socket.gethostname()}")
    nodes = [launchers.start(*flags, script=RANKS, env=resolver.env, via=via) for _ in range(2)]
    assert lines(*(node.finish() for node in nodes)) == ["0/2", "1/2"]


def test_a_name_that_means_loopback_here_still_lets_others_in(launchers, network, resolver):
    (address, here), (_, there) = network.add_host(), network.add_host()
    options = {"script": RANKS, "env": resolver.env}
    other = launchers.start("--nnodes=2", f"--rdzv-endpoint={address}", via=there, **options)
    host = launchers.start("--nnodes=2", "--rdzv-endpoint=head.invalid", via=here, **options)
    wait_until(lambda: resolver.lookups)
    resolver.answer("127.0.1.1")
    assert lines(host.finish(), other.finish()) == ["0/2", "1/2"]


@pytest.mark.parametrize("backend", [None, "muster"])
def test_node_rank_0_hosts_for_a_master_address_that_it_does_not_own(launchers, network, backend):
    (address, here), (public, there) = network.add_host(), network.add_host()
    options = {"script": RANKS, "env": {"MUSTER_JOB": "j", "PET_RDZV_BACKEND": backend}}
    host = launchers.start(
        "--nnodes=2", "--node-rank=0", f"--master-addr={public}", via=here, **options
    )
    # The other node's line stands in for NAT, which would turn the one address into the other.
    other = launchers.start("--nnodes=2", f"--master-addr={address}", via=there, **options)
    assert lines(host.finish(), other.finish()) == ["0/2", "1/2"]


def test_a_loopback_endpoint_is_served_on_loopback_only(launchers, network, processes):
    address, via = network.add_host()
    run = launchers.start("--rdzv-endpoint=127.0.0.1:7000", script="echo up; await go", via=via)
    run.wait_for_output("up")
    listening = processes.run(*via, "ss", "--listening", "--tcp", "--numeric", "--no-header").out
    assert {line.split()[3].rpartition(":")[0] for line in listening.splitlines()} == {"127.0.0.1"}
    assert "127.0.0.1:7000" in listening
    assert address not in listening


@pytest.mark.parametrize("how", ["MUSTER_ADDR", "is_host", "lookup", "stranger"])
def test_an_unreachable_store_gets_one_message(launchers, resolver, how):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        addr = f"127.0.0.1:{launchers.reserve_port()}"
        silent = f"127.0.0.1:{stranger.getsockname()[1]}"
        flags, env, expected = {
            "MUSTER_ADDR": ([], {"MUSTER_ADDR": addr}, "refused"),
            "is_host": ([f"--rdzv-endpoint={addr}", "--rdzv-conf=is_host=false"], {}, "refused"),
            "lookup": (["--rdzv-endpoint=head.invalid"], resolver.env, "name lookup"),
            "stranger": ([f"--rdzv-endpoint={silent}"], {}, silent),
        }[how]
        run = launchers.run(*flags, "true", env={"MUSTER_TIMEOUT": 0.3, **env}, code=1)
    (message,) = said(run)
    assert expected in message
    assert launchers.alive() == {}


def test_a_store_that_comes_up_late_is_found(launchers, start_store):
    addr = f"127.0.0.1:{launchers.reserve_port()}"
    run = launchers.start(script=RANKS, env={"MUSTER_ADDR": addr})
    wait_until(lambda: "muster-keeper" in launchers.alive().values())
    start_store(listen=[addr])
    assert run.finish().out == "0/1\n"


def test_a_standing_store_at_the_endpoint_comes_before_muster_addr(launchers, start_store):
    site, chosen = start_store(), start_store()
    flags = (f"--rdzv-endpoint={chosen.addr}", "--rdzv-id=j")
    launchers.run(*flags, "true", env={"MUSTER_ADDR": site.addr})
    assert (site.job("j"), chosen.job("j")["state"]) == (None, "succeeded")


def test_so_does_one_that_cannot_serve_yet(launchers, start_store):
    site, chosen = start_store(), start_store(f"--etcd=127.0.0.1:{launchers.reserve_port()}")
    flags = (f"--rdzv-endpoint={chosen.addr}", "--rdzv-id=j")
    run = launchers.start(*flags, "true", env={"MUSTER_ADDR": site.addr})
    run.wait_for_output(f"waiting for the store: {chosen.addr} turned the connection away.*etcd")
    assert site.job("j") is None


@pytest.mark.parametrize(
    "line", ["--master-port={}", "--rdzv-backend=c10d --rdzv-endpoint=localhost:{}"]
)
def test_unnamed_jobs_never_share_a_world_at_a_site_s_store(launchers, store, line):
    env = {"MUSTER_ADDR": store.addr}
    script = "echo $MUSTER_JOB; await go"
    lines_of_jobs = [line.format(launchers.reserve_port()).split() for _ in range(2)]
    first = [
        launchers.start("--nnodes=2", *words, script=script, env=env) for words in lines_of_jobs
    ]
    wait_until(lambda: [len(job["waiting"]) for job in store.status()["jobs"]] == [1, 1])
    second = [
        launchers.start("--nnodes=2", *words, script=script, env=env) for words in lines_of_jobs
    ]
    alone = [launchers.start(script=script, env=env) for _ in range(2)]
    names = [each.wait_for_output(r"\A.+")[0] for each in (*first, *second, *alone)]
    assert names[0:2] == names[2:4]
    assert len(set(names)) == 4
    launchers.release("go")
    for each in (*first, *second, *alone):
        each.finish()


@pytest.mark.parametrize(("nodes", "suffix"), [(1, ""), (2, "@a")])
def test_one_node_jobs_are_named_after_the_scheduler_s_yet_never_merge(
    launchers, store, nodes, suffix
):
    job_id = launchers.slurm_job_id
    name = f"slurm-{job_id}{suffix}"
    for step, expected in enumerate([name, f"{name}+2"]):
        env = {"SLURM_JOB_ID": job_id, "SLURM_JOB_NUM_NODES": nodes, "SLURM_STEP_ID": step}
        env["MUSTER_ADDR"] = store.addr
        run = launchers.start(script="echo $MUSTER_JOB; await never", env=env, host="a")
        assert run.wait_for_output(r"\A.+")[0] == expected


@pytest.mark.parametrize("how", ["MUSTER_ADDR", "endpoint"])
def test_a_standing_store_refuses_a_job_that_nothing_names(launchers, store, how):
    flags = [f"--rdzv-endpoint={store.addr}"] if how == "endpoint" else []
    env = {"MUSTER_ADDR": store.addr} if how == "MUSTER_ADDR" else {}
    (message,) = said(launchers.run("--nnodes=2", *flags, "true", env=env, code=1))
    assert "--rdzv-id" in message


def start_pair(launchers, *flags, script, **options):
    """Two nodes, of which the first hosts the store."""
    endpoint = f"127.0.0.1:{launchers.reserve_port()}"
    flags = ("--nnodes=2", f"--rdzv-endpoint={endpoint}", "--rdzv-id=j", *flags)
    return [
        launchers.start(*flags, *more, script=script, host=host, **options)
        for host, more in (("a", []), ("b", ["--rdzv-conf=is_host=0"]))
    ]


def test_a_private_store_stays_until_the_last_node_has_left(launchers):
    script = f"echo ready; [ $RANK = 0 ] || {{ await go; {program('storectl')} add --job j k 5; }}"
    host, other = start_pair(launchers, script=script)
    host.wait_for_output("ready")
    other.wait_for_output("ready")
    launchers.release("go")
    assert other.finish().out == "ready\n5\n"
    host.finish()
    assert launchers.alive() == {}


def test_a_private_store_ignores_the_signals_of_a_scheduler(launchers, processes):
    endpoint = f"127.0.0.1:{launchers.reserve_port()}"
    run = launchers.start(f"--rdzv-endpoint={endpoint}", script="echo ready; await go")
    run.wait_for_output("ready")
    store = launchers.pid_of("musterd")
    names = "USR1", "USR2", "HUP", "INT", "QUIT", "TERM", "XCPU"
    sent = {signal.Signals[f"SIG{name}"] for name in names}
    for each in sent:
        os.kill(store, each)
    processes.run(program("storectl"), "status", f"--addr={endpoint}")
    # A store that took one for its launcher's word would end as soon as it had no connection.
    pending = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{store}/status").read_text())[1]
    assert int(pending, 16) == sum(1 << (each - 1) for each in sent)
    launchers.release("go")
    run.finish()


def test_a_worker_can_launch_a_job_of_its_own(launchers):
    inner = (program("muster-run"), "--nproc-per-node=2")
    assert lines(launchers.run("--rdzv-id=outer", *inner, script=RANKS)) == ["0/2", "1/2"]


def test_a_private_store_serves_no_other_job(launchers):
    endpoint = f"--rdzv-endpoint=127.0.0.1:{launchers.reserve_port()}"
    launchers.start(endpoint, "--rdzv-id=first", script="echo up; await go").wait_for_output("up")
    second = launchers.run(endpoint, "--rdzv-id=second", "--nnodes=2", "true", code=1)
    assert "private to another job" in second.err


def test_lines_can_follow_each_other_at_one_endpoint(launchers):
    flags = f"--nnodes=3 --rdzv-endpoint=127.0.0.1:{launchers.reserve_port()}".split()
    thrice = ["sh", "-ec", 'for i in 1 2 3; do "$@"; done', "sh"]
    nodes = [launchers.start(*flags, script=RANKS, via=thrice) for _ in range(3)]
    assert lines(*(node.finish() for node in nodes)) == sorted(["0/3", "1/3", "2/3"] * 3)


@pytest.mark.parametrize("name", [[], ["--rdzv-id=j"]])
def test_a_rerun_waits_for_a_store_of_its_own(launchers, network, processes, name):
    (address, here), (_, there) = network.add_host(), network.add_host()
    flags = ("--nnodes=2", "--max-restarts=3", f"--rdzv-endpoint={address}:7000", *name)
    script = "trap 'echo saving; await saved; exit' TERM; echo ready; await never"
    old = [launchers.start(*flags, script=script, via=via) for via in (here, there)]
    for node in old:
        node.wait_for_output("ready")
    for node in old:
        node.terminate()
    for node in old:
        node.wait_for_output("saving")
    new = [launchers.start(*flags, script=RANKS, via=via) for via in (here, there)]
    for node in new:
        node.wait_for_output("waiting for the store.*a job that is stopping")
    for where in ([], [f"--addr={address}:7000"]):
        assert "generation 1" in processes.run(*here, program("storectl"), "status", *where).out
    launchers.release("saved")
    for node in old:
        node.finish(143)
    assert lines(*(node.finish() for node in new)) == ["0/2", "1/2"]


@pytest.mark.parametrize("ending", ["SIGKILL", "SIGTERM", "store killed"])
def test_the_end_of_a_private_store_s_host_ends_the_job(launchers, ending):
    options = {"script": "echo ready; await never", "env": {"MUSTER_LEASE": 1.5}}
    host, other = start_pair(launchers, "--max-restarts=9", **options)
    host.wait_for_output("ready")
    other.wait_for_output("ready")
    if ending == "store killed":
        os.kill(launchers.pid_of("musterd"), signal.SIGKILL)
    else:
        host.send_signal(signal.Signals[ending])
    host.finish({"SIGKILL": -9, "SIGTERM": 143, "store killed": 1}[ending])
    assert "launcher that host" in other.finish(143 if ending == "SIGTERM" else 1).err
    launchers.wait_until_none_alive()


def test_a_failure_is_still_named_when_the_store_is_gone(launchers, node, store):
    env = {"MUSTER_LEASE": 1.5, "MUSTER_TIMEOUT": 3}
    run = node("a", script="echo ready; await go; echo why >&2; exit 4", env=env)
    run.wait_for_output("ready")
    store.kill()
    launchers.release("go")
    assert run.finish(4).err.endswith("rank 0 (a) exited with code 4\n    | why\n")
