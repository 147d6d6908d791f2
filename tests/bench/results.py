"""Repeats measurements in turns, and keeps them with the verdicts drawn from them."""

import json
import signal
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from peers import PATIENCE, Case, Figures

Trial = Callable[[], Figures]


@dataclass
class Series:
    runs: list[Figures] = field(default_factory=list)

    def __getitem__(self, name: str) -> float:
        """The median."""
        return statistics.median(run[name] for run in self.runs)

    def spread(self, name: str) -> float:
        """Half the range, as a fraction of the median."""
        values = [run[name] for run in self.runs]
        return (max(values) - min(values)) / 2 / self[name]


@dataclass
class Verdict:
    work: str
    measured: str
    required: str = ""
    met: bool | None = None


def duration(seconds: float) -> str:
    if seconds < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(len(row[i]) for row in (head, *rows)) for i in range(len(head))]
    lines = (head, ["-" * width for width in widths], *rows)
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def run_in_time(trial: Trial) -> Figures:
    """A worker that dies leaves its peers waiting, and TCPStore has no deadlines."""
    limit = 5 * PATIENCE

    def give_up(*_: object) -> None:
        raise TimeoutError(f"a run has taken {limit} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(limit)
    try:
        return trial()
    finally:
        signal.alarm(0)


@dataclass
class Results:
    """Each run and each verdict is printed and saved at once, so an interruption loses none."""

    repeats: int
    folder: Path
    machine: str
    cases: list[tuple[Case, Series]] = field(default_factory=list)
    others: dict[str, Series] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)

    def take_turns(self, trials: Sequence[tuple[str, Trial, Series]], times: int) -> None:
        """Forth and back, so that drift and order affect all alike."""
        repeats = self.repeats_for(times)
        for repeat in range(repeats):
            for label, trial, series in trials[:: -1 if repeat % 2 else 1]:
                print(f"[{repeat + 1}/{repeats}] {label}", end="", file=sys.stderr, flush=True)
                series.runs.append(figures := run_in_time(trial))
                took = f": {duration(figures['seconds'])}" if "seconds" in figures else ""
                print(took, file=sys.stderr, flush=True)
                self.save()

    def repeats_for(self, times: int) -> int:
        """Where a small difference decides, `times` asks for more: 2 turns 5 into 9."""
        return (self.repeats - 1) * times + 1

    def measure(self, *cases: Case, times: int = 1) -> list[Series]:
        fresh = {case: Series() for case in cases}
        self.cases += fresh.items()
        self.take_turns(
            [
                (f"{case}, {case.per_connection} a connection, {case.peer}", case.measure, series)
                for case, series in fresh.items()
            ],
            times,
        )
        return list(fresh.values())

    def observe(self, trials: Mapping[str, Trial], times: int = 1) -> list[Series]:
        fresh = {label: Series() for label in trials}
        self.others |= fresh
        self.take_turns([(label, trials[label], fresh[label]) for label in trials], times)
        return list(fresh.values())

    def judge(self, work: str, measured: str, required: str = "", met: bool | None = None) -> None:
        self.verdicts.append(Verdict(work, measured, required, met))
        outcome = "" if met is None else f"; target {required}: {'met' if met else 'MISSED'}"
        print(f"{work}: {measured}{outcome}", flush=True)
        self.save()

    def save(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, text in (
            ("results.json", json.dumps(self.as_json(), indent=1)),
            ("results.md", self.markdown()),
        ):
            draft = self.folder / f"{name}.new"
            draft.write_text(f"{text}\n")
            draft.replace(self.folder / name)

    def markdown(self) -> str:
        cases = [
            (
                str(case),
                case.peer,
                str(case.per_connection),
                f"{duration(series['seconds'])} ±{series.spread('seconds'):.0%}",
                duration(series["server_cpu_seconds"]),
                duration(series["client_cpu_seconds"]),
                f"{series['peak_mb']:.0f} (+{series['added_mb']:.0f})",
                f"{series['bytes_sent_per_rank']:,.0f} + {series['bytes_received_per_rank']:,.0f}",
                f"{series['round_trips']:.2g}",
            )
            for case, series in self.cases
            if series.runs
        ]
        words = {True: "yes", False: "**no**", None: ""}
        verdicts = [(v.work, v.measured, v.required, words[v.met]) for v in self.verdicts]
        head = (
            "Work;Peer;Ranks a connection;Wall;Server CPU;Load CPU;Peak MB;Bytes a rank, out + in"
        )
        tables = [table(("Work", "Measured", "Target", "Met"), verdicts)]
        if cases:
            tables.append(table((*head.split(";"), "Round trips"), cases))
        return "\n\n".join(tables)

    def as_json(self) -> dict[str, object]:
        return {
            "machine": self.machine,
            "repeats": self.repeats,
            "verdicts": [vars(verdict) for verdict in self.verdicts],
            "cases": [{**vars(case), "runs": series.runs} for case, series in self.cases],
            "others": {name: series.runs for name, series in self.others.items()},
        }
