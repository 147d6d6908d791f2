"""Runs the jobs on two nodes, plants their faults, and judges what `storectl status` says."""

import contextlib
import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from hangs.job.orders import Mailbox, Order
from hangs.plan import DEADLOCKS, EXCEPTIONS, HEALTHY, MISMATCHES, NODES, RANKS, STALLS
from support import PATIENCE, Processes, Store, program, wait_until
from support.launchers import Launchers
from support.network import Network

SCRIPT = Path(__file__).with_name("job") / "train.py"
PORT = 29400
POLL_SECONDS = 0.4
START_SECONDS = 300
HEALTHY_SECONDS = 10  # Long enough for any finding to show.
STRAGGLER_SECONDS = 25  # Collectives are sampled every 10 s.
ALARMS = "deadlock", "mismatch"


@dataclass(frozen=True)
class Finding:
    kind: str  # The diagnosis's, or "cause" once the generation has failed.
    ranks: frozenset[int]
    text: str


def parse_ranks(text):
    spans = (part.split("-") for part in text.split(",") if part)
    return frozenset(rank for span in spans for rank in range(int(span[0]), int(span[-1]) + 1))


def finding_in(status):
    if cause := status["cause"]:
        named = re.match(r"ranks? ([\d,-]+) ", cause)
        return Finding("cause", parse_ranks(named[1] if named else ""), cause)
    if diagnosis := status["diagnosis"]:
        ranks = parse_ranks(diagnosis["ranks"] or "")
        return Finding(diagnosis["kind"], ranks, diagnosis["summary"])
    return None


def names_the_culprit(order, finding):
    is_whole_cycle = finding.kind == "deadlock" and len(finding.ranks) == RANKS
    if order.kind in STALLS and finding.kind in ALARMS:
        return False
    return finding.ranks == {order.rank} or (order.kind in DEADLOCKS and is_whole_cycle)


def explains(order, finding):
    """Whether a finding also tells what the culprit is doing."""
    if order.kind in STALLS or order.kind == "checkpoint":
        function = {"sleep": "await_release", "checkpoint": "save_checkpoint"}
        where = rf"has waited .* is at \w+\.py:\d+ in {function.get(order.kind, order.kind)}$"
        return re.search(where, finding.text)
    if order.kind in EXCEPTIONS:
        # A pipeline wraps the exception in another. A cause may give just the exit code.
        return finding.kind == "cause" or re.search("raised (Value|Runtime)Error", finding.text)
    return order.kind not in MISMATCHES or re.search("disagree|other ranks agree", finding.text)


@dataclass
class Trial:
    job: str
    order: Order
    findings: list[Finding] = field(default_factory=list)  # Each that named ranks, in order.
    seconds: float | None = None  # Until the first that was right in full.
    complaint: str = ""  # About a healthy job.

    @property
    def is_fault(self):
        return self.order.kind not in HEALTHY

    @property
    def blamed_bystander(self):
        return self.is_fault and any(self.order.rank not in each.ranks for each in self.findings)

    @property
    def is_right(self):
        if not self.is_fault:
            return not self.complaint
        return self.seconds is not None and names_the_culprit(self.order, self.findings[0])

    def __str__(self):
        order, seconds = self.order, f"{self.seconds:.1f} s" if self.seconds else "-"
        # Successive findings differ in their times alone.
        texts = {re.sub(r"[\d.]+ m?s\b", "", each.text): each.text for each in self.findings}
        head = f"{self.job}: {order.kind} {order.variant} on rank {order.rank}, {seconds}"
        return "\n    ".join([f"{head} {self.complaint}", *texts.values()])


class Job:
    def __init__(self, site, name, framework):
        self._site, self._name, self._framework = site, name, framework
        self._folder = site.folder / name
        self._folder.mkdir()
        self._launchers = Launchers(Processes(self._folder), self._folder)
        self._orders = 0

    def start(self):
        words = (
            *(f"--nnodes={NODES}", f"--nproc-per-node={RANKS // NODES}", "--max-restarts=0"),
            *(f"--rdzv-endpoint=node0:{PORT}", f"--rdzv-id={self._name}", SCRIPT, self._framework),
        )
        env = {
            "PYTHON_EXEC": self._site.python,
            "PYTHONPATH": None,  # The workers' environment has no Muster in it.
            "CUDA_VISIBLE_DEVICES": "",
            "RES_OPTIONS": "attempts:0",  # PyTorch looks up its sockets' names.
            "MUSTER_MARKER_DIR": self._site.folder,
        }
        launchers = [self._launchers.start(*words, via=via, env=env) for via in self._site.nodes]

        def is_training():
            for process in self._site.store.process, *launchers:
                assert process.poll() is None, process.report()
            return all("training" in launcher.out for launcher in launchers)

        wait_until(is_training, f"{self._name} to start", START_SECONDS)

    def _status(self):
        time.sleep(POLL_SECONDS)
        command = program("storectl"), "--addr", self._site.store.addr, "status", self._name
        return json.loads(subprocess.check_output([*command, "--json"], env={}))["jobs"][0]

    def _look(self, trial):
        finding = finding_in(self._status())
        if finding and finding.ranks:
            trial.findings.append(finding)
        return finding

    def _watch_fault(self, trial, struck_at):
        while time.time() < struck_at + self._site.limit:
            finding = self._look(trial)
            seconds = time.time() - struck_at
            is_right = finding and names_the_culprit(trial.order, finding)
            if is_right and explains(trial.order, finding) and seconds <= self._site.limit:
                trial.seconds = seconds
                return

    def _watch_healthy(self, trial, struck_at):
        order = trial.order
        seconds = STRAGGLER_SECONDS if order.kind == "straggler" else HEALTHY_SECONDS
        while time.time() < struck_at + seconds:
            if (finding := self._look(trial)) and finding.kind in (*ALARMS, "cause"):
                trial.complaint = f"a healthy job was told of a {finding.kind}"
        if order.kind == "straggler":
            stragglers = self._status()["stragglers"]
            if not stragglers or stragglers[0]["rank"] != order.rank:
                trial.complaint = f"the stragglers were {stragglers}"
        elif order.kind == "checkpoint" and not any(
            names_the_culprit(order, each) and explains(order, each) for each in trial.findings
        ):
            trial.complaint = "the wait for rank 0 was not told"

    def _await_cause(self, trial):
        """The generation must fail in the culprit's name too."""
        wait_until(lambda: (seen := self._look(trial)) and seen.kind == "cause", "the job to fail")
        cause = finding_in(self._status())
        if not (names_the_culprit(trial.order, cause) and explains(trial.order, cause)):
            trial.seconds = None

    def suffer(self, order):
        wait_until(
            lambda: not finding_in(self._status()), f"the last finding on {self._name} to go"
        )
        self._orders += 1
        mailbox, trial = Mailbox(self._folder / f"order{self._orders}"), Trial(self._name, order)
        mailbox.post(order)
        struck_at = wait_until(mailbox.struck_at, f"{order} to strike {self._name}", PATIENCE)
        (self._watch_fault if trial.is_fault else self._watch_healthy)(trial, struck_at)
        mailbox.release()
        if order.kind in (*EXCEPTIONS, "wrong size"):
            self._await_cause(trial)
        return trial

    def close(self):
        self._launchers.close()


class Site(contextlib.ExitStack):
    """Two nodes, and a store on the first. A fault must be explained within `limit` seconds."""

    def __init__(self, folder, limit, python=sys.executable):
        super().__init__()
        self.folder, self.limit, self.python = folder, limit, python
        self._starting = threading.Lock()  # Starts take all the CPU there is, so they take turns.
        with contextlib.ExitStack() as stack:
            network = stack.enter_context(contextlib.closing(Network()))
            self.nodes = [network.add_host(f"node{node}")[1] for node in range(NODES)]
            processes = Processes(folder)
            stack.callback(processes.reap)
            listen = f"unix:{folder}/store", f"0.0.0.0:{PORT}"
            env = {"MUSTER_MARKER_DIR": folder}
            self.store = Store(processes, "--insecure", listen=listen, via=self.nodes[0], env=env)
            self.push(stack.pop_all())

    def _run_job(self, number, plan, on_trial):
        name = f"{plan.framework}{number}"
        with contextlib.closing(Job(self, name, plan.framework)) as job:
            with self._starting:
                job.start()
            for order in plan.orders:
                on_trial(job.suffer(order))

    def run(self, plans, on_trial):
        """All jobs run at once, since one that hangs takes no CPU."""
        with ThreadPoolExecutor(len(plans)) as pool:
            jobs = [pool.submit(self._run_job, *each, on_trial) for each in enumerate(plans)]
        for job in jobs:
            job.result()
