"""What an operator sees in the terminal when real processes are stuck."""

import re
import signal

from support import stuck
from support.crowd import Crowd


def without_pids(lines):
    return [re.sub(r" (pids? )?\d+(,\d+)*$", " P", line) for line in lines]


def test_a_stopped_rank_is_named_and_the_job_goes_on_afterwards(processes, store, screen):
    job = stuck.stopped_rank(processes, store)
    assert without_pids(screen("status")[:2]) == [
        'job "stopped" is stuck: barrier "step" has waited T for rank 3 (node1, stopped)',
        "look at node1 rank 3 stopped P",
    ]
    assert without_pids(screen("members")) == [
        "HOST RANKS STATE PIDS",
        "node0 0-1 waiting P",
        "node1 3 stopped, culprit P",
        "node1 2 waiting P",
    ]
    job.signal_rank(3, signal.SIGCONT)
    job.signal_rank(3, signal.SIGUSR2)
    job.finish()
    assert screen("status")[0].startswith('job "stopped": succeeded')


def test_a_killed_node_is_named(processes, store, screen):
    stuck.killed_node(processes, store)
    assert without_pids(screen("status")[:2]) == [
        'job "killed" is stuck: barrier "step" has waited T for ranks 2-3 '
        "(all of node1, disconnected for T)",
        "look at node1 ranks 2-3 disconnected for T P",
    ]
    store.ctl("evict", "killed", "node1")
    assert screen("status")[0].endswith("(failed): ranks 2-3 (node1) got evicted by an operator")


def test_crossed_barriers_are_shown_as_a_cycle_and_the_odd_rank_is_named(processes, store, screen):
    stuck.crossed_barriers(processes, store)
    headline, culprit, advice, *_ = without_pids(screen("status"))
    assert headline.startswith('job "crossed" is deadlocked: ')
    cycle = headline.replace(" has waited T", "")
    assert '"eval" for rank 2 (node1), which waits in barrier "save"' in cycle
    assert re.search(r'"save" for ranks 0-1,3 \(.*\), which wait in barrier "eval"', cycle)
    assert culprit == "look at node1 rank 2 waiting P"
    assert "same order" in advice


def test_a_large_job_with_much_wrong_fits_one_screen(store, screen):
    with Crowd(store, "big", hosts=100, each=64) as crowd:
        crowd.open_mesh("dp=100,tp=64")
        for name in range(5):
            crowd.arrive(f"b{name}", absent=range(64 * 90, 6400))
        for host in range(90, 100):
            crowd.unplug(host)
        store.ctl("hold", "big")
        stuck.wait_for_diagnosis(store, "big", "stuck", "5760-6399", blocked=5760)
        lines = screen("status")
    assert len(lines) <= 24
    assert "for ranks 5760-6399 (5760-5823: all of node90, disconnected" in lines[0]
    assert lines[5].startswith("and 384 more ranks")
