"""What it costs a large job to be scraped and watched."""

import contextlib
import http.client
import json
import select
import time

from peers import BIN, LOAD_CORES, Case, Figures, await_figures, musterd, reserved_port, started
from results import Results, duration

BARRIERS = Case("barrier", "Muster", 131_072, 8)
ROUNDS = 30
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


def time_barriers(watched: bool) -> Figures:
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(reserved_port())
        server = stack.enter_context(musterd("--listen", f"--http=127.0.0.1:{port}"))
        command = [*BARRIERS.command(server), f"--rounds={ROUNDS}", f"--job={JOB}"]
        crowd = stack.enter_context(started(command, LOAD_CORES))
        stack.callback(server.kill)  # First, so that the crowd's ports do not stay in TIME_WAIT.
        if watched:
            watch = [BIN / "storectl", f"--addr={server.addr}", "status", "--watch"]
            terminal = stack.enter_context(started(watch, LOAD_CORES))
            watcher = Watcher(port)
            stack.callback(watcher.connection.close)
            while not select.select([crowd.stdout], [], [], 1 - time.monotonic() % 1)[0]:
                watcher.look()
            if watcher.maps_seen == 0 or terminal.poll() is not None:
                raise RuntimeError("the job was not watched")
        return await_figures(crowd)


def watching(results: Results) -> None:
    alone, watched = results.observe(
        {
            "barriers, unwatched": lambda: time_barriers(False),
            "barriers, watched": lambda: time_barriers(True),
        }
    )
    slowdown = watched["seconds"] / alone["seconds"] - 1
    cpu = watched["server_cpu_seconds"] / alone["server_cpu_seconds"] - 1
    results.judge(
        f"{BARRIERS}, 8 a connection: with a scrape, the page and storectl each second, to without",
        f"{slowdown:+.1%} ({duration(watched['seconds'])} ±{watched.spread('seconds'):.0%} to "
        f"{duration(alone['seconds'])} ±{alone.spread('seconds'):.0%}), the store's CPU {cpu:+.1%}",
        "under 5%",
        slowdown < 0.05,
    )
