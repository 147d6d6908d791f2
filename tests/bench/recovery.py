"""From a failure until every rank has finished its next DDP step, on two nodes in namespaces."""

import contextlib
import itertools
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

from peers import BIN, PATIENCE, Figures
from results import Results, duration

sys.path.append(str(Path(__file__).parents[1]))
from support import ROOT, Process, Processes, wait_until
from support.network import Network
from support.reports import Reports
from support.suspension import family, suspended

NODES, PORT = 2, 29500  # Each node has one worker, so that each worker has a core.
SLOW_FAILURES, FAST_FAILURES = 2, 5  # For each job that is started.
WINDOWS, WINDOW_SECONDS = 60, 0.12
SETTLE_SECONDS = 0.4

STATIC = f"--master-addr=node0 --master-port={PORT} --node-rank={{node}}"
ELASTIC = f"--rdzv-backend=c10d --rdzv-endpoint=node0:{PORT} --rdzv-id=bench"
# torchrun at its best. Only its elastic rendezvous takes a waiting node, and that goes on once the
# lost one has missed its heartbeats. The static one is faster after a crash.
HASTE = "--monitor-interval=0.01"
SHORT_LEASE = "--rdzv-conf=keep_alive_interval=1,keep_alive_max_attempt=2"
SPARES_MODULES = "torch,torch._dynamo,torch.distributed.fsdp,transformers.models.gpt2.modeling_gpt2"


def frameworks_python() -> str:
    script = "source scripts/env.sh; source scripts/setup.sh; need_frameworks; echo $MUSTER_DEPS"
    deps = subprocess.check_output(["bash", "-ec", script], cwd=ROOT, text=True).splitlines()[-1]
    return f"{deps}/frameworks/bin/python"


def pss_mb(pids: Sequence[int]) -> float:
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(re.findall(r"^Pss:\s*(\d+)", text, re.M)[0]) for text in rollups) * 1024 / 1e6


def cpu_seconds(pids: Sequence[int]) -> float:
    stats = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in stats) / 1e9


class Job(contextlib.ExitStack):
    """Its first node has the store, and every failure is on another."""

    def __init__(self, python: str, line: str, way: str) -> None:
        super().__init__()
        self._python, self._line, self._way = python, line, way
        self.is_warm = "--warm" in line
        self.nodes: list[Process] = []
        self._hosts = itertools.count()
        self._reports: list[SimpleNamespace] = []

    def start(self) -> None:
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._network = self.enter_context(contextlib.closing(Network()))
        self._reader, self._processes = Reports(self._folder / "reports"), Processes(self._folder)
        self.callback(self._stop)
        # Every name must resolve from the start.
        self._vias = [self._network.add_host(f"node{n}")[1] for n in range(NODES + FAST_FAILURES)]
        for _ in range(NODES):
            self.add_node()
        self.await_steps(since=0)

    def _stop(self) -> None:
        """torchrun's workers have sessions of their own."""
        for pid in [pid for node in self.nodes if node.poll() is None for pid in family(node.pid)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._processes.reap()

    def add_node(self) -> Process:
        node = next(self._hosts)
        launcher, *flags = self._line.format(node=node).split()
        env = {"PYTHON_EXEC": self._python, "PYTHONPATH": BIN.parent / "python"}
        env |= {"OMP_NUM_THREADS": 1, "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": 1}
        env |= {"TMPDIR": self._folder, "MUSTER_MARKER_DIR": self._folder}
        env["PYTHONDONTWRITEBYTECODE"] = None
        command = [BIN / launcher]
        if launcher == "torchrun":
            command = [self._python, "-m", "torch.distributed.run"]
            # With c10d, this keeps restarted workers from their predecessors' addresses.
            env |= {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1, "LOGLEVEL": "INFO"}
        flags += [f"--nnodes={NODES}", "--max-restarts=100"]
        words = *self._vias[node], *command, *flags, Path(__file__).with_name("trainer.py")
        self.nodes.append(self._processes.start(*words, self._way, env=env, cwd=self._folder))
        return self.nodes[-1]

    def reports(self, event: str, since: float) -> list[SimpleNamespace]:
        self._reports += self._reader.read()
        return [each for each in self._reports if each.event == event and each.time > since]

    def wait(self, condition: Callable[[], object], what: str) -> None:
        try:
            wait_until(condition, what, PATIENCE)
        except TimeoutError as error:
            error.add_note("\n".join(node.report() for node in self.nodes))
            raise

    def await_steps(self, since: float) -> float:
        """Returns when the last rank finished its first step in a new process group."""

        def firsts() -> dict[int, SimpleNamespace]:
            return {each.rank: each for each in self.reports("step", since) if each.is_first}

        self.wait(lambda: len(firsts()) == NODES, "every rank's next step")
        self.workers = [each.pid for _, each in sorted(firsts().items())]
        return max(each.time for each in firsts().values())

    def await_standbys(self) -> None:
        def are_ready() -> bool:
            storectl = *self._vias[0], BIN / "storectl", f"--addr=node0:{PORT}", "status", "--json"
            (job,) = json.loads(subprocess.check_output(storectl))["jobs"]
            return sum(node["warm"] for node in job["nodes"] + job["waiting"]) == len(self.nodes)

        def stay_ready() -> bool:
            """A standby is also ready between two imports."""
            were_ready = are_ready()
            time.sleep(SETTLE_SECONDS)
            return were_ready and are_ready()

        if self.is_warm:
            # Standbys give way to workers, and ours would keep every core busy.
            (self._folder / "rest").touch()
            self.wait(stay_ready, "the standbys")
            (self._folder / "rest").unlink()
        time.sleep(SETTLE_SECONDS)

    def standbys(self) -> list[int]:
        """The Python processes that are no workers."""
        everyone = (pid for node in self.nodes for pid in family(node.pid))
        python = Path(self._python).resolve()
        others = (pid for pid in everyone if pid not in self.workers)
        return [pid for pid in others if Path(f"/proc/{pid}/exe").resolve() == python]

    def crash(self) -> float:
        self.await_standbys()
        ordered = time.monotonic()
        os.kill(self.workers[-1], signal.SIGUSR1)
        time.sleep(1)  # To poll would take a core from a fast recovery.
        self.wait(lambda: self.reports("crash", ordered), "the crash")
        crashed = self.reports("crash", ordered)[0].time
        return self.await_steps(crashed) - crashed

    def lose_node(self) -> float:
        self.add_node().wait_for_output("standing by|Rendezvous'ing worker group", PATIENCE)
        self.await_standbys()
        lost = self.nodes.pop(1)
        stopped = time.monotonic()
        lost.terminate()
        time.sleep(1)
        seconds = self.await_steps(stopped) - stopped
        lost.finish(code=None)
        return seconds

    def step_seconds(self, since: float) -> float:
        """The mean."""

        def ends() -> list[float]:
            return [each.time for each in self.reports("step", since) if each.rank == 0]

        self.wait(lambda: len(ends()) > 1, "two steps")
        return statistics.mean(last - first for first, last in itertools.pairwise(ends()))

    def watch_steps(self) -> float:
        since = time.monotonic()
        time.sleep(WINDOW_SECONDS)
        return self.step_seconds(since)


def weigh_standbys(job: Job) -> Figures:
    """Jobs differ by more than 1%, so one job's standbys are frozen and thawed in turns."""
    began = time.monotonic()
    time.sleep(3)
    importing = job.step_seconds(began)
    job.await_standbys()
    standbys = job.standbys()
    used = cpu_seconds(standbys)
    time.sleep(1)
    used, pairs = cpu_seconds(standbys) - used, []
    for _ in range(WINDOWS):
        with suspended(standbys):
            alone = job.watch_steps()
        pairs.append((alone, job.watch_steps()))
    step = statistics.median(alone for alone, _ in pairs)
    return {
        "standby_mb": pss_mb(standbys) / NODES,
        "worker_mb": pss_mb(job.workers) / NODES,
        "standby_cpu_share": used / NODES,
        "step_seconds": step,
        "cost": statistics.median(beside / alone for alone, beside in pairs) - 1,
        "cost_while_importing": importing / step - 1,
    }


def recovery(results: Results) -> None:
    if os.geteuid() != 0:
        results.judge("recovery", "not run: making network namespaces needs root")
        return
    python = frameworks_python()

    def trial(
        line: str,
        fail: Callable[[Job], float],
        times: int,
        way: str = "checkpoint",
        weigh: Callable[[Job], Figures] = lambda _: {},
    ) -> Callable[[], Figures]:
        def run() -> Figures:
            with Job(python, line, way) as job:
                job.start()
                figures, seconds = weigh(job), [fail(job) for _ in range(times)]
            print(f"      {', '.join(map(duration, seconds))}", file=sys.stderr)
            return {**figures, "seconds": statistics.median(seconds)}

        return run

    torchrun, ours = f"torchrun {HASTE}", f"muster-run {ELASTIC}"
    trials = {
        "torchrun": trial(f"{torchrun} {STATIC}", Job.crash, SLOW_FAILURES, "prefix"),
        "torchrun with a node waiting": trial(
            f"{torchrun} {ELASTIC} {SHORT_LEASE}", Job.lose_node, 1
        ),
        "muster-run": trial(ours, Job.crash, SLOW_FAILURES),
        "--warm": trial(f"{ours} --warm", Job.crash, FAST_FAILURES, weigh=weigh_standbys),
        "a warm spare": trial(f"{ours} --warm={SPARES_MODULES}", Job.lose_node, SLOW_FAILURES),
        "one rank": trial(
            f"{ours} --warm --restart-scope=rank", Job.crash, FAST_FAILURES, "rejoin"
        ),
        "the floor": trial(f"{torchrun} {STATIC}", Job.crash, FAST_FAILURES, "regroup"),
    }
    series = results.observe(trials)
    baseline, waiting, cold, warm, spare, rank, floor = (each["seconds"] for each in series)

    def faster(work: str, seconds: float, theirs: float, times: int) -> None:
        measured = f"{theirs / seconds:.3g} times ({duration(seconds)} to {duration(theirs)})"
        required = f"{times} times faster" if times > 1 else "no slower"
        results.judge(work, measured, required, theirs >= times * seconds)

    results.judge("from a crash to every worker's next DDP step: torchrun", duration(baseline))
    faster("`muster-run`", cold, baseline, 1)
    faster("`--warm`", warm, baseline, 20)
    faster(
        "`--warm`, SIGTERM and a warm spare, to torchrun with a node waiting", spare, waiting, 20
    )
    results.judge(
        "`--warm --restart-scope=rank`, to the same steps in running processes",
        f"{rank / floor:.3g} times the floor ({duration(rank)} to {duration(floor)})",
        "under twice",
        rank < 2 * floor,
    )
    standbys = results.others["--warm"]
    results.judge(
        "a node's standbys: PSS, and CPU once they are ready",
        f"{standbys['standby_mb']:.0f} MB, beside its worker's {standbys['worker_mb']:.0f} MB; "
        f"{standbys['standby_cpu_share']:.2%} of a core",
    )
    results.judge(
        f"their cost to a step of {duration(standbys['step_seconds'])}",
        f"{standbys['cost']:+.2%}; {standbys['cost_while_importing']:+.1%} while they import",
        "under 1%",
        standbys["cost"] < 0.01,
    )
