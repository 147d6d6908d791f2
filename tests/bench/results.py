"""Repeats measurements in turns, and keeps them with the verdicts drawn from them."""

import statistics
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from peers import Case, Figures

Key = TypeVar("Key", bound=Hashable)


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


@dataclass
class Results:
    repeats: int
    cases: dict[Case, Series] = field(default_factory=dict)
    others: dict[str, Series] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)

    def interleave(
        self, trials: Mapping[Key, Callable[[], Figures]], times: int = 1
    ) -> dict[Key, Series]:
        """Trials take turns, forth and back, so that drift and order affect all alike.

        Where a small difference decides, `times` multiplies the repeats.
        """
        repeats = self.repeats * times
        series = {key: Series() for key in trials}
        for repeat in range(repeats):
            for key, trial in list(trials.items())[:: -1 if repeat % 2 else 1]:
                label = f"{key}, {key.peer}" if isinstance(key, Case) else key
                print(f"[{repeat + 1}/{repeats}] {label}", file=sys.stderr, flush=True)
                series[key].runs.append(trial())
        return series

    def measure(self, *cases: Case, times: int = 1) -> list[Series]:
        """Cases that were measured before are not measured again."""
        self.cases |= self.interleave({c: c.measure for c in cases if c not in self.cases}, times)
        return [self.cases[case] for case in cases]

    def observe(self, trials: Mapping[str, Callable[[], Figures]], times: int = 1) -> list[Series]:
        series = self.interleave(trials, times)
        self.others |= series
        return list(series.values())

    def judge(self, work: str, measured: str, required: str = "", met: bool | None = None) -> None:
        self.verdicts.append(Verdict(work, measured, required, met))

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
            for case, series in self.cases.items()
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
            "verdicts": [vars(verdict) for verdict in self.verdicts],
            "cases": [{**vars(case), "runs": series.runs} for case, series in self.cases.items()],
            "others": {name: series.runs for name, series in self.others.items()},
        }
