"""Real frameworks report on two nodes what they do under torchrun: `./dev campaign frameworks`."""

import pytest

from frameworks.cluster import (
    MUSTER_RUN,
    PLAIN_JOBS,
    PORT,
    SLOW,
    TORCHRUN,
    either_line,
    from_ranks,
    hook_or_none,
    results,
)
from support import wait_until
from support.installed import installed

LIGHTHOUSE_PORT = PORT + 10


@pytest.fixture
def newest():
    return installed("frameworks") / "bin/python"


@pytest.fixture
def compare(new_cluster, once, newest, launcher, line):
    """Runs a script under torchrun and under the test's launcher, and returns the equal reports."""

    def compare(*words):
        expected = once((line, *words), lambda: new_cluster(newest).run(TORCHRUN, line, *words))
        assert new_cluster(newest).run(launcher, line, *words) == expected
        return expected

    return compare


@hook_or_none
@either_line
@pytest.mark.parametrize("environment", ["frameworks", "oldest-torch"], ids=["newest", "oldest"])
def test_ddp_resumes_after_a_restart(new_cluster, once, environment, line, launcher):
    python = installed(environment) / "bin/python"
    flags = ["--max-restarts=1"]

    def under_torchrun():
        cluster = new_cluster(python)
        if environment == "oldest-torch":
            # Its c10d rendezvous closes when a node comes back to restart.
            return cluster.run(TORCHRUN, "static", "ddp.py", flags=flags)
        # Restarted workers race with their predecessors' addresses in the store that torchrun
        # keeps. Only on a c10d line can it be told to keep none.
        cluster.env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = 1
        return cluster.run(TORCHRUN, "c10d", "ddp.py", flags=flags)

    expected = once(environment, under_torchrun)
    assert expected.keys() == from_ranks(2, "ddp")
    assert all(report.startswith("from step 4 ") for report in expected.values())
    assert new_cluster(python).run(launcher, line, "ddp.py", flags=flags) == expected


@hook_or_none
@either_line
@pytest.mark.parametrize("job", PLAIN_JOBS)
def test_plain_pytorch(compare, job):
    assert compare("plain.py", job).keys() == from_ranks(2, job)


@hook_or_none
def test_a_script_repeats_its_line_s_address(new_cluster, once, newest, launcher):
    def run(launcher):
        cluster = new_cluster(newest)
        url = f"--init-method=tcp://{cluster.addresses[0]}:{PORT}"
        return cluster.run(launcher, "static", "plain.py", url, "pipeline")

    expected = once("url", lambda: run(TORCHRUN))
    assert expected.keys() == from_ranks(2, "pipeline")
    assert run(launcher) == expected


@hook_or_none
@either_line
@pytest.mark.parametrize("framework", ["trainer", "accelerate", "lightning", "deepspeed"])
def test_framework(compare, framework):
    reports = compare(f"with_{framework}.py")
    assert reports.keys() == from_ranks(2, framework)
    # A framework that does not recognise its launcher trains alone on each node.
    assert all(report.startswith("of 2 ") for report in reports.values())


@pytest.mark.parametrize("framework", ["ddp", "trainer", "lightning"])
def test_warm_and_cold_restarts_reach_the_same_bits(new_cluster, newest, framework):
    def run(*flags):
        cluster = new_cluster(newest)
        words = MUSTER_RUN, "static", "restarted.py", framework
        launchers = cluster.start(*words, flags=["--max-restarts=1", *flags])
        for launcher in launchers:
            launcher.wait_for_output("trained", SLOW)
        if flags:
            cluster.wait_until_warm()
        cluster.release("fail")
        return results(launchers)

    cold, warm = run(), run("--warm")
    for rank in range(2):
        assert warm["losses", rank] == cold["losses", rank] != ""
        assert int(warm["imports", rank]) < int(cold["imports", rank]) / 10


def start_replicas(cluster, launcher, line, groups, flags=()):
    """Starts torchft's lighthouse and a job for each group of nodes. Returns their launchers."""
    lighthouse = ("torchft_lighthouse", "--min_replicas=2", f"--bind=0.0.0.0:{LIGHTHOUSE_PORT}")
    cluster.start_on(0, *lighthouse).wait_for_output("Lighthouse listening", SLOW)
    cluster.env["TORCHFT_LIGHTHOUSE"] = f"http://node0:{LIGHTHOUSE_PORT}"
    started = []
    for group, nodes in enumerate(groups):
        options = {"flags": flags, "nodes": nodes, "port": PORT + 100 * group}
        started += cluster.start(launcher, line, "with_torchft.py", group, **options)
    return started


APART, TOGETHER = ((0,), (1,)), ((0, 1), (0, 1))


@hook_or_none
@either_line
@pytest.mark.parametrize("groups", [APART, TOGETHER], ids=["apart", "together"])
def test_torchft(new_cluster, once, newest, groups, line, launcher):
    expected = once(
        (line, groups), lambda: results(start_replicas(new_cluster(newest), TORCHRUN, line, groups))
    )
    assert expected.keys() == from_ranks(sum(map(len, groups)), "torchft")
    assert all(report.startswith("of 2 ") for report in expected.values())

    cluster = new_cluster(newest)
    # On the same nodes, the other group's ranks are the job's user on the job's nodes.
    hosts = ",".join(f"{address}/32" for address in cluster.addresses)
    flags = [f"--master-allow={hosts}"] if groups == APART else []
    assert results(start_replicas(cluster, launcher, line, groups, flags)) == expected


@either_line
def test_a_refused_replica_is_told_the_flag(new_cluster, newest, line):
    launchers = start_replicas(new_cluster(newest), MUSTER_RUN, line, APART)

    def errors():
        return "".join(launcher.err for launcher in launchers)

    def settled():
        return "--master-allow" in errors() or all(each.poll() is not None for each in launchers)

    wait_until(settled, "a refusal", SLOW)
    assert "--master-allow" in errors()
