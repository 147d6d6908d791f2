"""A worker of GatewayLoad. It runs until the file "end" exists, and records every call.

A node's first worker makes keys, and soon overwrites or deletes them. The others read the latest
of some node, and go on checking one, which a gateway that is cut off can still answer.
"""

import json
import os
import random
import sys
import time
import types
from pathlib import Path

sys.modules["support"] = types.ModuleType("support")  # One module without its package.
sys.modules["support"].__path__ = [str(Path(__file__).parent)]
from support.tcpstore import RELEASED, Op, connect_as_hooked_worker  # noqa: E402

rank, node, nodes = (int(os.environ[name]) for name in ("RANK", "GROUP_RANK", "GROUP_WORLD_SIZE"))
chance = random.Random(rank)
client = connect_as_hooked_worker()
CALLS = {
    "set": lambda key, value: client.ask(Op.SET, key, value.encode()).flush(),
    "delete": lambda key: client.ask(Op.DELETE, key).number() == 1,
    "wait": lambda key: None if client.ask(Op.WAIT, [key]).take() == RELEASED else "cancelled",
    "check": lambda key: client.ask(Op.CHECK, [key]).take() == b"\0",
    "peek": lambda key: client.ask(Op.GET, key).value().decode() or None,
}


def call(method, key, *arguments):
    began = time.monotonic_ns()
    result = CALLS[method](key.encode(), *arguments)
    print(json.dumps([key, method, arguments, result, began, time.monotonic_ns()]), file=log)
    return result


def write(turn):
    call("set", f"deleted {node} {turn}", "old")
    call("set", f"latest {node}", f"{node} {turn}")
    call("set", f"changed {node} {turn}", "old")
    time.sleep(chance.uniform(0.05, 0.4))
    if chance.random() < 0.5:
        call("set", f"changed {node} {turn}", "new")
    call("delete", f"deleted {node} {turn}")


def read(_):
    if latest := call("peek", f"latest {chance.randrange(nodes)}"):
        call("wait", f"changed {latest}")
        call("peek", f"deleted {latest}")
        while call("check", f"deleted {latest}"):
            time.sleep(0.005)
        call("peek", f"changed {latest}")
    time.sleep(0.005)


with Path(f"{rank}.jsonl").open("w") as log:
    for turn in range(10**6):
        (write if os.environ["LOCAL_RANK"] == "0" else read)(turn)
        log.flush()
        if Path("end").exists():
            break
