"""MASTER_ADDR and MASTER_PORT: what workers get, and that the job's keys are served there."""

import itertools
import os
import signal
import socket
import subprocess

import pytest

from support import wait_until
from support.launchers import lines, raw_worker, said

# All meet in the store at MASTER_ADDR. Rank 0 also hosts a service on the next port.
MEET = raw_worker("""
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if rank == 0:
        side = socket.create_server(("", port + 1), family=family)
    client = connect_as_worker()
    client.ask(Op.BARRIER, b"hosting", size).take()
    socket.create_connection((host, port + 1)).close()
    client.ask(Op.BARRIER, b"visited", size).take()
    say(host, port, os.environ["MUSTER_HOST"] if rank == 0 else "")
""")
SHOW = "echo $MASTER_ADDR $MASTER_PORT"


def agreed(*nodes):
    """The one address and port that all the workers had, and the name of rank 0's node."""
    printed = [line.split() for line in lines(*(node.finish() for node in nodes))]
    ((host, port),) = {(words[0], int(words[1])) for words in printed}
    (first,) = (words[2] for words in printed if words[2:])
    return host, port, first


@pytest.fixture
def hosts(network):
    """Their addresses, and the words that run a command on each, by name."""
    return {name: network.add_host(name) for name in ("a", "b", "c")}


@pytest.fixture
def start(launchers, hosts):
    def start(name, *words, **options):
        return launchers.start(*words, via=hosts[name][1], host=name, **options)

    return start


@pytest.fixture
def site(hosts, start_store):
    """A standing store on the host "c"."""
    store = start_store("--insecure", listen=["0.0.0.0:29600"], via=hosts["c"][1])
    store.env = {"MUSTER_ADDR": hosts["c"][0], "MUSTER_JOB": "j"}
    return store


@pytest.mark.parametrize("standing", [False, True])
@pytest.mark.parametrize(
    "line", ["--master-addr={} --master-port=29500", "--rdzv-endpoint={}:29500"]
)
@pytest.mark.parametrize("by_name", [False, True])
def test_a_static_line_gets_its_address_and_makes_that_node_the_first(
    hosts, start, site, standing, line, by_name
):
    named = "b" if by_name else hosts["b"][0]
    flags = ("--nnodes=2", "--nproc-per-node=2", *line.format(named).split())
    nodes = [start(name, *flags, *MEET, env=site.env if standing else {}) for name in "ab"]
    assert agreed(*nodes) == (named, 29500, "b")


def test_pins_outrank_the_line_s_address(hosts, start):
    flags = ("--nnodes=2", f"--master-addr={hosts['b'][0]}")
    worker = raw_worker("""
        connect_as_worker().ask(Op.BARRIER, b"all", size).take()
        say(rank, os.environ["MASTER_ADDR"])
    """)
    a = start("a", *flags, "--node-rank=0", "--rdzv-conf=is_host=0", *worker)
    b = start("b", *flags, "--node-rank=1", *worker)
    assert (a.finish().out, b.finish().out) == (f"0 {hosts['b'][0]}\n", f"1 {hosts['b'][0]}\n")


@pytest.mark.parametrize("endpoint", ["a:29400", "b:29400", "c:29600"])
def test_a_c10d_line_gets_the_first_node_and_a_free_port(hosts, start, site, endpoint):
    flags = ("--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint={endpoint}", "--rdzv-id=j")
    host, port, first = agreed(*(start(name, *flags, *MEET) for name in "ab"))
    assert (host, first) == ("a" if endpoint[0] == "a" else hosts["a"][0], "a")
    assert 20000 <= port < 26000


def test_a_static_line_that_names_a_standing_store_gets_the_first_node(hosts, start, site):
    flags = ("--nnodes=2", "--rdzv-endpoint=c:29600", "--rdzv-id=j")
    host, port, first = agreed(*(start(name, *flags, *MEET) for name in "bc"))
    assert (host, first) == (hosts["b"][0], "b")
    assert port != 29600


def test_a_first_node_that_reaches_the_store_on_loopback_gets_a_routable_address(
    hosts, start, site
):
    beside = start(
        "c", "--nnodes=2", "--node-rank=0", *MEET, env=site.env | {"MUSTER_ADDR": ":29600"}
    )
    other = start("a", "--nnodes=2", *MEET, env=site.env)
    assert agreed(beside, other)[::2] == (hosts["c"][0], "c")


def test_a_line_s_loopback_address_is_not_given_to_other_hosts(hosts, start, site):
    flags = ("--nnodes=2", "--master-addr=localhost", "--master-port=29500")
    nodes = [start(name, *flags, *MEET, env=site.env) for name in "ab"]
    assert agreed(*nodes) == (hosts["a"][0], 29500, "a")


def test_the_replacement_of_the_line_s_node_serves_at_its_own_address(hosts, start, site):
    flags = ("--nnodes=2", "--max-restarts=1", f"--master-addr={hosts['a'][0]}")
    worker = raw_worker("""
        connect_as_worker().ask(Op.BARRIER, b"all", size).take()
        say("at", os.environ["MASTER_ADDR"])
        wait_for("never")
    """)
    named, other = (start(name, *flags, *worker, env=site.env) for name in "ab")
    other.wait_for_output(f"^at {hosts['a'][0]}$")
    named.terminate()
    named.finish(143)
    start("c", *flags, "--node-rank=0", *worker, env=site.env)
    other.wait_for_output(f"^at {hosts['c'][0]}$")


@pytest.mark.parametrize("private", [False, True])
def test_each_generation_starts_empty_at_the_line_s_port(hosts, start, site, private):
    flags = ("--nnodes=2", "--max-restarts=1", f"--master-addr={hosts['a'][0]}")
    worker = raw_worker("""
        client = connect_as_worker()
        client.ask(Op.BARRIER, b"count", size).take()
        say(os.environ["MASTER_PORT"], client.ask(Op.ADD, b"count", 0).number())
        client.ask(Op.BARRIER, b"said", size).take()
        sys.exit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
    """)
    nodes = [start(name, *flags, *worker, env={} if private else site.env) for name in "ab"]
    assert lines(*(node.finish() for node in nodes)) == ["29500 2"] * 4


@pytest.mark.parametrize("ending", ["signal", "crash"])
def test_the_first_node_serves_until_the_others_have_saved(launchers, hosts, start, ending):
    worker = raw_worker("""
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        connect_as_worker().ask(Op.BARRIER, b"up", size).take()
        say("up", os.getpid())
        signal.sigwait({signal.SIGTERM})
        if rank == 1:
            say("saving")
            wait_for("go")
            say("saved", connect_as_worker().ask(Op.ADD, b"saved", 1).number())
    """)
    nodes = [start(name, "--nnodes=2", "--master-addr=a", *worker) for name in "ab"]
    first_worker, _ = (int(node.wait_for_output(r"^up (\d+)")[1]) for node in nodes)
    if ending == "signal":
        nodes[0].terminate()
    else:
        os.kill(first_worker, signal.SIGKILL)
    nodes[1].wait_for_output("saving")
    launchers.release("go")
    for node in nodes:
        node.finish(143 if ending == "signal" else 137)
    assert "saved 1" in nodes[1].out


def test_a_node_that_has_died_does_not_hold_up_the_first(launchers, hosts, start, site):
    flags = ("--nnodes=1:2", "--max-restarts=1", "--shutdown-timeout=1h")
    options = {"script": "echo of $WORLD_SIZE; await never", "env": site.env | {"MUSTER_LEASE": 2}}
    first, other = (start(name, *flags, **options) for name in "ab")
    other.wait_for_output("of 2")
    connected = [*hosts["a"][1], "ss", "-Htn", "state", "established", "dst", hosts["b"][0]]
    wait_until(lambda: subprocess.check_output(connected), "its greeting")
    other.send_signal(signal.SIGSTOP)
    first.wait_for_output("of 1")


def test_the_first_node_s_port_is_open_on_its_loopback_too(hosts, start):
    worker = raw_worker("""
        say(RawClient(29500).ask(Op.ADD, b"n", 1).number())
    """)
    assert start("a", f"--rdzv-endpoint={hosts['a'][0]}:29500", *worker).finish().out == "1\n"


def test_a_host_knows_its_own_among_hundreds_of_addresses(hosts, start):
    commands = "".join(f"address add 10.0.{i // 256}.{i % 256} dev lo\n" for i in range(600))
    subprocess.run([*hosts["a"][1], "ip", "-batch", "-"], input=commands, text=True, check=True)
    run = start("a", f"--rdzv-endpoint={hosts['a'][0]}:29500", *MEET)
    assert agreed(run) == (hosts["a"][0], 29500, "a")


@pytest.mark.parametrize("mode", ["relay", "rank0"])
def test_local_addr_is_what_the_others_are_told(start, site, mode):
    flags = ("--nnodes=2", f"--master={mode}")
    nodes = [
        start(name, *flags, f"--local-addr={name}", script="echo $MASTER_ADDR", env=site.env)
        for name in "ab"
    ]
    assert lines(*(node.finish() for node in nodes)) == ["a", "a"]


def test_rank_0_is_given_its_node_s_address_whatever_that_is_called(hosts, start, site, launchers):
    nodes = [
        launchers.start(
            *("--nnodes=2", "--master=rank0"),
            script="echo $MASTER_ADDR",
            via=hosts[name][1],
            host=f"machine-{name}",
            env=site.env,
        )
        for name in "ab"
    ]
    assert lines(*(node.finish() for node in nodes)) == [hosts["a"][0]] * 2


@pytest.mark.parametrize("line", ["--master-addr=fd00::2", "--rdzv-endpoint=[fd00::3] --rdzv-id=j"])
def test_ipv6(hosts, start, start_store, line):
    for number, (_, via) in enumerate(hosts.values(), 1):
        add = ("ip", "address", "add", f"fd00::{number}/64", "dev", "eth0", "nodad")
        subprocess.run([*via, *add], check=True)
    start_store("--insecure", listen=["[fd00::3]:29600"], via=hosts["c"][1])
    host, _, first = agreed(*(start(name, "--nnodes=2", *line.split(), *MEET) for name in "ab"))
    assert (host, first) == (("fd00::2", "b") if "master" in line else ("fd00::1", "a"))


@pytest.mark.parametrize("standing", [False, True])
def test_the_tasks_of_srun_share_one_address(start, site, standing):
    def task(rank):
        env = {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}
        env |= {"SLURM_PROCID": rank, "SLURM_LOCALID": rank % 2, "SLURM_NODEID": rank // 2}
        env |= {"MASTER_ADDR": "a", "MASTER_PORT": 29500, **(site.env if standing else {})}
        return start("ab"[rank // 2], "--per-task", *MEET, env=env)

    assert agreed(*map(task, reversed(range(4)))) == ("a", 29500, "a")


def test_one_node_gets_the_port_that_it_names_or_is_told_why_not(launchers):
    port = launchers.reserve_port()
    assert launchers.run(f"--master-port={port}", script=SHOW).out == f"127.0.0.1 {port}\n"
    with socket.create_server(("127.0.0.1", port)):
        run = launchers.run(f"--master-port={port}", script=SHOW)
    assert said(run) == [f"note: port {port} is taken, so MASTER_PORT is {run.out.split()[1]}"]


def test_the_ports_after_a_free_one_are_left_to_the_job(launchers):
    jobs = [launchers.start(script="echo $MASTER_PORT; await go") for _ in range(24)]
    ports = sorted(int(job.wait_for_output(r"^\d+$")[0]) for job in jobs)
    assert min(after - port for port, after in itertools.pairwise(ports)) >= 4


def test_a_node_that_cannot_reach_the_address_says_so_and_runs_on(launchers, hosts, start, site):
    flags = ("--nnodes=2", "--local-addr=192.0.2.99")
    nodes = [start(name, *flags, script="await go", env=site.env) for name in "ab"]
    nodes[1].wait_for_output(r"cannot reach MASTER_ADDR, 192\.0\.2\.99:.*--local-addr")
    launchers.release("go")
    for node in nodes:
        node.finish()


def test_ranks_are_counted_by_role(node):
    script = "echo $RANK $ROLE_NAME $ROLE_RANK/$ROLE_WORLD_SIZE"
    nodes = [
        node(host, "--nnodes=3", f"--role={role}", f"--nproc-per-node={count}", script=script)
        for host, role, count in (("a", "train", 2), ("b", "read", 1), ("c", "train", 1))
    ]
    expected = ["0 train 0/3", "1 train 1/3", "2 read 0/1", "3 train 2/3"]
    assert lines(*(each.finish() for each in nodes)) == expected


@pytest.mark.parametrize("standing", [False, True])
def test_a_store_on_loopback_says_so_while_nodes_are_awaited(launchers, store, standing):
    addr = store.addr if standing else f"localhost:{launchers.reserve_port()}"
    run = launchers.start("--nnodes=2", f"--rdzv-endpoint={addr}", "--rdzv-id=j", "true")
    run.wait_for_output("1 of 2 nodes joined.*listens on loopback only")


def test_a_store_that_others_can_reach_does_not(start):
    run = start("a", "--nnodes=2", "--rdzv-endpoint=a", "--rdzv-conf=join_timeout=0.2", "true")
    assert "1 of 2 nodes joined" in run.finish(1).err
    assert "loopback" not in run.err
