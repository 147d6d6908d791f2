"""Hosts in islands, on links that tc shapes, and a job that profiles them."""

import contextlib
import json
import subprocess
import sys
import textwrap

from support.installed import installed
from support.network import Network, ip
from support.paths import BUILD
from support.store import Store
from support.waiting import PATIENCE

WORKER = """
    import array, json, sys, time
    import muster

    def time_allreduce(mesh):
        comm, data, times = mesh.comm(len(mesh.shape) - 1), array.array("f", bytes(1 << 17)), []
        for _ in range(3):
            world.barrier()
            began = time.monotonic()
            comm.allreduce(data)
            times.append(max(map(float, world.allgather(str(time.monotonic() - began)))))
        return min(times)

    world = muster.join()
    network = world.profile()
    best = network.best_mesh()
    found = {"levels": network.levels, "shape": best.shape, "arrangement": best.arrangement}
    if "--allreduce" in sys.argv:
        found["best"] = time_allreduce(world.mesh(best.shape, arrangement=best.arrangement))
        found["natural"] = time_allreduce(world.mesh(best.shape))
    print(json.dumps(found))
    world.leave()
"""


def shape_link(namespace, device, rate):
    """Limits what leaves by `device` to `rate` bytes a second."""
    burst = max(rate // 1000, 1600)  # At least one frame.
    tbf = f"tbf rate {rate}bps burst {burst} limit 4000000".split()
    subprocess.run(["tc", "-n", namespace, "qdisc", "add", "dev", device, "root", *tbf], check=True)


class Islands(Network):
    """`tree` has the hosts' numbers in nested lists. Each is a switch with one shared uplink.

    `rates` are bytes a second: of a host's link, and then of the uplinks from the bottom up.
    """

    def __init__(self, tree, rates):
        super().__init__()
        self.hosts, self._bridge_count = {}, 0
        try:
            self._attach(tree, "bridge0", rates)
        except BaseException:
            self.close()
            raise

    def _attach(self, children, bridge, rates):
        for child in children:
            if isinstance(child, list):
                self._attach(child, self._add_bridge(bridge, rates[-1]), rates[:-1])
            else:
                address, self.hosts[child] = self.add_host(f"n{child}")
                ip("-n", self._switch, "link", "set", self._ports[address], "master", bridge)
                shape_link(self._hosts[address], "eth0", rates[0])

    def _add_bridge(self, parent, rate):
        self._bridge_count += 1
        bridge, up, down = (f"{kind}{self._bridge_count}" for kind in ("bridge", "up", "down"))
        ip("-n", self._switch, "link", "add", bridge, "up", "type", "bridge")
        ip("-n", self._switch, "link", "add", up, "type", "veth", "peer", down)
        for end, master in (up, bridge), (down, parent):
            ip("-n", self._switch, "link", "set", end, "master", master, "up")
            shape_link(self._switch, end, rate)
        return bridge


def profile_islands(processes, tree, rates, *flags):
    """Returns what each rank found. Ranks follow the hosts' names, so host N has rank N."""
    ucc = installed("ucc") / "lib/libucc.so.1"
    with contextlib.closing(Islands(tree, rates)) as islands, contextlib.ExitStack() as cleanup:
        cleanup.callback(processes.reap)
        address, via = islands.add_host()
        store = Store(processes, "--insecure", listen=[f"{address}:0"], via=via)
        env = {
            "MUSTER_ADDR": store.addr,
            "MUSTER_JOB": "job",
            "MUSTER_TIMEOUT": PATIENCE,
            "WORLD_SIZE": len(islands.hosts),
            "PYTHONPATH": BUILD / "python",
            "MUSTER_BACKEND": "ucc",
            "MUSTER_UCC_LIBRARY": ucc,
            "UCC_TLS": "ucp",
            "UCX_TLS": "tcp,self",
            "UCX_NET_DEVICES": "eth0",
        }
        program = sys.executable, "-c", textwrap.dedent(WORKER), *flags
        ranks = [processes.start(*via, *program, env=env) for via in islands.hosts.values()]
        return [
            json.loads(rank.finish(timeout=2 * PATIENCE).out.splitlines()[-1]) for rank in ranks
        ]
