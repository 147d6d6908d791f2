"""Who may use PyTorch's store at MASTER_ADDR, and whose name their waits get."""

import json
import subprocess

import pytest

from support import program, wait_until
from support.launchers import raw_worker

NOBODY = 65534
PORT = 29500

IDLE = raw_worker("""
    client = connect_as_worker()
    client.ask(Op.BARRIER, b"up", size).take()
    say("up")
    wait_for("end")
""")


class Job:
    """Two nodes on a static line, and a third host that is not of the job."""

    def __init__(self, launchers, processes, network):
        self._launchers, self._processes = launchers, processes
        self.hosts = {name: network.add_host(name) for name in ("a", "b", "outsider")}
        self.master = self.hosts["a"][0]

    def start(self, *words):
        line = ("--nnodes=2", f"--master-addr={self.master}", "--rdzv-id=j", *words)
        self.nodes = [self._launchers.start(*line, via=self.hosts[n][1], host=n) for n in "ab"]
        return self.nodes[0]

    def start_idle(self, *flags):
        first = self.start(*flags, *IDLE)
        first.wait_for_output("^up$")
        return first

    def is_served(self, host, user=0, at=None):
        visit = raw_worker(f"""
            import encodings.idna
            os.setuid({user})
            hello = GREETING + request(Op.ADD, b"visits", 1)
            say(not RawClient({PORT}, hello, {at or self.master!r}).was_closed())
        """)
        return self._processes.run(*self.hosts[host][1], *visit).out == "True\n"

    def run_on(self, host, *command, **options):
        return subprocess.run([*self.hosts[host][1], *command], check=True, text=True, **options)

    def status(self):
        command = (program("storectl"), f"--addr={self.master}:{PORT}", "status", "--json", "j")
        return json.loads(self.run_on("a", *command, capture_output=True).stdout)["jobs"][0]

    def finish(self):
        self._launchers.release("end")
        for node in self.nodes:
            node.finish()


@pytest.fixture
def job(launchers, processes, network):
    return Job(launchers, processes, network)


def test_only_the_job_s_user_on_its_nodes_is_served(job):
    first = job.start_idle()
    assert job.is_served("a")
    assert job.is_served("b")
    for host, user, reason in [
        ("outsider", 0, "{}, which is not one of this job's nodes"),
        ("a", NOBODY, f"user {NOBODY} at {{}}"),
        ("b", NOBODY, f"user {NOBODY} at {{}}"),
    ]:
        address = job.hosts[host][0]
        assert not job.is_served(host, user)
        first.wait_for_output(f"it comes from {reason.format(address)}.*--master-allow={address}$")
    job.finish()


@pytest.mark.parametrize(
    ("networks", "served"),
    [("192.0.2.3", True), ("fd00::/8, 192.0.2.0/30", True), ("192.0.2.4/30,::/0", False)],
)
def test_master_allow_admits_other_hosts(job, networks, served):
    job.start_idle(f"--master-allow={networks}")
    assert job.is_served("outsider", NOBODY) == served
    job.finish()


def test_a_lone_node_that_admits_others_gives_an_address_that_they_can_reach(launchers, job):
    flags = ("--master-allow=192.0.2.0/24", f"--master-port={PORT}")
    run = launchers.start(*flags, script="echo $MASTER_ADDR; await end", via=job.hosts["a"][1])
    assert run.wait_for_output(r"\A.+")[0] == job.master
    assert job.is_served("outsider")


@pytest.mark.parametrize("networks", ["node7", "10.0.0.0/33", "10.0.0.0/", "10.0.0"])
def test_a_bad_network_is_a_usage_error(launchers, networks):
    assert "--master-allow: " in launchers.run(f"--master-allow={networks}", "true", code=2).err


def test_a_node_may_come_from_another_of_its_addresses(job):
    for host, number in (("a", 1), ("b", 2), ("outsider", 3)):
        job.run_on(host, "ip", "address", "add", f"198.51.100.{number}/24", "dev", "eth0")
    job.master = "a"
    job.start_idle()
    assert job.is_served("b", at="198.51.100.1")
    assert not job.is_served("b", NOBODY, at="198.51.100.1")
    assert not job.is_served("outsider", at="198.51.100.1")
    job.finish()


def test_behind_nat_the_address_of_a_launcher_counts(job):
    job.run_on("a", "ip", "route", "add", "198.51.100.0/24", "via", job.hosts["b"][0])
    rules = "table ip nat { chain out { type nat hook postrouting priority 100; "
    rules += f"ip daddr {job.master} snat to 198.51.100.2; }}; }}"
    job.run_on("b", "nft", "-f", "-", input=rules)
    job.start_idle()
    assert job.is_served("b")
    assert not job.is_served("outsider")
    job.finish()


def test_a_greeting_without_the_secret_admits_nobody(job, processes):
    job.start_idle()
    pretender = raw_worker(f"""
        from support.wire import MAGIC, field, frame
        greeting = b"\\xc7" + MAGIC + frame(field(1, bytes(16)) + field(2, bytes(16)))
        assert RawClient({PORT}, greeting, {job.master!r}).was_closed()
    """)
    processes.run(*job.hosts["outsider"][1], *pretender)
    assert not job.is_served("outsider")
    job.finish()


def test_waits_are_named_after_their_ranks_on_every_node(job):
    worker = raw_worker("""
        if rank != 3:
            client = connect_as_worker()
        if rank in (0, 2):
            client.ask(Op.WAIT, [b"late"])
        say("up")
        wait_for("end")
    """)
    job.start("--nproc-per-node=2", *worker).wait_for_output("^up$")

    def settled():
        status = job.status()
        waits = [(wait["name"], wait["waiting"], wait["missing"]) for wait in status["waits"]]
        return (waits, status["members"]["never_connected"]) == ([("late", "0,2", "1,3")], "3")

    wait_until(settled, "status to name the ranks")
    job.finish()


def test_a_process_of_several_ranks_waits_under_its_first(launchers, node, store):
    worker = raw_worker("""
        import muster
        if rank == 1:
            early = connect_as_worker().ask(Op.WAIT, [b"before"]).ask(Op.SET, b"parked", b"")
        client = connect_as_worker()
        client.ask(Op.WAIT, [b"parked"]).take()
        world = muster.join(threads=4, thread=3)
        if rank == 2:
            client.ask(Op.WAIT, [b"after"])
        wait_for("never")
    """)
    node("a", "--nproc-per-node=3", *worker)
    job = store.wait_for_job("job", lambda job: len(job["waits"]) == 2 and job["world_size"] == 12)
    assert {wait["name"]: wait["waiting"] for wait in job["waits"]} == {"before": "4", "after": "8"}


def test_a_tool_that_a_worker_runs_waits_under_that_rank(node, store):
    script = f"[ $RANK = 0 ] && await never; {program('storectl')} wait go; true"
    node("a", "--nproc-per-node=2", script=script)
    job = store.wait_for_job("job", lambda job: job["waits"] and job["waits"][0]["name"] == "go")
    assert job["waits"][0]["waiting"] == "1"
