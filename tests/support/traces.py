"""Workers that record when they run, and what their records show."""

import itertools
from dataclasses import dataclass

# Ten times a second it notes the time, and forks nothing. It exits with the code in the file `end`.
TRACING_WORKER = (
    "bash",
    "-c",
    """
    exec >"trace.$MUSTER_HOST.$$.$RANK.$TORCHELASTIC_RESTART_COUNT" 3<>idle
    trap 'echo TERM; exit 143' TERM
    while echo "${EPOCHREALTIME/,/.}"; ! [[ -s end ]]; do read -rt 0.1 -u 3; done
    echo END; read -r code <end; exit "$code"
    """,
)


@dataclass
class Trace:
    host: str
    pid: int
    rank: int
    restarts: int
    times: list[float]
    got_sigterm: bool
    saw_the_end: bool


def read_traces(folder):
    """Of every worker that has run there, in the order of their starts."""
    traces = []
    for path in folder.glob("trace.*"):
        _, host, *numbers = path.name.split(".")
        words = path.read_text().split("\n")[:-1]
        if times := [float(word) for word in words if word[0].isdigit()]:
            traces.append(Trace(host, *map(int, numbers), times, "TERM" in words, "END" in words))
    return sorted(traces, key=lambda trace: trace.times[0])


def overlaps(traces):
    """Gives each worker that ran after its rank's next holder had started, with those times."""
    for earlier, later in itertools.combinations(traces, 2):
        if earlier.rank == later.rank and earlier.times[-1] > later.times[0]:
            yield earlier, [time for time in earlier.times if time > later.times[0]]
