"""A real etcd, and stores that share it."""

import base64
import contextlib
import http.server
import json
import os
import re
import signal
import socket
import threading
from pathlib import Path

from support.installed import installed
from support.store import Store
from support.waiting import wait_until

# With these, etcd grants leases as short as a second.
QUICK = "--heartbeat-interval", 50, "--election-timeout", 500


def etcd_program(name):
    """From the folder in MUSTER_TEST_ETCD, which is how other releases are tried."""
    return Path(os.environ.get("MUSTER_TEST_ETCD") or installed("etcd") / "usr/bin") / name


class Loopback:
    """A host that is this one. Its ports stay its own while their servers are down."""

    address, via = "127.0.0.1", ()

    def __init__(self):
        self._holders = []

    def port(self):
        holder = socket.socket()
        self._holders.append(holder)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((self.address, 0))
        return holder.getsockname()[1]

    def close(self):
        for holder in self._holders:
            holder.close()


class Member:
    def __init__(self, processes, host, name, scheme):
        self._processes, self.host, self.name = processes, host, name
        self.url = f"{scheme}://{host.address}:{host.port()}"
        self.peer_url = f"http://{host.address}:{host.port()}"
        self.flags = ()

    def start(self):
        self.process = self._processes.start(
            *self.host.via,
            etcd_program("etcd"),
            f"--name={self.name}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            *self.flags,
            # Debian builds it for more machines than etcd's authors vouch for.
            env={"ETCD_UNSUPPORTED_ARCH": "arm64" if os.uname().machine == "aarch64" else None},
        )

    def wait_until_serving(self):
        self.process.wait_for_output(r"serving (insecure )?client (requests|traffic)")

    def kill(self):
        self.process.kill()
        self.process.wait()


class Etcd:
    """One member on each of `hosts`."""

    def __init__(self, processes, folder, hosts, *flags, scheme="http"):
        self._processes = processes
        self.members = [Member(processes, host, f"m{i}", scheme) for i, host in enumerate(hosts)]
        self.urls = ",".join(member.url for member in self.members)
        peers = ",".join(f"{member.name}={member.peer_url}" for member in self.members)
        for member in self.members:
            data = folder / member.name
            member.flags = f"--initial-cluster={peers}", f"--data-dir={data}", *flags
            member.start()
        for member in self.members:
            member.wait_until_serving()

    def ctl(self, *arguments, **options):
        """Runs etcdctl, and returns what it prints."""
        return self._processes.run(
            *self.members[0].host.via,
            etcd_program("etcdctl"),
            f"--endpoints={self.urls}",
            "--dial-timeout=30s",
            "--command-timeout=30s",
            *arguments,
            **options,
        ).out

    def add_learner(self, host, folder):
        learner = Member(self._processes, host, "learner", "http")
        self.ctl("member", "add", learner.name, "--learner", f"--peer-urls={learner.peer_url}")
        peers = ",".join(f"{each.name}={each.peer_url}" for each in [*self.members, learner])
        learner.flags = (
            f"--initial-cluster={peers}",
            "--initial-cluster-state=existing",
            f"--data-dir={folder / learner.name}",
            *QUICK,
        )
        learner.start()
        learner.wait_until_serving()
        return learner

    def dump(self, prefix="/muster/"):
        """The keys under `prefix`, without it, and their values."""
        reply = json.loads(self.ctl("get", "--prefix", prefix, "--write-out=json"))
        pairs = [(item["key"], item.get("value", "")) for item in reply.get("kvs", [])]
        return {base64.b64decode(k).decode()[len(prefix) :]: base64.b64decode(v) for k, v in pairs}

    def put(self, key, value, folder, **options):
        (folder / "value").write_bytes(value)
        with (folder / "value").open("rb") as file:
            self.ctl("put", key, stdin=file, **options)

    def leader(self):
        """The member that leads etcd itself. All must be up."""

        def find():
            listed = self.ctl("endpoint", "status", "--write-out=json", code=None)
            for each in json.loads(listed or "null") or []:
                if each["Status"].get("leader") == each["Status"]["header"]["member_id"]:
                    return next(m for m in self.members if m.url == each["Endpoint"])
            return None

        return wait_until(find, "etcd to have a leader")


@contextlib.contextmanager
def imitation(answer):
    """Plays a member of another release. `answer(path, body)` gives the status and the body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = answer(self.path, self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Replica(Store):
    """A store on an etcd that comes back at the same address."""

    def __init__(self, processes, host, *flags, **options):
        self._processes, self.host = processes, host
        self._flags, self._options = flags, {"via": host.via, **options}
        self.addr = f"{host.address}:{host.port()}"
        self.start()

    def start(self):
        """Returns once it listens."""
        super().__init__(self._processes, *self._flags, listen=[self.addr], **self._options)

    def events(self):
        """What it has logged of its role: "ready", "standing by", and so on."""
        return re.findall(
            r"\b(ready|standing by|taking over|loading the journal again)\b", self.log
        )

    @property
    def leads(self):
        """By its own latest word, which a stopped one cannot take back."""
        return self.process.poll() is None and self.events()[-1:] == ["ready"]

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class Replicas(list):
    """One store on each of `hosts`. Returns once one leads and the others know it."""

    def __init__(self, processes, etcd, hosts, *flags, lease=2, **options):
        flags = "--etcd", etcd.urls, "--etcd-lease", lease, *flags
        super().__init__(Replica(processes, host, *flags, **options) for host in hosts)
        self.addr = ",".join(replica.addr for replica in self)
        self.settle()

    def leader(self, other_than=None):
        def find():
            return next((each for each in self if each is not other_than and each.leads), None)

        return wait_until(find, "a store to lead")

    def standbys(self):
        leader = self.leader()
        return [each for each in self if each is not leader]

    def settle(self):
        """Waits until every running store has found its role, and returns the leader."""

        def find():
            running = [each for each in self if each.process.poll() is None]
            leaders = [each for each in running if each.leads]
            followers = [each for each in running if each.events()[-1:] == ["standing by"]]
            return len(leaders) == 1 and len(followers) == len(running) - 1 and leaders[0]

        return wait_until(find, "one store to lead and the others to stand by")

    def close(self):
        for replica in sorted(self, key=lambda each: each.leads):
            replica.stop()
