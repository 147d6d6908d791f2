"""--hostfile, through the real ssh to real sshd processes. It needs none of the frameworks."""

import json
import os
import pty
import shutil
import signal
import sys
from pathlib import Path

import pytest

from support import program, wait_until
from support.launchers import lines, raw_worker, said, wait_for_lines
from support.mpi import TRANSPORTS, compile_program, sums
from support.paths import SANITIZED
from support.security import Secret
from support.sshd import SshCluster

UP = "echo up $WORLD_SIZE; await go"


@pytest.fixture
def cluster(processes, network, tmp_path_factory):
    cluster = SshCluster(processes, network, tmp_path_factory.mktemp("ssh"))
    yield cluster
    try:
        wait_until(cluster.is_idle, "the nodes to run nothing but sshd")
    finally:
        cluster.crash()


@pytest.fixture
def start(cluster, launchers):
    """`start(hostfile, ...)` runs muster-run on the login node, with a node for each line."""

    def start(text, *words, env=None, **options):
        while len(cluster.addresses) < len(text.splitlines()):
            cluster.add_node()
        launchers.write("hosts", text)
        env = {"HOME": launchers.folder, **(env or {})}
        return launchers.start("--hostfile=hosts", *words, via=cluster.login, env=env, **options)

    return start


def wait_until_up(front, workers, size):
    wait_for_lines(front, f"\\w+: up {size}", workers)


def test_ranks_follow_the_file_and_share_a_store(start):
    worker = """
        store = socket.create_connection((os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]))
        say(rank, size, socket.gethostname(), os.environ["MASTER_ADDR"])
    """
    front = start("gpu1 slots=2\nroot@gpu0 port=2222\n", *raw_worker(worker)).finish()
    assert lines(front) == [
        "gpu1: 0 3 node1 192.0.2.3",
        "gpu1: 1 3 node1 192.0.2.3",
        "root@gpu0: 2 3 node0 192.0.2.3",
    ]
    assert front.err == ""


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("gpu0 slots=2\ngpu1 slots=1", id="DeepSpeed"),
        pytest.param("gpu0\ngpu1\ngpu0\n", id="a line for each slot"),
        pytest.param("# Ours\ngpu0 slots = 2 max-slots=8\n\ngpu1 # Small\n", id="Open MPI"),
        pytest.param("\ufeffgpu0\tslots=2 \r\n\r\n  gpu1\tslots=1\r\n", id="Windows"),
    ],
)
def test_files_are_read_as_people_write_them(start, text):
    assert lines(start(text, script="echo $RANK").finish()) == ["gpu0: 0", "gpu0: 1", "gpu1: 2"]


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_an_mpi_program_is_one_world(start, tmp_path, library):
    trainer = compile_program(f"mpicc.{library}", tmp_path)
    front = start("gpu0 slots=2\ngpu1", trainer, env=TRANSPORTS).finish()
    assert sorted(line.partition(": ")[2] for line in lines(front)) == sums(2, 1)


def test_this_machine_may_come_first_under_a_name_that_nobody_knows(start, cluster):
    cluster.login += ("sh", "-c", 'hostname unknown && exec "$@"', "sh")
    front = start("localhost\ngpu0", script="echo $RANK $MASTER_ADDR").finish()
    assert lines(front) == ["gpu0: 1 192.0.2.1", "localhost: 0 192.0.2.1"]


def test_a_virtual_environment_need_not_be_active(cluster, launchers, processes):
    venv = launchers.folder / "my venv"
    processes.run(sys.executable, "-m", "venv", "--without-pip", venv)
    for name in "muster-run", "musterd":
        shutil.copy(SANITIZED / "bin" / name, venv / "bin")
    for _ in range(2):
        cluster.add_node()
    launchers.write("hosts", "gpu0\ngpu1\n")
    launchers.write("train.py", "import sys; print(sys.prefix)")
    line = *cluster.login, venv / "bin/muster-run", "--hostfile=hosts", "train.py"
    front = processes.run(*line, cwd=launchers.folder, env={"HOME": launchers.folder})
    assert lines(front) == [f"gpu0: {venv}", f"gpu1: {venv}"]


def test_pytorch_sums_across_hosts_with_the_python_of_this_path(start, launchers):
    launchers.write(
        "train.py",
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))\n"
        "print(int(total))\n"
        "dist.destroy_process_group()\n",
    )
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert lines(start("gpu0\ngpu1", "train.py", env=env).finish()) == ["gpu0: 3", "gpu1: 3"]


def test_text_stays_text_under_every_login_shell(start, cluster, launchers):
    shells = "bash", "tcsh", "fish", "zsh"
    for shell in shells:
        cluster.add_node(shutil.which(shell))
    text = "a  b 'c' \"d\" $(touch ran) `touch ran` \\ ! * ; \n~. é"
    arguments = [text, "", "--", "--hostfile=x", "x" * 100_000]
    launchers.folder /= "my 'folder' $(touch ran)"
    launchers.folder.mkdir()
    worker = """
        import json
        names = "NCCL_DEBUG", "MY_ONE", "UNNAMED", "MUSTER_HOST"
        say(json.dumps([sys.argv[1:], os.getcwd(), [os.environ.get(name) for name in names]]))
    """
    env = {"NCCL_DEBUG": text, "MY_ONE": text, "UNNAMED": 1}
    words = "--export=MY_*", *raw_worker(worker), *arguments
    front = start("gpu0\ngpu1\ngpu2\ngpu3", *words, env=env, host="login").finish()
    expected = [arguments, str(launchers.folder), [text, text, None, None]]
    assert [json.loads(line.partition(": ")[2]) for line in lines(front)] == [expected] * 4
    assert not list(launchers.folder.parent.parent.rglob("ran"))


def test_the_token_guards_the_store_and_is_on_no_command_line(start, cluster, launchers, processes):
    nodes = [cluster.add_node() for _ in range(3)]
    front = start("gpu0\ngpu1", script=f"tr '\\0' '\\n' </proc/$PPID/environ | grep _TOKEN=; {UP}")
    wait_until_up(front, 2, 2)
    (token,) = {line.partition("=")[2] for line in lines(front) if "=" in line}
    assert len(token) == 32
    assert token not in processes.run("ps", "-eww", "-o", "args").out
    status = program("storectl"), "--addr=node0:29500", "status"
    assert "token" in processes.run(*nodes[2], *status, code=None).err
    assert "running" in processes.run(*nodes[2], *status, env={"MUSTER_TOKEN": token}).out
    assert "running" in processes.run(*nodes[1], program("storectl"), "status").out
    launchers.release("go")
    front.finish()


def test_two_jobs_share_the_hosts(start, launchers):
    fronts = [start("gpu0\ngpu1", script=UP) for _ in range(2)]
    for front in fronts:
        wait_until_up(front, 2, 2)
    launchers.release("go")
    for front in fronts:
        front.finish()


def test_the_line_may_name_the_master(start):
    flags = "--master-addr=node0", "--master-port=1234"
    front = start("gpu0\ngpu1", *flags, script="echo $MASTER_ADDR:$MASTER_PORT").finish()
    assert lines(front) == ["gpu0: node0:1234", "gpu1: node0:1234"]


@pytest.mark.parametrize("way", ["variable", "endpoint", "token"])
def test_a_standing_store_serves(start, cluster, start_store, tmp_path, way):
    secret = Secret(tmp_path / "secret")
    guard = ("--token-file", secret.path) if way == "token" else ("--insecure",)
    listen = [f"unix:{tmp_path}/store", "0.0.0.0:29600"]
    store = start_store(*guard, listen=listen, via=cluster.login)
    flags = ["--rdzv-id=llama", *(["--rdzv-endpoint=login:29600"] if way == "endpoint" else [])]
    env = {
        "MUSTER_ADDR": None if way == "endpoint" else "login:29600",
        "MUSTER_TOKEN": secret.token("llama") if way == "token" else None,
    }
    front = start("gpu0\ngpu1", *flags, script="echo $RANK", env=env).finish()
    assert lines(front) == ["gpu0: 0", "gpu1: 1"]
    assert "llama" in store.log


@pytest.mark.parametrize("code", [7, 255])
def test_the_exit_code_is_the_jobs(start, code):
    front = start("gpu0\ngpu1", script=f"[ $RANK = 0 ] && await never; exit {code}").finish(code)
    assert f"gpu0: muster-run: the job failed: rank 1 (node1) exited with code {code}" in front.err


@pytest.mark.parametrize("flags", [(), ("--keep-survivors",)])
def test_a_host_that_finishes_early_stops_nobody(start, flags):
    # The sleep is the work: it outlasts what hosts are given once a job is over.
    front = start("gpu0\ngpu1", *flags, script="[ $RANK = 1 ] || sleep 4; echo $RANK").finish()
    assert (lines(front), front.err) == (["gpu0: 0", "gpu1: 1"], "")


def test_a_failed_worker_restarts_the_job(start):
    script = "[ $RANK$TORCHELASTIC_RESTART_COUNT != 10 ] && echo $TORCHELASTIC_RESTART_COUNT"
    front = start("gpu0\ngpu1", "--max-restarts=1", script=script).finish()
    assert {"gpu0: 1", "gpu1: 1"} <= set(lines(front))


@pytest.mark.parametrize("fault", ["no sshd", "wants a password", "unknown key"])
def test_an_unreachable_host_is_named_and_nothing_starts(start, cluster, fault):
    cluster.add_node()
    cluster.add_node(serves=fault != "no sshd")
    setting = "PubkeyAuthentication no" if "password" in fault else "UserKnownHostsFile /dev/null"
    cluster.configure(f"Host gpu1\n{setting}\n")
    front = start("gpu0\ngpu1", script="echo ran").finish(1)
    assert said(front)[0].startswith("cannot reach gpu1")
    assert front.out == ""


def test_a_silent_host_is_named_while_the_job_waits(start, cluster, network):
    cluster.add_node()
    with network.cut(cluster.addresses["node0"]):
        front = start("gpu0", script="echo ran")
        front.wait_for_output("(waiting for ssh to log in to|cannot reach) gpu0")
        front.send_signal(signal.SIGINT)
        assert front.finish(None).returncode in (1, 130)


def test_an_elastic_job_starts_without_an_unreachable_host(start, cluster):
    cluster.add_node(serves=False)
    flags = "--nnodes=2:3", "--rdzv-conf=last_call_timeout=0"
    front = start("gpu0\ngpu1\ngpu2", *flags, script="echo $WORLD_SIZE").finish()
    assert lines(front) == ["gpu1: 2", "gpu2: 2"]


@pytest.mark.parametrize("how", ["crash", "silence"])
def test_an_elastic_job_outlives_a_host(start, cluster, launchers, network, how):
    flags = "--nnodes=1:2", "--max-restarts=1", "--shutdown-timeout=1"
    script = "echo up $WORLD_SIZE; [ $WORLD_SIZE = 1 ] || await never"
    conf = "--rdzv-conf=last_call_timeout=3"
    front = start("gpu0\ngpu1", *flags, conf, script=script, env={"MUSTER_LEASE": 2})
    wait_until_up(front, 2, 2)
    if how == "crash":
        cluster.crash("node1")
        front.finish()
    else:
        with network.cut(cluster.addresses["node1"]):
            front.finish()
    assert "gpu0: up 1" in lines(front)
    assert any("gpu1" in line for line in said(front))


def test_a_spare_takes_a_lost_hosts_place(start, cluster, launchers):
    flags = "--nnodes=2", "--max-restarts=1"
    front = start("gpu0\ngpu1\ngpu2", *flags, script=UP, env={"MUSTER_LEASE": 2})
    wait_until_up(front, 2, 2)
    front.wait_for_output("standing by as a spare")
    cluster.crash(lines(front)[-1].partition(":")[0].replace("gpu", "node"))
    wait_until_up(front, 4, 2)
    launchers.release("go")
    front.finish()


@pytest.mark.parametrize("lost", [0, 1])
def test_a_job_that_cannot_go_on_is_stopped(start, cluster, lost):
    front = start("gpu0\ngpu1", "--shutdown-timeout=1", script=UP)
    wait_until_up(front, 2, 2)
    cluster.crash(f"node{lost}")
    assert f"gpu{lost}, or ssh to it," in said(front.finish(255))[0]


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP", "SIGTERM", "SIGKILL"])
def test_a_signal_leaves_nothing_running(start, cluster, launchers, name):
    worker = """
        def save(number, _):
            open(f"saved{rank}", "w").write(signal.Signals(number).name)
            sys.exit()
        for number in signal.SIGINT, signal.SIGHUP, signal.SIGTERM:
            signal.signal(number, save)
        os.system("setsid sleep 600 &")
        say("up", size)
        wait_for("never")
    """
    front = start("gpu0\ngpu1", *raw_worker(worker))
    wait_until_up(front, 2, 2)
    number = signal.Signals[name]
    if name == "SIGKILL":
        front.kill()
    else:
        os.killpg(front.pid, number)  # As a terminal does.
    front.finish(-number if name == "SIGKILL" else 128 + number)
    wait_until(cluster.is_idle, "the nodes to be idle")
    launchers.wait_until_none_alive()
    saved = [(launchers.folder / f"saved{rank}").read_text() for rank in range(2)]
    assert saved == [name.replace("KILL", "TERM")] * 2


def test_a_lost_terminal_leaves_nothing_running(start, cluster, launchers):
    window, terminal = pty.openpty()
    attach = 'exec <"$0" >"$0" 2>&1 && exec "$@"'  # A session's leader adopts what it opens.
    cluster.login += ("sh", "-c", attach, os.ttyname(terminal))
    front = start("gpu0\ngpu1", script="touch up$RANK; while :; do echo step; sleep 0.02; done")
    wait_until(lambda: len(list(launchers.folder.glob("up?"))) == 2, "both workers")
    os.close(terminal)
    os.close(window)
    front.finish(128 + signal.SIGHUP)
    wait_until(cluster.is_idle, "the nodes to be idle")


@pytest.mark.parametrize("setting", ["ProxyJump gpu0", "ControlMaster auto\nControlPersist 1"])
def test_a_kill_gets_through_jump_hosts_and_shared_connections(start, cluster, tmp_path, setting):
    cluster.configure(f"Host gpu1\nControlPath {tmp_path}/control\n{setting}\n")
    front = start("gpu0\ngpu1", script=UP)
    wait_until_up(front, 2, 2)
    front.kill()
    wait_until(cluster.is_idle, "the nodes to be idle")


def test_a_second_ctrl_c_kills_and_sigusr1_is_only_forwarded(start):
    worker = """
        for number in signal.SIGINT, signal.SIGUSR1:
            signal.signal(number, lambda number, _: say(signal.Signals(number).name))
        say("up", size)
        wait_for("never")
    """
    front = start("gpu0\ngpu1", "--shutdown-timeout=1h", *raw_worker(worker))
    wait_until_up(front, 2, 2)
    for number in signal.SIGUSR1, signal.SIGINT:
        front.send_signal(number)
        wait_for_lines(front, f"gpu.: {number.name}", 2)
    front.send_signal(signal.SIGINT)
    front.finish(130)


def test_much_output_arrives_whole(start):
    front = start("gpu0\ngpu1", script="seq 300000").finish()
    assert lines(front) == sorted(f"gpu{n}: {i + 1}" for n in range(2) for i in range(300_000))


def test_many_logins_stay_below_one_sshds_limit(start, cluster, launchers):
    """As behind a jump host: all go to one sshd, which has the default MaxStartups."""
    cluster.add_node()
    cluster.configure("Host many*\nHostName node0\n")
    launchers.write("many", "".join(f"many{n}\n" for n in range(32)))
    front = start("", "--hostfile=many", script="echo $RANK").finish()
    assert lines(front) == sorted(f"many{n}: {n}" for n in range(32))
