"""abort, evict and rm."""

import contextlib
import json
import resource
import signal

import pytest

import muster
from support import stuck, wait_until
from support.durable import DurableStore

REFUSED, USAGE, ABSENT, NO_STORE = 1, 2, 3, 4
LAST_PAUSES = [["step"]] * 3 + [["pause", "step"]]


def test_abort_ends_every_launcher_with_the_reason_and_no_restart(processes, store):
    job = stuck.start_job(processes, store, "job", LAST_PAUSES, "--max-restarts=3")
    assert store.ctl("abort", "job", "--reason", "bad loss").out == 'aborted job "job"\n'
    job.signal_rank(3, signal.SIGUSR2)
    job.finish(code=1)
    assert all("by an operator (bad loss)" in launcher.err for launcher in job.launchers)
    assert (store.job("job")["state"], store.job("job")["generation"]) == ("aborted", 1)
    assert "is not running" in store.ctl("abort", "job", code=REFUSED).err


def test_abort_turns_away_a_job_that_is_still_forming(processes, store):
    launcher = stuck.start_node(processes, store, "job", [], 0)
    store.wait_for_job("job", lambda job: job["waiting"])
    store.ctl("abort", "job")
    assert "stopped by an operator" in launcher.finish(code=1).err


def test_a_spare_replaces_an_evicted_host_and_no_restart_is_spent(processes, store, screen):
    job = stuck.start_job(processes, store, "job", LAST_PAUSES)
    spare = stuck.start_node(processes, store, "job", [["step"]] * 4, 2)
    store.wait_for_job("job", lambda job: job["waiting"])
    assert screen("members")[-1] == "node2 - spare"
    evicted = store.ctl("evict", "job", "node1", "--reason=bad memory")
    assert evicted.out == 'evicted ranks 2-3 from job "job"\n'
    assert "evicted by an operator (bad memory)" in job.launchers[1].finish(code=1).err
    spare.finish()
    job.launchers[0].finish()
    status = store.job("job")
    assert (status["state"], status["generation"], status["restarts"]) == ("succeeded", 2, 0)
    events = json.loads(store.ctl("events", "--json").out)["events"]
    kinds = [event["kind"] for event in events if event["kind"] != "joined"]
    assert kinds == ["formed", "evicted", "lost", "restart", "formed", "recovered", "succeeded"]


def test_each_intervention_outlasts_a_crash_of_the_store(processes, tmp_path):
    with contextlib.closing(DurableStore(processes, tmp_path / "data")) as store:
        job = stuck.start_job(processes, store, "job", LAST_PAUSES, "--max-restarts=1")
        job.launchers[1].send_signal(signal.SIGSTOP)
        store.crash_and_restart()  # So that no farewell waits in its socket.
        store.ctl("evict", "job", "node1")
        store.crash_and_restart()
        job.launchers[1].send_signal(signal.SIGCONT)
        assert "evicted by an operator" in job.launchers[1].finish(code=1).err
        status = store.wait_for_job("job", lambda job: job["waiting"])
        assert status["diagnosis"]["summary"].endswith("from node0; not back: node1")

        store.ctl("abort", "job", "--reason=no spare")
        assert "no spare" in job.launchers[0].finish(code=1).err
        store.crash_and_restart()
        status = store.job("job")
        assert (status["state"], "no spare" in status["cause"]) == ("aborted", True)

        store.ctl("rm", "job", "--force")
        # The emptied job lasts until storectl's own goodbye, which has no reply, is on disk.
        wait_until(lambda: store.job("job") is None, "the end of storectl's session")
        store.crash_and_restart()
        assert store.status()["jobs"] == []


def test_a_full_journal_is_the_culprit_and_refuses_interventions(processes, tmp_path):
    def limit(size):
        resource.prlimit(store.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with contextlib.closing(DurableStore(processes, tmp_path / "data")) as store:
        job = stuck.start_job(processes, store, "job", LAST_PAUSES)
        stuck.wait_for_diagnosis(store, "job", "waiting", "3", blocked=3)
        limit(8192)
        wait_until(lambda: "cannot write" in store.ctl("--job=job", "set", "k", "", code=None).err)
        job.signal_rank(3, signal.SIGUSR2)
        stuck.wait_for_diagnosis(store, "job", "stuck", "", blocked=0)
        lines = store.ctl("status").out.splitlines()
        assert "is stuck: it waits for the store, which cannot write" in lines[0]
        assert lines[-1].startswith("the store takes no changes: the data folder")
        assert "a store that takes no changes" in store.ctl("doctor", code=REFUSED).out
        for words in ["hold"], ["evict", "node1"], ["abort"]:
            assert (
                "nothing was changed" in store.ctl(words[0], "job", *words[1:], code=NO_STORE).err
            )
        assert "cannot write" in store.ctl("rm", "job", "--force", code=1).err
        limit(resource.RLIM_INFINITY)
        job.finish()


def test_evicting_one_rank_leaves_the_others_to_carry_on(store, worlds):
    ranks = worlds(2)
    assert json.loads(store.ctl("evict", "job", "--rank=1", "--json").out)["ranks"] == "1"
    with pytest.raises(muster.PeerLost, match=r"rank 1 .* got evicted by an operator"):
        ranks[0].barrier("b")
    assert ranks[0].shrink().size == 1
    with pytest.raises(muster.Error, match="evicted"):
        ranks[1].get("key")


def test_rm_spares_a_job_with_clients_unless_forced(store, worlds):
    (world,) = worlds(1)
    world.job_keys.set("key", b"value")
    assert "1 client; " in store.ctl("rm", "job", code=REFUSED).err
    assert world.job_keys.get("key") == b"value"
    assert store.ctl("rm", "job", "--force").out == 'removed job "job"\n'
    with pytest.raises(muster.Error, match="removed by an operator"):
        world.get("key")
    assert store.status()["jobs"] == []
    store.ctl("--job=job", "get", "key", code=ABSENT)


@pytest.mark.parametrize(
    ("words", "code", "complaint"),
    [
        *(
            ([verb, "typo"], ABSENT, 'no job named "typo"')
            for verb in ("hold", "release", "abort", "rm")
        ),
        (["evict", "typo", "node"], ABSENT, 'no job named "typo"'),
        (["evict", "job", "nod"], ABSENT, 'no member on host "nod"'),
        (["evict", "job", "--rank", "1"], ABSENT, "no member with rank 1"),
        (["evict", "job"], USAGE, "evict JOB HOST"),
        (["evict", "job", ""], USAGE, "evict JOB HOST"),
        (["evict", "job", "node", "--rank=0"], USAGE, "evict JOB HOST"),
        (["evict", "job", "--rank=-1"], USAGE, "--rank"),
        (["hold", "job", "--for=0"], USAGE, "above 0"),
        (["abort"], USAGE, "name the job"),
        (["abort", "job", "--job=other"], USAGE, "name it once"),
    ],
)
def test_a_slip_changes_nothing(store, worlds, words, code, complaint):
    (world,) = worlds(1)
    assert complaint in store.ctl(*words, code=code, env={"MUSTER_JOB": "job"}).err
    world.barrier("b")
    assert [(job["name"], job["hold_ms"]) for job in store.status()["jobs"]] == [("job", 0)]
