"""Stand-ins for launchers, which send the store whatever samples of workers a test wants."""

import contextlib
import resource
from concurrent.futures import ThreadPoolExecutor

from support.crowd import HOUR_MS
from support.wire import Caller

STALLED, SILENT = 1, 2
CONNECTED, FAILED = 0, 1
TORCH = "/venv/lib/python3.12/site-packages/torch"
IN_ALL_REDUCE = [f"{TORCH}/distributed/c10d.py:29 in all_reduce", "/work/train.py:90 in step"]
IN_LOADER = ["/work/train.py:88 in load_batch", "/work/train.py:120 in main"]


class Launchers(contextlib.ExitStack):
    """Hosts node0, node1 and so on, with `each` workers. A worker's PID is 1000 and its rank."""

    def __init__(self, store, job="job", hosts=2, each=2, **hello):
        super().__init__()
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._each, self.size = each, hosts * each
        self.hosts = []
        for host in range(hosts):
            caller = self.enter_context(Caller(store.addr, job=job, lease_ms=HOUR_MS, **hello))
            terms = {"min_nodes": hosts, "max_nodes": hosts}
            claim = {"host": f"node{host}", "count": each, "launcher": terms}
            join = caller.queue(join=claim, timeout_ms=HOUR_MS)
            caller.send()
            self.hosts.append(caller)
        for host, caller in enumerate(self.hosts):
            self._generation = caller.reply_to(join)["joined"]["generation"]
            self.tell(host, mark={"kind": CONNECTED, "processes": self._ranks(host)})

    def _ranks(self, host):
        return range(host * self._each, (host + 1) * self._each)

    def tell(self, host, **request):
        assert "error" not in self.hosts[host].ask(generation=self._generation, **request)

    def report(self, worker, hosts=None, **more):
        """`worker(rank)` gives a WorkerSample, whose stack is a list of frames."""
        for host in range(len(self.hosts)) if hosts is None else hosts:
            workers, firsts = [], {}
            for index, rank in enumerate(self._ranks(host)):
                sample = {"pid": 1000 + rank, **worker(rank)}
                stack = "\n".join(sample.pop("stack", []))
                first = firsts.setdefault(stack, index)
                told = {"stack": stack} if first == index else {"same_stack": {"value": first}}
                workers.append(sample | told)
            self.tell(host, sample={"workers": workers, **more})

    def answering(self, command, worker, hosts=None):
        """The result of `command()`, for which these hosts must be asked for samples."""
        with ThreadPoolExecutor() as pool:
            result = pool.submit(command)
            for host in range(len(self.hosts)) if hosts is None else hosts:
                while "sample_request" not in (push := self.hosts[host].reply_to(None)):
                    assert push
                self.report(worker, [host], answers=push["sample_request"]["id"])
            return result.result()

    def in_collective(self, stack=IN_ALL_REDUCE, **position):
        """A worker that has waited for 20 s in all_reduce 41 of group "dp"."""
        pending = {"entered": 41, "pending": 41, "operation": "all_reduce", "blocked": 1}
        return self.before_collective(stack, **(pending | position))

    def before_collective(self, stack=IN_LOADER, **position):
        members = {"runs": [0, 2 * self.size, 2]}  # In zigzag form.
        group = {"id": "0", "name": "dp", "members": members, "entered": 40, **position}
        return {"state": STALLED, "state_ms": 20_000, "stack": stack, "groups": [group]}

    def hang(self, culprit, stack=IN_LOADER):
        self.report(
            lambda r: self.before_collective(stack) if r == culprit else self.in_collective()
        )

    def fail(self, rank, traceback):
        failure = {"kind": FAILED, "cause": "exited with code 1", "detail": traceback}
        self.tell(rank // self._each, leave={"processes": [rank], **failure})
