"""A stand-in for a large job: one bare connection for each host."""

import contextlib
import resource

from support.wire import Caller

HOUR_MS = 3_600_000


class Crowd(contextlib.ExitStack):
    """Hosts node0, node1 and so on, with `each` ranks. Their leases need no heartbeats."""

    def __init__(self, store, job, hosts, each=8):
        super().__init__()
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._each = each
        self.hosts = []
        for host in range(hosts):
            caller = self.enter_context(Caller(store.addr, job=job, lease_ms=HOUR_MS))
            claim = {"host": f"node{host}", "count": each, "world_size": hosts * each}
            join = caller.queue(join={**claim, "topology": f"rack{host // 16}"}, timeout_ms=HOUR_MS)
            caller.send()
            if host % 256 == 254:
                caller.ask(ping={})  # Or the listener's queue may fill.
            self.hosts.append(caller)
        self._generation = caller.reply_to(join)["joined"]["generation"]

    def arrive(self, name, absent=(), **terms):
        """Every rank that is not `absent` enters a collective. Nobody waits for its end."""
        for host, caller in enumerate(self.hosts):
            own = range(host * self._each, (host + 1) * self._each)
            if ranks := [rank for rank in own if rank not in absent]:
                arrival = {"name": name, "ranks": ranks, **terms}
                caller.queue(arrive=arrival, generation=self._generation, timeout_ms=HOUR_MS)
                caller.send()

    def ask(self, **request):
        """As the first host, in the generation."""
        return self.hosts[0].ask(generation=self._generation, **request)

    def open_mesh(self, shape):
        self.arrive("mesh", kind=4, terms=shape)

    def unplug(self, host):
        with self.hosts[host] as caller:
            caller.ask(ping={})
