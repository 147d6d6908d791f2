"""Three machines that each run etcd and a store, a busy job on a fourth, and what can go wrong."""

import contextlib
import itertools
import random
import signal
import subprocess
import sys
import time

from support.etcd import QUICK, Etcd, Replicas
from support.load import GatewayLoad, Load
from support.network import Network

# Its values span chunks and call for snapshots, so that faults strike in the midst of both.
BULK_WRITER = """
import itertools, random, select, sys, muster
keys = muster.connect(sys.argv[1], "bulk", timeout=60)
for turn in itertools.count():
    piece = random.randbytes(400_000)
    whole = piece if turn % 2 == 0 else whole + piece
    (keys.set if turn % 2 == 0 else keys.append)("log", piece)
    ended = select.select([sys.stdin], [], [], 0.1)[0]
    assert keys.get("log") == whole
    if ended:
        break
"""


class Machine:
    def __init__(self, network):
        self.address, self.via = network.add_host()
        self._ports = itertools.count(20000)

    def port(self):
        return next(self._ports)

    def _nft(self, rules):
        subprocess.run([*self.via, "nft", "-f", "-"], input=rules, text=True, check=True)

    @contextlib.contextmanager
    def cut_off(self, *others):
        """Packets between it and them vanish, so neither side is told."""
        addresses = ", ".join(other.address for other in others)
        self._nft(f"""
            table ip cut {{
                chain in {{ type filter hook input priority 0; ip saddr {{ {addresses} }} drop; }}
                chain out {{ type filter hook output priority 0; ip daddr {{ {addresses} }} drop; }}
            }}""")
        yield
        self._nft("delete table ip cut")


class Site:
    """Each fault is a context in which the leader must be replaced, and which ends in a repair."""

    FAULTS = "kill", "pause", "isolate", "cut_from_etcd", "kill_machine", "pause_machine", "stop"

    def __init__(self, processes, folder, cleanup):
        network = cleanup.enter_context(contextlib.closing(Network()))
        self.machines = [Machine(network) for _ in range(3)]
        self.client = Machine(network)
        self.etcd = Etcd(processes, folder, self.machines, "--pre-vote", *QUICK)
        self.stores = Replicas(processes, self.etcd, self.machines, "--insecure", lease=1)

    def _member_beside(self, store):
        return self.etcd.members[self.machines.index(store.host)]

    def _other_machines(self, store):
        return [machine for machine in self.machines if machine is not store.host]

    @contextlib.contextmanager
    def kill(self, store):
        store.kill()
        yield
        store.start()

    @contextlib.contextmanager
    def stop(self, store):
        store.stop()
        yield
        store.start()

    @contextlib.contextmanager
    def pause(self, store):
        store.pause()
        yield
        store.resume()

    def isolate(self, store):
        return store.host.cut_off(*self._other_machines(store), self.client)

    def cut_from_etcd(self, store):
        """Clients still reach it, so it could tell them what is no longer true."""
        return store.host.cut_off(*self._other_machines(store))

    @contextlib.contextmanager
    def kill_machine(self, store):
        member = self._member_beside(store)
        with self.kill(store):
            member.kill()
            yield
            member.start()
            member.wait_until_serving()

    @contextlib.contextmanager
    def pause_machine(self, store):
        member = self._member_beside(store)
        with self.pause(store):
            member.process.send_signal(signal.SIGSTOP)
            yield
            member.process.send_signal(signal.SIGCONT)


def fail_over_under_load(processes, folder, faults, seed, report=lambda *_: None):
    """Tells `report` how long each fault held up the job. Returns what Load.finish() does."""
    chance = random.Random(seed)
    with contextlib.ExitStack() as cleanup:
        site = Site(processes, folder, cleanup)
        # With this lease, they notice silence within 3 s.
        load = Load(
            processes,
            site.stores.addr,
            folder / "history",
            via=site.client.via,
            env={"MUSTER_LEASE": 4.5},
        )
        gateways = GatewayLoad(
            processes, site.stores.addr, folder / "gateways", [site.client.via] * 2
        )
        command = *site.client.via, sys.executable, "-c", BULK_WRITER, site.stores.addr
        bulk = processes.start(*command, stdin=subprocess.PIPE)
        load.wait_for_progress()
        gateways.wait_for_progress()
        for fault in faults:
            leader = site.stores.settle()
            time.sleep(chance.uniform(0, 0.1))
            began = time.monotonic()
            with getattr(site, fault)(leader):
                site.stores.leader(other_than=leader)
                # Half of the time, the old leader is back while clients still cling to it.
                if chance.random() < 0.5:
                    load.wait_for_progress()
            load.wait_for_progress()
            report(fault, time.monotonic() - began)
        bulk.stdin.close()
        bulk.finish()
        calls, collectives = load.finish()
        calls += gateways.finish()
        site.stores.close()
    return calls, collectives
