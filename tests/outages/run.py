"""Carries a plan out, with a thread for each lane."""

import collections
import contextlib
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from outages.checks import WAKING_SECONDS, Record, violations
from outages.plan import MOST_NODES
from support.sites import Job, Site
from support.suspension import family

PATIENCE = 150  # A job's start or end may have to outwait two faults of its store.
STRANDED = "it ended with the launcher that hosted it"


class CalledOff(Exception):
    pass


def inject(job, fault):
    nodes = [job.nodes[index] for index in fault.nodes]
    if fault.kind == "stalled private store":
        return job.stalled_private_store()
    if fault.kind == "node cut from store":
        return job.cut_from_store(*nodes)
    return job.cut(*nodes) if fault.kind.startswith("cut") else job.suspended(*nodes)


def private_bytes(pid):
    with contextlib.suppress(OSError):
        _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return 0


class Campaign:
    def __init__(self, folder, memory_cap):
        self._folder, self._memory_cap = folder, memory_cap
        self._called_off = threading.Event()
        self.faults = []  # Those that were injected.
        self.jobs = []  # The plan, the number of workers, and the violations of each.
        self.wakings = []  # How long each given-up worker ran after its node woke.
        self.stranded = []
        self.peak_memory = 0

    def _sleep(self, seconds):
        if self._called_off.wait(seconds):
            raise CalledOff

    def _trouble_store(self, site, faults):
        ways = {
            "cut store": site.cut_store,
            "stalled store": site.stalled_store,
            "restarted store": site.restarted_store,
            "slow disk": site.slow_disk,
        }
        for fault in faults:
            self._sleep(fault.delay)
            self._note(site.folder, fault)
            with ways[fault.kind]():
                self._sleep(fault.seconds)

    def _note(self, folder, fault):
        self.faults.append(fault)
        with (folder / "faults").open("a") as log:
            print(f"{time.time():.1f} {fault}", file=log)

    def _trouble_job(self, job, plan, record):
        def end():
            record.told_to_end = min(record.told_to_end, time.time())
            job.end(plan.exit_code)

        for fault in plan.faults:
            self._sleep(fault.delay)
            self._note(job.folder, fault)
            with inject(job, fault):
                if fault is plan.faults[-1] and plan.ends_at < 1:
                    self._sleep(fault.seconds * plan.ends_at)
                    end()
                    self._sleep(fault.seconds * (1 - plan.ends_at))
                else:
                    self._sleep(fault.seconds)
                if fault.kind.startswith("suspended"):
                    record.wakings += [(job.nodes[each].name, time.time()) for each in fault.nodes]
        if plan.ends_at >= 1:
            self._sleep(10 * (plan.ends_at - 1))
            end()

    def _run_job(self, job, plan, hosts):
        record = Record()

        def await_exit(node):
            code = node.launcher.wait()
            record.exits[node.name] = time.time(), code

        nodes = job.start(plan.shape.members, plan.shape.spares, hosts, PATIENCE)
        waiters = [threading.Thread(target=await_exit, args=[node]) for node in nodes]
        for waiter in waiters:
            waiter.start()
        self._trouble_job(job, plan, record)
        deadline = time.monotonic() + PATIENCE
        while any(waiter.is_alive() for waiter in waiters) and time.monotonic() < deadline:
            self._sleep(0.2)
        record.traces = job.traces()
        record.stranded = {node.name for node in nodes if STRANDED in node.launcher.err}
        self.stranded += record.stranded
        self.wakings += [seconds for _, seconds in record.late_runs() if seconds <= WAKING_SECONDS]
        return len(record.traces), list(violations(plan, record))

    def _run_lane(self, site, number, plans, hosts):
        for turn, plan in enumerate(plans):
            shape = plan.shape
            job = Job(site, f"job{number}-{turn}", *shape.flags.split(), private=shape.private)
            with contextlib.closing(job):
                try:
                    workers, found = self._run_job(job, plan, hosts)
                except (TimeoutError, AssertionError) as error:
                    workers, found = 0, [f"never started: {error}"]
            self.jobs.append((plan, workers, found))
            for violation in found:
                print(f"{job.folder} ({shape.name}): {violation}", flush=True)
            if not found:
                shutil.rmtree(job.folder)

    def _watch(self, lanes):
        while (waited := wait(lanes, timeout=5, return_when="FIRST_EXCEPTION")).not_done:
            for lane in waited.done:
                lane.result()
            self.peak_memory = max(self.peak_memory, sum(map(private_bytes, family(os.getpid()))))
            if self.peak_memory > self._memory_cap:
                raise MemoryError(f"{self.peak_memory >> 20} MiB in use; ask for fewer --faults")
        for lane in lanes:
            lane.result()

    def run(self, site_plans):
        threads = sum(1 + len(plan.lanes) for plan in site_plans)
        with contextlib.ExitStack() as stack:
            work = []
            for index, plan in enumerate(site_plans):
                (folder := self._folder / f"site{index}").mkdir()
                site = stack.enter_context(Site(folder))
                work.append((self._trouble_store, site, plan.store_faults))
                for number, lane in enumerate(plan.lanes):
                    hosts = [site.network.add_host() for _ in range(MOST_NODES)]
                    work.append((self._run_lane, site, number, lane, hosts))
            pool = stack.enter_context(ThreadPoolExecutor(threads))
            stack.callback(self._called_off.set)
            self._watch([pool.submit(*each) for each in work])

    def violations(self):
        found = (each for _, _, found in self.jobs for each in found)
        return collections.Counter(each.partition(":")[0] for each in found)
