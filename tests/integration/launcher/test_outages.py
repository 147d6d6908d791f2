"""Jobs outlast trouble around them, and no rank has two holders.

A short lease asks for haste, so these scenarios need the default one. They all run at once, each
with a network and a store of its own.
"""

import contextlib
import functools
import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_until
from support.launchers import said
from support.sites import Job, Site
from support.suspension import family, is_stopped
from support.traces import overlaps

LEASE = 10
FIXED = ("--nnodes=2",)
RESTARTS = "--nnodes=2", "--max-restarts=3"
ELASTIC = "--nnodes=1:2", "--max-restarts=3"
SURVIVORS = "--nnodes=2", "--keep-survivors"
NOBODY_IS_HEARD = "the job is paused"
AWAITED = "the job waits for that"

SCENARIOS = {}


def scenario(**cases):
    """Each case is a tuple of arguments, which follow the site."""

    def register(function):
        for case, arguments in (cases or {"": ()}).items():
            name = f"{function.__name__}-{case}".rstrip("-")
            SCENARIOS[name] = functools.partial(play, function, arguments)

    return register


def play(function, arguments, folder):
    with Site(folder) as site:
        try:
            function(site, *arguments)
        except Exception as error:
            error.add_note("\n".join([*(job.report() for job in site.jobs), site.store.log]))
            raise


def work_past_a_lease(job):
    """Returns once every worker has run at a time when a lease from now is over."""
    then = time.time() + LEASE + 1
    wait_until(lambda: all(trace.times[-1] > then for trace in job.traces()), "the workers")


def finish_untouched(job, workers):
    job.end()
    job.finish()
    assert [trace.saw_the_end for trace in job.traces()] == [True] * workers


# ---- Waiting ----


@scenario(
    cut=(Site.cut_store,),
    stalled=(Site.stalled_store,),
    restarted=(Site.restarted_store,),
    slow_disk=(Site.slow_disk,),
)
def an_outage_of_the_store_pauses_no_worker(site, outage):
    for number, flags in enumerate((FIXED, ELASTIC, SURVIVORS)):
        job = site.add_job(*flags, name=f"job{number}")
        job.add_node()
        job.add_node()
    site.add_job(*RESTARTS).start(2, spares=2)
    for job in site.jobs:
        job.wait_for_workers(2)
    with outage(site):
        work_past_a_lease(site.jobs[-1])
    for job in site.jobs:
        job.end()
    for job in site.jobs:
        finish_untouched(job, 2)
        assert "pausing" not in job.report()


@scenario(fixed=(FIXED,), restarts=(RESTARTS,))
def a_stall_of_a_private_store_ends_nothing(site, flags):
    job = site.add_job(*flags, private=True)
    job.start(2)
    with job.stalled_private_store():
        work_past_a_lease(job)
    finish_untouched(job, 2)


@scenario(fixed=(FIXED, 0), elastic=(ELASTIC, 0), survivors=(SURVIVORS, 0), spares=(RESTARTS, 2))
def a_job_that_is_suspended_whole_goes_on(site, flags, spares):
    job = site.add_job(*flags)
    with job.suspended(*job.start(2, spares)):
        site.store.process.wait_for_output(NOBODY_IS_HEARD)
    work_past_a_lease(job)
    finish_untouched(job, 2)


@scenario(standing=(False,), private=(True,))
def a_fixed_job_names_its_silent_node_and_waits(site, private):
    job = site.add_job(*FIXED, private=private)
    heard, silent = job.start(2)
    with job.cut(silent):
        heard.launcher.wait_for_output(f"{silent.name}.*{AWAITED}")
        assert not is_stopped(job.traces(silent)[0].pid)
    heard.launcher.wait_for_output("no longer waits")
    finish_untouched(job, 2)


@scenario()
def a_node_that_reaches_nobody_has_its_workers_paused_and_continued(site):
    job = site.add_job(*RESTARTS)
    heard, silent = job.start(2)
    worker = job.traces(silent)[0].pid
    with job.cut(silent):
        wait_until(lambda: is_stopped(worker), "the pause")
        heard.launcher.wait_for_output(AWAITED)
    wait_until(lambda: not is_stopped(worker), "the end of the pause")
    finish_untouched(job, 2)
    assert "pausing" not in heard.launcher.err


@scenario(fixed=(FIXED,), restarts=(RESTARTS,))
def join_timeout_ends_the_wait_for_all(site, flags):
    job = site.add_job(*flags, f"--rdzv-conf=join_timeout={LEASE + 3}")
    heard, silent = job.start(2)
    with job.cut(silent):
        job.finish(1)
    assert any(silent.name in line and "join_timeout" in line for line in said(heard.launcher))
    assert "its store has been gone" in silent.launcher.err


@scenario(fixed=(FIXED,), restarts=(RESTARTS,))
def a_paused_job_does_not_block_its_rerun(site, flags):
    old, new = site.add_job(*flags), site.add_job(*flags, folder="rerun")
    with old.cut(*old.start(2)):
        site.store.process.wait_for_output(NOBODY_IS_HEARD)
        new.start(2)
    old.finish(1)
    assert [trace.got_sigterm for trace in old.traces()] == [False, False]
    finish_untouched(new, 2)


# ---- Going on without a node ----


@scenario(
    spare=(RESTARTS, 2, 1, Job.cut),
    spare_and_witnesses_in_reach=(RESTARTS, 2, 1, Job.cut_from_store),
    only_node=(("--nnodes=1", "--max-restarts=3"), 1, 1, Job.cut),
    only_node_and_spare_in_reach=(("--nnodes=1", "--max-restarts=3"), 1, 1, Job.cut_from_store),
)
def a_node_that_was_given_up_gets_no_sigterm_and_becomes_a_spare(site, flags, size, spares, cut):
    job = site.add_job(*flags)
    lost = job.start(size, spares)[0]
    with cut(job, lost):
        job.wait_for_workers(2 * size)
    lost.launcher.wait_for_output("standing by")
    job.end()
    job.finish()
    (trace,) = job.traces(lost)
    assert not trace.got_sigterm and not trace.saw_the_end


@scenario()
def an_elastic_job_shrinks_and_takes_its_node_back(site):
    job = site.add_job(*ELASTIC)
    with job.cut(lost := job.start(2)[0]):
        job.wait_for_workers(3)
    job.wait_for_workers(5)
    job.end()
    job.finish()
    assert [(each.got_sigterm, each.restarts) for each in job.traces(lost)] == [(0, 0), (0, 1)]


@scenario(cut=(Job.cut,), heard_but_deaf=(Job.cut_from_store,))
def a_node_that_comes_back_takes_no_rank_from_one_that_cannot_know(site, cut):
    job = site.add_job(*ELASTIC)
    first, second = job.start(2)
    with contextlib.ExitStack() as first_outage:
        first_outage.enter_context(job.cut(first))
        job.wait_for_workers(3)
        with cut(job, second):
            first_outage.close()
            first.launcher.wait_for_output(rf"{second.name}, \w+ for (1[4-9]|[2-9]\d) s")
            assert len(job.traces()) == 3
    job.wait_for_workers(5)
    job.end()
    job.finish()


@scenario()
def a_node_that_wakes_beside_its_successor_kills_its_workers(site):
    job = site.add_job(*RESTARTS)
    with job.suspended(lost := job.start(2, 1)[0]):
        job.wait_for_workers(4)
    lost.launcher.wait_for_output("standing by")
    (trace,) = job.traces(lost)
    assert not trace.got_sigterm and not os.path.exists(f"/proc/{trace.pid}")
    assert all(late.host == lost.name for late, _ in overlaps(job.traces()))


@scenario()
def a_replacement_that_comes_early_waits_for_its_place(site):
    job = site.add_job(*RESTARTS)
    kept, lost = job.add_node("--node-rank=0"), job.add_node("--node-rank=1")
    job.wait_for_workers(2)
    with job.cut(lost):
        lost.launcher.kill()
        replacement = job.add_node("--node-rank=1")
        job.wait_for_workers(4)
    job.end()
    job.finish(nodes=[kept, replacement])
    assert [trace.rank for trace in job.traces(replacement)] == [1]


@scenario(larger=("--nnodes=3",), elastic=("--nnodes=1:2",))
def a_newcomer_with_other_terms_is_refused_alone(site, flag):
    job = site.add_job(*RESTARTS)
    kept, leaving = job.start(2)
    leaving.launcher.terminate()
    kept.launcher.wait_for_output("1 of 2 nodes joined")
    job.add_node(flag).launcher.finish(1)
    replacement = job.add_node()
    job.wait_for_workers(4)
    job.end()
    job.finish(nodes=[kept, replacement])


@scenario()
def the_restart_count_survives_a_newcomer_that_is_first_at_a_restarted_store(site):
    job = site.add_job(*RESTARTS)
    kept, lost = job.start(2)
    os.kill(job.traces(kept)[0].pid, signal.SIGKILL)
    job.wait_for_workers(4)
    lost.launcher.terminate()
    kept.launcher.wait_for_output("(?s)restarting.*restarting.*1 of 2 nodes joined")
    with job.suspended(kept):
        with site.restarted_store():
            newcomer = job.add_node()
        newcomer.launcher.wait_for_output("1 of 2 nodes joined")
    job.wait_for_workers(6)
    assert [trace.restarts for trace in job.traces()] == [0, 0, 1, 1, 1, 1]


# ---- Spares ----


@scenario(success=(0,), failure=(7,), abort=(None,))
def a_spare_learns_how_its_job_ended_while_it_was_away(site, code):
    job = site.add_job(*ELASTIC)
    *members, spare = job.start(2, 1)
    with job.cut(spare):
        work_past_a_lease(job)
        if code is None:
            assert site.ctl("abort", job.name, "--reason", "bad data").returncode == 0
        else:
            job.end(code)
        job.finish(1 if code is None else code, members)
    spare.launcher.finish(members[0].launcher.returncode)
    assert not job.traces(spare)


@scenario()
def a_spare_outlasts_its_join_timeout_in_an_outage(site):
    job = site.add_job(*RESTARTS, f"--rdzv-conf=join_timeout={LEASE + 3}")
    member, _, spare = job.start(2, 1)
    past_its_timeout = time.time() + LEASE + 4
    wait_until(lambda: job.traces(member)[0].times[-1] > past_its_timeout - 5)
    with site.restarted_store():
        wait_until(lambda: job.traces(member)[0].times[-1] > past_its_timeout)
    spare.launcher.wait_for_output("connected to the store again")
    finish_untouched(job, 2)


@scenario()
def a_spare_without_a_keeper_leaves(site):
    job = site.add_job(*RESTARTS)
    *members, spare = job.start(2, 1)
    _, keeper = family(spare.launcher.pid)
    os.kill(keeper, signal.SIGKILL)
    assert "muster-keeper was killed" in spare.launcher.finish(1).err
    job.end()
    job.finish(nodes=members)


# ---- A full journal ----


@contextlib.contextmanager
def full_journal(site):
    pid, unlimited = site.store.process.pid, resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (4096, unlimited))
    assert site.ctl("--job=other", "set", "key", "value").returncode != 0
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))


@scenario(success=(FIXED, 0, 1), failure=(FIXED, 7, 7), restart=(RESTARTS, 7, 7))
def a_full_journal_has_a_deadline_and_is_named(site, flags, workers_code, code):
    job = site.add_job(*flags, f"--rdzv-conf=join_timeout={LEASE}")
    job.start(2)
    with full_journal(site):
        job.end(workers_code)
        job.finish(code)
    for node in job.nodes:
        assert any("taken no changes" in line and "full" in line for line in said(node.launcher))


@scenario()
def a_full_journal_stops_no_worker(site):
    job = site.add_job(*RESTARTS, f"--rdzv-conf=join_timeout={LEASE}")
    job.start(2)
    with full_journal(site):
        work_past_a_lease(job)
    finish_untouched(job, 2)


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """Starts the scenarios that were selected."""
    tests = (item for item in request.session.items if item.path == request.path)
    names = [test.callspec.params["name"] for test in tests]
    with ThreadPoolExecutor(len(names)) as pool:
        yield {
            name: pool.submit(SCENARIOS[name], tmp_path_factory.mktemp("site")) for name in names
        }


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(outcomes, name):
    outcomes[name].result()
