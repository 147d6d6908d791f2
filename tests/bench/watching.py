"""What it costs a large job to be scraped and watched."""

import bisect
import contextlib
import http.client
import itertools
import json
import signal
import statistics
import sys
import time

from peers import BIN, LOAD_CORES, Case, await_figures, musterd, reserved_port, started
from results import Results, duration

BARRIERS = Case("barrier", "Muster", 131_072, 8)
SPELL = 2  # Seconds.
PAIRS_A_REPEAT = 5
JOB = "watched"


class Watcher:
    """Makes the requests of Prometheus and of an open page."""

    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port)
        self.map_id = self.epoch = self.latest = 0
        self.maps_seen = self.looks = 0

    def get(self, path: str) -> bytes:
        self.connection.request("GET", path)
        response = self.connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise RuntimeError(f"{path}: {body!r}")
        return body

    def look(self) -> None:
        self.get("/metrics")
        if self.looks % 5 == 0 and not json.loads(self.get("/api/jobs"))["jobs"]:
            return
        self.looks += 1
        status = self.get(f"/api/status?job={JOB}&map=1&known_map={self.map_id}")
        if rank_map := json.loads(status)["jobs"][0]["map"]:
            self.map_id = rank_map["id"]
            self.maps_seen += len(rank_map["states"]) == BARRIERS.ranks
        events = self.get(f"/api/events?job={JOB}&epoch={self.epoch}&after={self.latest}")
        history = json.loads(events)
        self.epoch, self.latest = history["epoch"], history["latest"]


def rounds_by(ends: list[float], moment: float) -> float:
    """How many rounds were done then, counting the part of the one under way."""
    after = bisect.bisect(ends, moment)
    return after + (moment - ends[after - 1]) / (ends[after] - ends[after - 1])


def watch_in_spells(spells: int) -> list[float]:
    """The rounds done in each spell of one long job. Every other one is watched, the first too."""
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(reserved_port())
        server = stack.enter_context(musterd("--listen", f"--http=127.0.0.1:{port}"))
        command = [*BARRIERS.command(server), "--rounds=100000", "--each-round", f"--job={JOB}"]
        crowd = stack.enter_context(started(command, LOAD_CORES))
        stack.callback(server.kill)  # First, so that the crowd's ports do not stay in TIME_WAIT.
        ends = [await_figures(crowd)["ended_at"]]
        watch = [BIN / "storectl", f"--addr={server.addr}", "status", "--watch"]
        terminal = stack.enter_context(started(watch, LOAD_CORES))
        watcher = Watcher(port)
        stack.callback(watcher.connection.close)
        watcher.look()
        start = time.monotonic()
        for second in range(spells * SPELL):
            watched = second // SPELL % 2 == 0
            terminal.send_signal(signal.SIGCONT if watched else signal.SIGSTOP)
            if watched:
                watcher.look()
            time.sleep(max(0, start + second + 1 - time.monotonic()))
        if watcher.maps_seen < spells or terminal.poll() is not None:
            raise RuntimeError("the job was not watched")
        while ends[-1] <= start + spells * SPELL:
            ends.append(await_figures(crowd)["ended_at"])
    marks = [rounds_by(ends, start + spell * SPELL) for spell in range(spells + 1)]
    return [after - before for before, after in itertools.pairwise(marks)]


def watching(results: Results) -> None:
    """Runs differ by far more than the target, so one run is watched by turns."""
    print("barriers, watched by turns", file=sys.stderr, flush=True)
    rounds = watch_in_spells(2 * PAIRS_A_REPEAT * results.repeats)
    watched, alone = rounds[::2], rounds[1::2]
    losses = [(a - w) / statistics.mean(watched) for w, a in zip(watched, alone, strict=True)]
    slowdown, error = statistics.mean(losses), statistics.stdev(losses) / len(losses) ** 0.5
    results.judge(
        f"{BARRIERS}, 8 a connection: with a scrape, the page and storectl each second, to without",
        f"{slowdown:+.1%} ±{error:.1%} (standard error; {duration(SPELL / statistics.mean(alone))} "
        "without)",
        "under 5%",
        slowdown < 0.05,
    )
