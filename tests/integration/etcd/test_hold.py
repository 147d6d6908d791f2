"""An operator's hold across a change of leader."""

import signal

from support import stuck


def test_the_next_leader_keeps_the_hold_and_can_release_it(etcd, start_stores, processes):
    stores = start_stores(etcd, 2, lease=1)
    steps = [["pause", ["step", 0.1]]] + [["pause"]] * 3
    job = stuck.start_job(processes, stores, "job", steps)
    first = stores.leader()
    first.ctl("hold", "job")
    job.launchers[0].wait_for_output("an operator holds the job")
    job.signal_rank(0, signal.SIGUSR2)
    first.wait_for_job("job", lambda job: job["waits"])

    first.kill()
    second = stores.leader(other_than=first)
    status = second.wait_for_job(
        "job", lambda job: any(wait["waited_ms"] > 300 for wait in job["waits"])
    )
    assert status["hold_ms"] > 0
    second.ctl("release", "job")
    job.launchers[0].wait_for_output(r'barrier "step" timed out .* waiting for ranks 1-3')
