"""Who a job is: a name alone admits nobody, and what is rightly one job still is."""

import json
import random
import signal
import sys
from dataclasses import dataclass, replace

import pytest

from support import program
from support.launchers import PRELUDE, lines
from support.security import Secret

STORECTL = program("storectl")
OTHER_USER = ("unshare", "--user", "--map-user=4321", "--map-group=4321")
HOLD = "echo ready; await go"


def slurm(job, nodes=2, step=0, tasks=None, **more):
    sizes = {"SLURM_JOB_NUM_NODES": nodes, "SLURM_STEP_NUM_TASKS": tasks or nodes}
    return {"SLURM_JOB_ID": job, "SLURM_STEP_ID": step, **sizes, **more}


@pytest.fixture
def store(start_store):
    return start_store("--insecure")  # Some launchers here are another user's.


@pytest.fixture
def scripts(launchers):
    for name in ("train", "evaluate", "train.sh", "evaluate.sh"):
        word = name.removesuffix(".sh")
        launchers.write(name, f"#!/bin/sh\n{PRELUDE}echo {word} $RANK; await go", 0o755)


@pytest.mark.parametrize("stage", ["forming", "running"])
@pytest.mark.parametrize(
    ("ours", "theirs", "shown"),
    [
        ({}, {"words": ["./evaluate"]}, ("train", "evaluate", "programs differ")),
        ({"words": ["sh", "train"]}, {"words": ["sh", "-e", "evaluate"]}, ("train", "evaluate")),
        (
            {"words": ["env", "A=1", "sh", "train.sh"]},
            {"words": ["env", "A=1", "sh", "evaluate.sh"]},
            ("train.sh", "evaluate.sh"),
        ),
        ({}, {"via": OTHER_USER}, ("user root", "user 4321")),
        ({}, {"via": OTHER_USER, "env": {"MUSTER_ATTEMPT": 9}}, ("users differ",)),
        ({"env": slurm(41)}, {"env": slurm(42)}, ("Slurm job 41", "Slurm job 42")),
        ({"env": slurm(41)}, {"env": slurm(42, step=7, SLURM_RESTART_COUNT=3)}, ("job 42",)),
        ({"env": slurm(41, 4, tasks=2)}, {"env": slurm(41, 4, 1, 2)}, ("step 0", "step 1")),
        ({"env": slurm(41)}, {"env": slurm(42, 1), "words": ["./train", "-x"]}, ("arguments",)),
        (
            {"env": {"LSB_JOBID": 7, "LSB_JOBINDEX": 1, "LSB_MCPU_HOSTS": "a 8 b 8"}},
            {"env": {"LSB_JOBID": 7, "LSB_JOBINDEX": 2, "LSB_MCPU_HOSTS": "c 8 d 8 "}},
            ("LSF job 7[1]", "LSF job 7[2]"),
        ),
        (
            {"env": {"PBS_JOBID": "9[1].head", "PBS_NUM_NODES": 2}},
            {"env": {"PBS_JOBID": "9[2].head", "PBS_NUM_NODES": 2}},
            ("PBS job 9[1].head", "PBS job 9[2].head"),
        ),
        (
            {"env": {"MUSTER_SCHEDULER_JOB": "first-uid"}},
            {"env": {"MUSTER_SCHEDULER_JOB": "second-uid"}, "words": ["--node-rank=1", "./train"]},
            ("first-uid", "second-uid"),
        ),
    ],
)
def test_a_launcher_of_another_job_is_refused_alone(
    launchers, scripts, node, store, stage, ours, theirs, shown
):
    def start(host, words=("./train",), **options):
        return node(host, "--nnodes=2", "--max-restarts=1", *words, **options)

    nodes = [start("a", **ours)]
    if stage == "running":
        nodes.append(start("b", **ours))
    store.wait_for_job("job", lambda job: job["state"] == stage)
    refused = start("z", **theirs).finish(1)
    assert all(part in refused.err for part in (*shown, "on a ", "on z ", "--rdzv-id"))
    assert refused.out == ""
    if stage == "forming":
        nodes.append(start("b", **ours))
    launchers.release("go")
    assert lines(*(each.finish() for each in nodes)) == ["train 0", "train 1"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["--node-rank=0", "./train"], ["--node-rank=1", "./evaluate"]),
        (["--role=trainer", "./train"], ["--role=judge", "./evaluate"]),
        (["./train", "--shard=0"], ["./train", "--shard=1"]),
        (["./train"], ["elsewhere/../train"]),
    ],
)
def test_nodes_of_one_job_may_differ(launchers, scripts, node, first, second):
    (launchers.folder / "elsewhere").mkdir()
    launchers.release("go")
    nodes = [
        node(h, "--nnodes=2", *words, env=slurm(41)) for h, words in (("a", first), ("b", second))
    ]
    assert [each.finish().out.split()[1] for each in nodes] == ["0", "1"]


def test_a_token_stands_in_for_the_user(launchers, start_store, tmp_path):
    secret = Secret(tmp_path / "secret")
    store = start_store("--token-file", secret.path)
    flags = f"--rdzv-endpoint={store.addr}", "--rdzv-id=job", "--nnodes=2"
    options = {"script": "echo $RANK", "env": {"MUSTER_TOKEN": secret.text}}
    nodes = [
        launchers.start(*flags, host="a", **options),
        launchers.start(*flags, host="b", via=OTHER_USER, **options),
    ]
    assert [each.finish().out for each in nodes] == ["0\n", "1\n"]


@pytest.mark.parametrize("allocation", [slurm(42, nodes=1), slurm(41, 3, step=1, tasks=1), {}])
def test_a_spare_may_come_from_a_smaller_allocation(launchers, node, allocation):
    flags = ("--nnodes=2", "--max-restarts=1")
    kept, lost = (node(host, *flags, script=HOLD, env=slurm(41)) for host in "ab")
    lost.wait_for_output("ready")
    spare = node("z", *flags, script=HOLD, env=allocation)
    spare.wait_for_output("standing by as a spare")
    lost.terminate()
    spare.wait_for_output("ready")
    launchers.release("go")
    kept.finish()
    spare.finish()


def test_a_requeued_spare_does_not_take_the_job_over(launchers, node, store):
    flags = ("--nnodes=2", "--max-restarts=1")
    members = [node(host, *flags, script=HOLD, env=slurm(41)) for host in "ab"]
    members[0].wait_for_output("ready")
    for requeues in range(2):
        spare = node("z", *flags, script=HOLD, env=slurm(42, 1, SLURM_RESTART_COUNT=requeues))
        spare.wait_for_output("standing by as a spare")
    launchers.release("go")
    assert [each.finish().out for each in members] == ["ready\n"] * 2


def test_parallel_steps_with_an_elastic_line_stay_apart(scripts, node, store):
    node("a", "--nnodes=2:4", "./train", "--lr=0", env=slurm(41, 4, step=0, tasks=2))
    store.wait_for_job("job", lambda job: job["waiting"])
    other = node("b", "--nnodes=2:4", "./train", "--lr=1", env=slurm(41, 4, step=1, tasks=2))
    assert "arguments differ" in other.finish(1).err


def test_a_replacement_that_beats_the_survivors_to_a_restarted_store_joins_their_run(
    launchers, start_store, tmp_path
):
    flags = ("--data-dir", tmp_path / "state")
    store = start_store(*flags)
    env = slurm(launchers.slurm_job_id) | {"MUSTER_ADDR": store.addr}
    report = f'echo count $TORCHELASTIC_RESTART_COUNT $({STORECTL} add "runs$RANK"); await go'
    script = f"[ $TORCHELASTIC_RESTART_COUNT = 0 ] && exit 1; {report}"

    def start(host):
        return launchers.start("--nnodes=2", "--max-restarts=1", script=script, env=env, host=host)

    survivor, lost = start("a"), start("b")
    for each in (survivor, lost):
        each.wait_for_output("count 1 1")
    lost.terminate()
    lost.finish(143)
    name = f"slurm-{launchers.slurm_job_id}"
    store.wait_for_job(name, lambda job: job["waiting"])
    survivor.send_signal(signal.SIGSTOP)
    store.kill()
    store = start_store(*flags, listen=[store.addr])
    replacement = start("c")
    store.wait_for_job(name, lambda job: job["waiting"])
    survivor.send_signal(signal.SIGCONT)
    replacement.wait_for_output("count 1 2")


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (["--standalone"], ["--standalone"], "--standalone"),
        ([], ["--standalone"], "--standalone"),
        (["--standalone"], [], "--standalone"),
        (["sh", "-c", f"{PRELUDE}{HOLD}"], ["sh", "-c", "true"], "arguments differ"),
    ],
)
def test_a_second_job_of_one_node_is_no_spare(launchers, store, first, second, cause):
    def start(words):
        script = None if "sh" in words else HOLD
        env = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "llama"}
        return launchers.start("--max-restarts=1", *words, script=script, env=env)

    start(first).wait_for_output("ready")
    assert cause in start(second).finish(1).err


def test_a_spare_that_the_job_could_not_have_used_does_not_exit_0(launchers, node):
    working = node("a", script=HOLD)
    working.wait_for_output("ready")
    twin = node("b", script=HOLD)
    twin.wait_for_output("standing by as a spare")
    launchers.release("go")
    working.finish()
    assert "program never ran" in twin.finish(1).err


def test_the_next_job_waits_for_a_killed_one_and_inherits_nothing(launchers, node):
    killed = node("a", "--max-restarts=1", script=HOLD, env={"MUSTER_LEASE": 1.5})
    killed.wait_for_output("ready")
    killed.kill()
    killed.wait()
    later = node("b", "printenv", "TORCHELASTIC_RESTART_COUNT")
    assert later.finish().out == "0\n"


def test_a_job_that_was_only_silent_turns_away_those_that_took_it_for_dead(launchers, node, store):
    silent = node("a", "--max-restarts=1", script=HOLD, env={"MUSTER_LEASE": 8})
    silent.wait_for_output("ready")
    silent.send_signal(signal.SIGSTOP)
    store.wait_for_job("job", lambda job: job["members"]["silent"])
    other = node("b", "true")
    store.wait_for_job("job", lambda job: job["waiting"])
    silent.send_signal(signal.SIGCONT)
    assert "is not of the same job" in other.finish(1).err
    launchers.release("go")
    silent.finish()


def test_a_restarted_store_still_knows_its_job(launchers, scripts, start_store, tmp_path):
    flags = ("--data-dir", tmp_path / "state")
    store = start_store(*flags)
    env = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job"}
    running = launchers.start("--max-restarts=1", "./train", env=env)
    running.wait_for_output("train")
    store.kill()
    start_store(*flags, listen=[store.addr])
    running.wait_for_output("connected to the store again")
    assert "programs differ" in launchers.run("./evaluate", env=env, code=1).err


COUNT = f"{STORECTL} add runs"


@pytest.mark.parametrize(
    ("later", "found"),
    [
        ({"SLURM_STEP_ID": 1}, False),
        ({}, False),
        ({"SLURM_STEP_ID": 1, "SLURM_RESTART_COUNT": 1}, True),
        ({"MUSTER_ATTEMPT": 1}, True),
        ({"MUSTER_JOB": "given"}, True),
    ],
)
def test_a_derived_name_keeps_its_keys_only_for_a_newer_attempt(launchers, store, later, found):
    env = slurm(launchers.slurm_job_id, nodes=1) | {"MUSTER_ADDR": store.addr}
    name = {"MUSTER_JOB": later.get("MUSTER_JOB")}
    assert launchers.run(script=COUNT, env=env | name).out == "1\n"
    assert launchers.run(script=COUNT, env=env | later).out == ("2\n" if found else "1\n")


def test_a_restart_keeps_the_keys_of_a_derived_name(launchers, store):
    script = f"{COUNT}; [ $TORCHELASTIC_RESTART_COUNT = 1 ]"
    assert (
        launchers.run("--max-restarts=1", script=script, env={"MUSTER_ADDR": store.addr}).out
        == "1\n2\n"
    )


def test_workers_without_a_launcher_keep_a_derived_name_s_keys_within_their_run(processes, store):
    source = """
        import muster
        for _ in range(2):
            world = muster.join()
            print(world.job_keys.add("runs", 1))
            world.leave()
    """
    env = {"MUSTER_ADDR": store.addr, "WORLD_SIZE": 1, "MASTER_ADDR": "::1", "MASTER_PORT": 1}
    runs = [env, env, env | {"TORCHELASTIC_RESTART_COUNT": 1}]
    counts = [processes.python(source, env=each).finish().out.split() for each in runs]
    assert counts == [["1", "2"], ["1", "2"], ["3", "4"]]


def test_the_workers_of_two_scheduler_jobs_form_no_world(processes, store):
    def start(job, rank):
        env = slurm(job, SLURM_PROCID=rank) | {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job"}
        return processes.python("import muster; muster.join().leave()", env=env)

    first = start(41, 0)
    store.wait_for_job("job", lambda job: job["waiting"])
    assert "is not of the same job" in start(42, 1).finish(1).err
    start(41, 1).finish()
    first.finish()


NODE = """
import muster
world = muster.join()
print(world.node_count, world.split_node().size)
world.leave()
"""


@pytest.mark.parametrize(
    ("machines", "names", "expected"), [(2, "aaaa", "2 2"), (1, "abcd", "1 4")]
)
def test_a_node_is_a_machine_s_network_whatever_it_is_called(
    processes, network, start_store, machines, names, expected
):
    hosts = [network.add_host() for _ in range(machines)]
    start_store("--insecure", listen=["0.0.0.0:29600"], via=hosts[0][1])
    env = {"MUSTER_ADDR": hosts[0][0], "MUSTER_JOB": "job", "WORLD_SIZE": 4}
    workers = [
        processes.start(
            *hosts[i % machines][1],
            *("unshare", "--uts", "sh", "-c", 'hostname "$0"; exec "$@"', name),
            *(sys.executable, "-c", NODE),
            env=env,
        )
        for i, name in enumerate(names)
    ]
    assert lines(*(worker.finish() for worker in workers)) == [expected] * 4


def test_topology_labels_that_differ_in_case_or_spaces_are_one(node):
    labels = {"a": "spine1/rack2", "b": "Spine1 / Rack 1", "c": "SPINE1/rack2", "d": "spine1/rack1"}
    nodes = [
        node(host, "--nnodes=4", script="echo $RANK", env={"MUSTER_TOPOLOGY": label})
        for host, label in labels.items()
    ]
    assert [each.finish().out for each in nodes] == ["2\n", "0\n", "3\n", "1\n"]


# ---- Pairs of launches, drawn at random ----

# Each worker tells whose key it finds among the job's. In a mixed world it would hold others up.
PROBE = f"""#!/bin/sh
{PRELUDE}
found=$({STORECTL} get owner 2>/dev/null)
echo "ran, after ${{found:-nobody}}"
await "$LAUNCH.may-write"
{STORECTL} set owner "$LAUNCH"
echo written
await "$LAUNCH.may-end"
"""


@dataclass(frozen=True)
class Launch:
    nodes: int
    name: str | None
    private: bool
    user: tuple = ()
    program: str = "train"
    scheduler: tuple = ()
    pinned: bool = False

    def start(self, launchers, store, port, tag, index):
        flags = [f"--nnodes={self.nodes}", "--max-restarts=1"]
        flags += [f"--rdzv-id={self.name}"] * bool(self.name) + [
            f"--node-rank={index}"
        ] * self.pinned
        flags += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
        env = {"LAUNCH": tag, "MUSTER_LEASE": 1, **dict(self.scheduler)}
        env |= {} if self.private else {"MUSTER_ADDR": store.addr}
        return launchers.start(*flags, f"./{self.program}", env=env, via=self.user, host="host")


def draw_scheduler(rng, job, nodes):
    hosts = " ".join(f"n{i} 8" for i in range(nodes))
    kinds = [
        (slurm(job, nodes), {"SLURM_JOB_ID": job + 1, "SLURM_RESTART_COUNT": rng.randint(0, 2)}),
        (slurm(job, 2 * nodes, tasks=nodes), {"SLURM_STEP_ID": 1}),
        ({"LSB_JOBID": job, "LSB_JOBINDEX": 1, "LSB_MCPU_HOSTS": hosts}, {"LSB_JOBINDEX": 2}),
        ({"PBS_JOBID": f"{job}[1]", "PBS_NUM_NODES": nodes}, {"PBS_JOBID": f"{job}[2]"}),
        ({"MUSTER_SCHEDULER_JOB": "one"}, {"MUSTER_SCHEDULER_JOB": "two"}),
    ]
    ours, change = rng.choice(kinds)
    return tuple(ours.items()), tuple((ours | change).items())


def draw_pair(rng, number, job):
    """Two launches that are alike but for one thing, which makes them unrelated."""
    nodes = rng.choice([1, 2, 2])
    first = Launch(nodes, rng.choice([None, f"job{number}"]), private=rng.random() < 0.3)
    ours, theirs = draw_scheduler(rng, job, nodes)
    difference = rng.choice(["user", "program", "scheduler", "scheduler"])
    if difference == "scheduler":
        first = replace(first, scheduler=ours, pinned=rng.random() < 0.3)
        return first, replace(first, scheduler=theirs)
    first = replace(first, scheduler=rng.choice([(), ours]))
    change = {"user": OTHER_USER} if difference == "user" else {"program": "evaluate"}
    return first, replace(first, **change)


def outcome(launcher):
    """Waits until its worker has run or it has ended, and returns whose key that found, or None."""
    try:
        return launcher.wait_for_output(r"^ran, after (.*)")[1]
    except AssertionError:
        assert launcher.returncode == 1, launcher.report()
        return None


@pytest.mark.parametrize("seed", range(2))
def test_unrelated_launches_share_nothing(launchers, store, seed):
    rng = random.Random(seed)
    for name in ("train", "evaluate"):
        launchers.write(name, PROBE, 0o755)
    for number in range(10):
        job = 100 * launchers.slurm_job_id + 10 * number
        first, second = draw_pair(rng, number, job)
        timing = rng.choice(["forming", "running", "running", "finished", "killed"])
        print(json.dumps([number, timing, repr(first), repr(second)]))
        check_pair(launchers, store, f"{number}", first, second, timing)


def check_pair(launchers, store, number, first, second, timing):
    port = launchers.reserve_port()
    tags = f"first{number}", f"second{number}"

    def start(launch, indexes):
        return [launch.start(launchers, store, port, tags[launch is second], i) for i in indexes]

    def finish(tag, nodes):
        launchers.release(f"{tag}.may-write")
        launchers.release(f"{tag}.may-end")
        for each in nodes:
            assert each.finish().out.count("ran") == 1, "it was restarted, or never ran"

    if timing == "forming" and first.nodes == 2:
        ours = start(first, [0])
        ours[0].wait_for_output("1 of 2 nodes joined")
        (stranger,) = start(second, [1])
        stranger.wait_for_output("same job|another job|1 of 2 nodes joined")
        ours += start(first, [1])
        assert [outcome(each) for each in ours] == ["nobody"] * 2
        finish(tags[0], ours)
        stranger.terminate()
        assert stranger.finish(None).returncode != 0
        assert stranger.out == ""
        return

    ours = start(first, range(first.nodes))
    assert [outcome(each) for each in ours] == ["nobody"] * first.nodes
    launchers.release(f"{tags[0]}.may-write")
    for each in ours:
        each.wait_for_output("written")
    if timing == "finished":
        finish(tags[0], ours)
    elif timing == "killed":
        for each in ours:
            each.kill()
            each.wait()
        launchers.wait_until_none_alive()
    theirs = start(second, range(second.nodes))
    found = {outcome(each) for each in theirs}
    if timing in ("finished", "killed"):
        # A name that the user gave keeps its keys for whatever runs under it next.
        assert found == {tags[0] if first.name and not first.private else "nobody"}
    else:
        assert found in ({None}, {"nobody"})
        finish(tags[0], ours)
    if found != {None}:
        finish(tags[1], theirs)


def test_a_newer_attempt_takes_over_a_private_store(launchers):
    flags = "--nnodes=2", f"--rdzv-endpoint=127.0.0.1:{launchers.reserve_port()}", "--rdzv-id=job"

    def start_step(step):
        env = slurm(launchers.slurm_job_id, step=step) | {"MUSTER_ATTEMPT": step}
        return [launchers.start(*flags, script=HOLD, host=host, env=env) for host in "ab"]

    old = start_step(0)
    for launcher in old:
        launcher.wait_for_output("^ready")
    new = start_step(1)
    for launcher in new:
        launcher.wait_for_output("^ready")
    launchers.release("go")
    for launcher in new:
        launcher.finish()
    for launcher in old:
        assert "attempt 1 of the job has taken over" in launcher.finish(1).err
