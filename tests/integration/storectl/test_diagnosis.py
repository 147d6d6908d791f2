"""What an operator sees in the terminal when real processes are stuck."""

import re
import signal

from support import stuck


def test_a_stopped_rank_is_named_and_the_job_goes_on_afterwards(processes, store, screen):
    job = stuck.stopped_rank(processes, store)
    assert screen("status")[:2] == [
        'job "stopped" is stuck: barrier "step" has waited T for rank 3 (node1, stopped)',
        "look at node1 rank 3 stopped",
    ]
    assert screen("members") == [
        "HOST RANKS STATE",
        "node0 0-1 waiting",
        "node1 3 stopped, culprit",
        "node1 2 waiting",
    ]
    job.signal_rank(3, signal.SIGCONT)
    job.signal_rank(3, signal.SIGUSR2)
    job.finish()
    assert screen("status")[0].startswith('job "stopped": succeeded')


def test_a_killed_node_is_named(processes, store, screen):
    stuck.killed_node(processes, store)
    assert screen("status")[:2] == [
        'job "killed" is stuck: barrier "step" has waited T for ranks 2-3 '
        "(all of node1, disconnected for T)",
        "look at node1 ranks 2-3 disconnected for T",
    ]
    store.ctl("evict", "killed", "node1")
    assert screen("status")[0].endswith("(failed): ranks 2-3 (node1) got evicted by an operator")


def test_crossed_barriers_are_shown_as_a_cycle_and_the_odd_rank_is_named(processes, store, screen):
    stuck.crossed_barriers(processes, store)
    headline, culprit, advice, *_ = screen("status")
    assert headline.startswith('job "crossed" is deadlocked: ')
    cycle = headline.replace(" has waited T", "")
    assert '"eval" for rank 2 (node1), which waits in barrier "save"' in cycle
    assert re.search(r'"save" for ranks 0-1,3 \(.*\), which wait in barrier "eval"', cycle)
    assert culprit == "look at node1 rank 2 waiting"
    assert "same order" in advice
