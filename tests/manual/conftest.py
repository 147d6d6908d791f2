import os
import sys
from pathlib import Path

import pytest

from support import BUILD, PATIENCE, ROOT
from support.installed import need_sandboxes

LONG_PATIENCE = 5 * PATIENCE  # An example may start PyTorch, or dozens of workers.
HOSTS = "localhost store.example node0 node1 node2 node3 etcd1 etcd2 etcd3"
TRAINER = """
import os, muster
world = muster.join()
world.barrier()
os.write(1, b"rank %d of %d\\n" % (world.rank, world.size))
"""


class Site:
    """Where examples run as they stand: a folder, and a network namespace that leads nowhere.

    Their ports are free there, and their host names mean loopback. Each node has a stand-in for a
    driver with two GPUs, and finds Muster as if it were installed.
    """

    def __init__(self, processes, network, folder):
        self._processes, self.folder = processes, folder
        _, self.via = network.add_host()
        self.write("hosts", f"127.0.0.1 {HOSTS}\n")
        self.write("train.py", TRAINER)
        self.write(
            "muster.pc",
            "Name: muster\nDescription: The build\nVersion: 1\n"
            f"Cflags: -I{ROOT}/client/include -Wall -Wextra -Werror\n"
            f"Libs: -L{BUILD}/lib -lmuster\n",
        )

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def start(self, script, host="node0", **env):
        sandbox = "bwrap", "--dev-bind", "/", "/", "--unshare-uts", "--hostname", host
        hosts = "--ro-bind", self.folder / "hosts", "/etc/hosts"
        installed = {
            "PATH": f"{BUILD}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{BUILD}/lib:{BUILD}/tests/lib/gpu_driver",
            "PKG_CONFIG_PATH": self.folder,
            "STANDIN_GPUS": 2,
            "MUSTER_BACKEND": "store",
            "MUSTER_LEASE": "10m",
        }
        command = *self.via, *sandbox, *hosts, "bash", "-eo", "pipefail", "-c", script
        return self._processes.start(*command, cwd=self.folder, env=installed | env)

    def run(self, script, nodes=1, **env):
        """Runs a script on each of so many nodes, and returns all that they print."""
        started = [self.start(script, f"node{n}", **env) for n in range(nodes)]
        return "".join(process.finish(timeout=LONG_PATIENCE).out for process in started)

    def serve(self, script):
        """Starts a script that ends with a store, and waits until that listens."""
        store = self.start(script, "store.example")
        store.wait_for_output("listening on")
        return store


@pytest.fixture
def site(processes, network, tmp_path):
    need_sandboxes()
    return Site(processes, network, tmp_path)


@pytest.fixture
def site_store(start_store, site):
    """A store at the site's default address, which the test reaches by a Unix socket."""
    return start_store(listen=[f"unix:{site.folder}/store", "127.0.0.1:29600"], via=site.via)
