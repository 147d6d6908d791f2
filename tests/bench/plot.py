"""The scaling plot of docs/performance.md."""

from collections import defaultdict
from pathlib import Path

from peers import LEANEST
from results import Results


def draw(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter

    lines: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for case, series in dict(results.cases).items():
        power_of_two = case.ranks.bit_count() == 1
        plain = case.peer in ("Muster", "TCPStore", LEANEST) and case.jobs == 1
        if case.work == "bringup" and plain and power_of_two:
            label = f"{case.peer}, {case.per_connection} a connection"
            lines[label].append((case.ranks, series["seconds"]))

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for label, points in lines.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=label)
    axes.set_xscale("log", base=4)
    axes.set_yscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ranks, _: f"{ranks:,.0f}"))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda seconds, _: f"{seconds:g} s"))
    axes.set(xlabel="Ranks, simulated on loopback", title="From first connect to mesh ready")
    axes.grid(alpha=0.3)
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "muster"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
