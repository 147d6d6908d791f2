"""Judges a job that has been through its faults.

Every fault heals long before join_timeout, so every job has a way to go on: it can wait.
"""

from dataclasses import dataclass, field

from support.traces import Trace, overlaps

# A suspended node's workers wake with its keeper, which can only then pause them.
WAKING_SECONDS = 1


@dataclass
class Record:
    """Times are by the wall clock, as in the traces."""

    told_to_end: float = float("inf")
    exits: dict[str, tuple[float, int]] = field(default_factory=dict)  # When and how, by host.
    wakings: list[tuple[str, float]] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    # Hosts that were out of touch when their job ended, and its private store with it.
    stranded: set[str] = field(default_factory=set)

    def since_waking(self, host, time):
        wakings = [at for each, at in self.wakings if each == host and at <= time]
        return time - max(wakings, default=0)

    def late_runs(self):
        """For each worker that ran beside its successor, how long after its node last woke."""
        return [
            (trace, max(self.since_waking(trace.host, time) for time in times))
            for trace, times in overlaps(self.traces)
        ]


def violations(plan, record):
    codes = {code for host, (_, code) in record.exits.items() if host not in record.stranded}
    first_exit = min((time for time, _ in record.exits.values()), default=float("inf"))
    finishers = sum(trace.saw_the_end for trace in record.traces)
    # A job whose survivors fail too reports its first loss.
    lost_ranks = "--keep-survivors" in plan.shape.flags and finishers < plan.shape.members
    expected = {plan.exit_code, 1} if lost_ranks and plan.exit_code else {plan.exit_code}

    if len(record.exits) < plan.shape.members + plan.shape.spares:
        yield "hung: not every launcher exited"
    if first_exit < record.told_to_end or not finishers:
        yield "lost: it ended before its workers did"
    elif not codes & expected:
        yield f"lost: its workers exited {plan.exit_code}, and its launchers {codes}"
    if len(codes) > 1:
        yield f"unlike exits: {codes}"
    for trace in record.traces:
        if trace.times[0] > first_exit:
            yield f"ran again: {trace.host} started rank {trace.rank} after a launcher had exited"
    for trace, since_waking in record.late_runs():
        if since_waking > WAKING_SECONDS:
            yield f"two holders: {trace.host} ran rank {trace.rank} beside its successor"
