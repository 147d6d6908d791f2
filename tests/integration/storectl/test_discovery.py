"""storectl without an address. Each host is a network namespace, which has only the test's jobs."""

import json
import re
import sys

import pytest

from support import program, wait_until
from support.suspension import suspended

OTHER_USER = "setpriv", "--reuid=65534", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"


@pytest.fixture
def here(network):
    return network.add_host("here")[1]


@pytest.fixture
def ctl(processes, here):
    def run(*words, via=(), **options):
        return processes.run(*here, *via, program("storectl"), *words, **options)

    return run


@pytest.fixture
def launch(launchers, here):
    def start(*flags, via=here, until="^up", **options):
        script = "echo up; await go"
        launcher = launchers.start(*flags, "--no-python", script=script, via=via, **options)
        if until:
            launcher.wait_for_output(until)
        return launcher

    return start


def jobs(ctl, *words, **options):
    return json.loads(ctl("status", "--json", *words, **options).out)["jobs"]


def names(ctl, *words, **options):
    return sorted(job["name"] for job in jobs(ctl, *words, **options))


def control_sockets(processes, here):
    table = processes.run(*here, "cat", "/proc/net/unix").out
    return sorted(set(re.findall(r"@muster-control-\S+", table)))


def test_a_job_is_found_at_each_stage_though_its_private_store_is_elsewhere(
    ctl, launch, launchers, network, processes, here
):
    first, third = network.add_host("first")[1], network.add_host("third")[1]
    flags = "--nnodes=3", "--max-restarts=1", "--rdzv-endpoint=first:29400", "--rdzv-id=llama"
    started = [launch(*flags, until=None)]
    wait_until(lambda: control_sockets(processes, here))
    assert 'job "llama" is waiting for its store: first:29400' in ctl("status", code=4).err

    started.append(launch(*flags, via=first, until=None))
    started[0].wait_for_output("2 of 3")
    (job,) = jobs(ctl)
    assert (job["state"], job["waiting_count"]) == ("forming", 2)

    started.append(launch(*flags, via=third))
    ctl("status", "--addr=first:29400", code=5)
    assert ctl("status").out.startswith('job "llama": running, generation 1, 3 ranks on 3 nodes')
    assert "third" in ctl("members", env={"SLURM_JOB_ID": "7"}).out
    assert "crosses hosts in 1" in ctl("mesh", "dp=3", "--job=llama").out
    assert "formed" in ctl("events").out
    assert '"other" on this node' in ctl("status", "other", code=3).err

    spare = network.add_host("spare")[1]
    started.append(launch(*flags, via=spare, until="as a spare"))
    assert "spare, spare" in processes.run(*spare, program("storectl"), "status").out

    watcher = processes.start(*here, program("storectl"), "status", "--watch", "--interval=50ms")
    watcher.wait_for_output("running")
    launchers.release("go")
    for launcher in started:
        launcher.finish()
    assert 'launcher has left job "llama"' in watcher.finish(1).err
    ctl("status", code=4)


def test_several_jobs_are_listed_and_none_is_guessed(ctl, launch):
    launch("--rdzv-endpoint=here:29400", "--rdzv-id=a")
    twins = [launch(f"--rdzv-endpoint=here:2940{n}", "--rdzv-id=b", host=f"b{n}") for n in (1, 2)]
    assert names(ctl) == ["a", "b", "b"]
    assert names(ctl, "a") == ["a"]
    assert "3 jobs" in ctl("members", code=2).err
    assert "several jobs" in ctl("events", code=2).err
    choices = re.findall(r"--addr (\S+) .* pid (\d+)", ctl("status", "b", code=2).err)
    hosts = {int(pid): jobs(ctl, "--addr", addr)[0]["nodes"][0]["host"] for addr, pid in choices}
    assert hosts == {twins[0].pid: "b1", twins[1].pid: "b2"}


def test_a_stopped_launcher_is_named_and_hides_no_other_job(ctl, launch):
    stopped = launch("--rdzv-endpoint=here:29400", "--rdzv-id=a")
    launch("--rdzv-endpoint=here:29401", "--rdzv-id=b")
    with suspended([stopped.pid]):
        done = ctl("status")
    assert done.out.startswith('job "b": running')
    assert f"the launcher with pid {stopped.pid} does not tell its job" in done.err


def test_a_job_without_a_name_is_found(ctl, launch):
    launch("--nproc-per-node=2")
    assert [job["world_size"] for job in jobs(ctl)] == [2]
    assert "0-1" in ctl("members").out


@pytest.mark.parametrize("name", ["z", None])
@pytest.mark.parametrize("end", [["abort"], ["evict", "--rank=1"]], ids=["abort", "evict"])
def test_a_job_without_an_endpoint_is_held_and_ended(ctl, launch, name, end):
    launcher = launch("--nproc-per-node=2", *([f"--rdzv-id={name}"] if name else []))
    (job,) = names(ctl)
    ctl("hold", "other", code=3)
    ctl("hold", job)
    launcher.wait_for_output("an operator holds the job")
    ctl("release", job)
    launcher.wait_for_output("no longer held")
    assert ctl(*end, job, "--reason=enough").out.startswith(f"{end[0]}ed")
    assert "by an operator (enough)" in launcher.finish(1).err


def test_a_private_store_without_a_token_takes_evictions_only_from_its_node(
    ctl, launch, network, processes
):
    first, spare = network.add_host("first")[1], network.add_host("spare")[1]
    flags = "--nnodes=2", "--max-restarts=1", "--rdzv-endpoint=first:29400", "--rdzv-id=z"
    members = [launch(*flags, via=first, until=None), launch(*flags)]
    evicted = launch(*flags, via=spare, until="as a spare")
    assert "run this there" in ctl("evict", "z", "spare", code=5).err
    processes.run(*first, program("storectl"), "evict", "z", "spare")
    assert "evicted by an operator" in evicted.finish(1).err
    ctl("hold", "z")
    members[0].wait_for_output("an operator holds the job")
    ctl("abort", "z")
    for member in members:
        assert "stopped by an operator" in member.finish(1).err


def test_a_launcher_with_a_token_tells_of_its_own_eviction(ctl, launch, launchers, network):
    flags = "--nnodes=2", "--max-restarts=1", "--rdzv-endpoint=first:29400", "--rdzv-id=z"
    env = {"MUSTER_TOKEN": "known0only0to0the0launchers"}
    first, second = network.add_host("first")[1], network.add_host("second")[1]
    members = [launch(*flags, via=first, env=env, until=None), launch(*flags, via=second, env=env)]
    spare = launch(*flags, env=env, until="as a spare")  # With no workers, it exits at once.
    assert ctl("evict", "z", "here").out == 'evicted here from job "z"\n'
    assert "evicted by an operator" in spare.finish(1).err
    launchers.release("go")
    for member in members:
        member.finish()


def test_a_launcher_outlives_a_storectl_that_hangs_up(
    ctl, launch, launchers, start_store, processes, here
):
    store = start_store(via=here)
    launcher = launch("--rdzv-id=z", env={"MUSTER_ADDR": store.addr, "MUSTER_LEASE": "10m"})
    (name,) = control_sockets(processes, here)

    def connections():
        table = processes.run(*here, "cat", "/proc/net/tcp").out
        return len(re.findall(rf":{store.port:04X} 01 ", table))

    with suspended([store.process.pid]):
        evict = processes.start(
            *here, program("storectl"), "evict", "z", "nobody", f"--addr=unix:{name}"
        )
        wait_until(lambda: connections() == 2 or evict.poll() is not None)
        evict.kill()
        wait_until(lambda: connections() == 1)
    ctl("release", "z")
    launchers.release("go")
    launcher.finish()


def test_a_standing_store_is_asked_as_well_and_an_address_wins(ctl, launch, start_store, here):
    start_store(listen=["127.0.0.1:29600"], via=here)
    for job in "idle", "private":
        ctl("set", "--job", job, "key", "value")
    launch("--rdzv-id=standing", env={"MUSTER_ADDR": "127.0.0.1"})
    assert names(ctl) == ["idle", "private", "standing"]
    launch("--rdzv-endpoint=here:29400", "--rdzv-id=private")
    assert names(ctl) == ["idle", "private", "private", "standing"]
    states = [jobs(ctl, name)[0]["state"] for name in ("idle", "private", "standing")]
    assert states == ["idle", "running", "running"]
    assert jobs(ctl, "private", "--addr=127.0.0.1")[0]["state"] == "idle"
    assert jobs(ctl, "private", env={"MUSTER_ADDR": "127.0.0.1"})[0]["state"] == "idle"


def test_a_standing_store_hides_no_private_job(ctl, launch, start_store, here):
    start_store(listen=["127.0.0.1:29600"], via=here)
    launch("--rdzv-endpoint=here:29400", "--rdzv-id=a")
    assert "formed" in ctl("events").out
    launch("--rdzv-id=b", env={"MUSTER_ADDR": "127.0.0.1"})
    choices = re.findall(r"--addr (\S+)", ctl("events", code=2).err)
    firsts = [json.loads(ctl("events", "--json", "--addr", a).out)["events"][0] for a in choices]
    assert [event["job"] for event in firsts] == ["b", "a"]
    assert all("formed" in ctl("events", job).out for job in "ab")

    launch("--rdzv-endpoint=here:29401", "--rdzv-id=b")
    assert 'are called "b"' in ctl("abort", "b", code=2).err


def test_a_launcher_serves_only_its_job_and_only_to_its_user(
    ctl, launch, start_store, processes, here
):
    store = start_store(via=here)
    ctl("set", "--addr", store.addr, "--job=other", "key", "value")
    launch("--rdzv-id=mine", env={"MUSTER_ADDR": store.addr})
    (name,) = control_sockets(processes, here)
    addr = f"--addr=unix:{name}"
    assert names(ctl) == names(ctl, addr) == ["mine"]
    ctl("status", "other", addr, code=3)
    assert "does not pass this on" in ctl("rm", "mine", "--force", addr, code=5).err
    assert 'not of "other"' in ctl("abort", "other", addr, code=5).err
    ctl("abort", "mine", addr, via=OTHER_USER, code=5)
    assert "mine" not in ctl("status", via=OTHER_USER, code=4).err
    assert "only the user who started it" in ctl("status", addr, via=OTHER_USER, code=5).err


def test_another_users_socket_is_not_taken_for_a_launcher(ctl, launch, processes, here):
    stand_in = """
import os, signal, socket
os.setuid(65534)
listener = socket.socket(socket.AF_UNIX)
listener.bind("\\0muster-control-0-0123456789abcdef")
listener.listen()
print("listening", flush=True)
signal.pause()
"""
    processes.start(*here, sys.executable, "-c", stand_in).wait_for_output("listening")
    launch("--rdzv-endpoint=here:29400", "--rdzv-id=mine")
    done = ctl("status")
    assert (done.out.split(":")[0], done.err) == ('job "mine"', "")
