"""The worker hook: it keeps PyTorch's connections on their node, and shows in nothing else."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.launchers import lines

PYTHON = {"PYTHON_EXEC": sys.executable}
SLOW = 180  # Seconds. Each worker imports PyTorch.

INTROSPECT = """
import json, os, subprocess, sys
child = subprocess.check_output([sys.executable, "-c", "import sys; print(sys.path)"], text=True)
print(json.dumps({
    "argv": sys.argv, "path": sys.path, "child": child, "main": sorted(vars(sys.modules[__name__])),
    "sitecustomize": getattr(sys.modules.get("sitecustomize"), "__file__", None),
    "environment": {name: value for name, value in os.environ.items() if "PYTHON" in name},
    "leaked": [name for name in os.environ if "HOOK" in name],
}))
"""

CONNECT = """
import os, time, traceback, torch.distributed as dist
dist.init_process_group("gloo")
store = dist.distributed_c10d._get_default_store()
while isinstance(store, dist.PrefixStore):
    store = store.underlying_store
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
for each in (store, store.clone(), dist.TCPStore(*master)):
    assert (type(each), each.host, each.port) == (dist.TCPStore, *master)
del each
try:
    dist.TCPStore(*master, timeout="never")
except TypeError as error:
    assert len(traceback.extract_tb(error.__traceback__)) == 1
print("connected", flush=True)
while not os.path.exists("end"):
    time.sleep(0.02)
dist.destroy_process_group()
"""

# A stand-in for a PyTorch whose store is nothing like the one that the hook knows.
UNKNOWN_TORCH = """
import sys, types
c10d = sys.modules["torch._C._distributed_c10d"] = types.ModuleType("c10d")
c10d.TCPStore = TCPStore = {}
import colorsys
"""


@pytest.mark.parametrize("own_sitecustomize", [False, True])
@pytest.mark.parametrize(
    "wrapper",
    [
        None,
        "",
        "export PYTHONPATH=$PYTHONPATH:/more",
        "export PYTHONPATH=/more:$PYTHONPATH",
        "export PYTHONPATH=/more${PYTHONPATH:+:$PYTHONPATH}",
        "export PYTHONPATH=${PYTHONPATH:-/more}",
        '[ -z "$PYTHONPATH" ] && export PYTHONPATH=/more',
    ],
)
def test_a_script_sees_what_it_would_without_a_launcher(
    launchers, processes, own_sitecustomize, wrapper
):
    for folder in ("site", "code"):
        (launchers.folder / folder).mkdir()
    launchers.write("site/sitecustomize.py", "")
    launchers.write("code/show.py", INTROSPECT)
    env = PYTHON | {"PYTHONPATH": "site" if own_sitecustomize else None}
    words = ["code/show.py", "--flag"]
    bare = [sys.executable, "-u", *words]
    if wrapper is not None:
        bare = words = ["sh", "-c", f'{wrapper}\n"$@"; exit', "sh", *bare]
    expected = json.loads(processes.run(*bare, env=env, cwd=launchers.folder).out)
    assert (expected["sitecustomize"] is not None) >= own_sitecustomize
    run = launchers.run(*words, env=env)
    assert (json.loads(run.out), run.err) == (expected, "")


def other_interpreters():
    return sorted({path.resolve() for path in Path("/usr/bin").glob("python[23]")})


@pytest.mark.parametrize(
    "words",
    [[sys.executable, flag] for flag in ("-I", "-E", "-S")]
    + [[each] for each in other_interpreters()],
)
def test_other_ways_to_run_python_are_undisturbed(launchers, words):
    run = launchers.run(*words, "-c", "import sys; print('torch' in sys.modules)")
    assert (run.out, run.err) == ("False\n", "")


@pytest.mark.parametrize("store", ["int", "type('TCPStore', (), {})", "lambda: 0"])
def test_an_unknown_pytorch_is_left_alone(launchers, store):
    (launchers.folder / "torch").mkdir()
    launchers.write("torch/__init__.py", UNKNOWN_TORCH.format(store))
    launchers.write(
        "train.py", "import torch; torch.TCPStore(); print(hasattr(torch.TCPStore, 'host'))"
    )
    run = launchers.run("train.py", env=PYTHON)
    assert (run.out, run.err) == ("False\n", "")


def test_no_hook_leaves_the_environment_alone(launchers):
    script = "echo ${PYTHONPATH-unset} ${MUSTER_HOOK-unset}"
    assert (
        launchers.run("--no-hook", script=script, env={"PYTHONPATH": None}).out == "unset unset\n"
    )


def test_the_first_node_serves_no_more_connections_than_any_other(launchers, network):
    pytest.importorskip("torch")
    hosts = [network.add_host() for _ in range(2)]
    launchers.write("connect.py", CONNECT)
    flags = ("--nnodes=2", f"--master-addr={hosts[0][0]}")
    wrapper = ("sh", "-c", '"$0" connect.py; exit', sys.executable)
    env = {"GLOO_SOCKET_IFNAME": "eth0"}
    nodes = [launchers.start(*flags, *wrapper, via=via, env=env) for _, via in hosts]
    for node in nodes:
        node.wait_for_output("connected", SLOW)
    for node, (_, via) in zip(nodes, hosts, strict=True):
        sockets = subprocess.check_output([*via, "ss", "-Htnp", "state", "established"], text=True)
        served = re.findall(rf"(\S+) +(\S+) +users:.*pid={node.pid},", sockets)
        dialed = re.findall(r"(\S+) +(\S+) +users:.*python", sockets)
        assert not any(peer.endswith(":29500") for _, peer in dialed)
        ports = {local.rpartition(":")[2] for local, _ in dialed}
        assert sum(peer.rpartition(":")[2] in ports for _, peer in served) == 1
    launchers.release("end")
    assert lines(*(node.finish() for node in nodes)) == ["connected"] * 2


def test_a_wrapper_that_chooses_a_store_of_its_own_gets_that(launchers):
    pytest.importorskip("torch")
    launchers.write(
        "host.py",
        """
import os, torch.distributed as dist
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
server = dist.TCPStore(*address, is_master=True)
dist.TCPStore(*address).set("key", "value")
print(server.get("key"))
""",
    )
    script = f"MASTER_PORT=$((MASTER_PORT + 1)) {sys.executable} host.py"
    assert launchers.start(script=script).finish(timeout=SLOW).out == "b'value'\n"
