"""Sums across JAX's processes. Its argument says what rank 1 does in the first generation."""

import json
import os
import signal
import sys
import threading
import time

import jax
import numpy as np
from jax.experimental import multihost_utils

import muster

mishap = sys.argv[1] if len(sys.argv) > 1 else None
if mishap == "late" and os.environ["RANK"] == "1":
    while not os.path.exists("come"):
        time.sleep(0.02)

world = muster.jax.initialize(**json.loads(os.environ.get("OPTIONS", "{}")))


def say(line):
    os.write(1, f"{line}\n".encode())


def sum_across_processes():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("ranks",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("ranks"))
    parts = jax.make_array_from_process_local_data(sharding, np.array([world.rank + 1]))
    return int(jax.jit(jax.numpy.sum)(parts))


report = {
    "generation": world.generation,
    "process": jax.process_index(),
    "sum": sum_across_processes(),
    "coordinator": jax._src.distributed.global_state.coordinator_address,
    "gpus": jax.config.values["jax_cuda_visible_devices"],
}
if mishap == "handled":
    signal.signal(signal.SIGTERM, lambda *_: (say("saved"), os._exit(0)))
say(f"report {json.dumps(report)}")
multihost_utils.sync_global_devices("reported")

if mishap == "preempted":
    step = 0
    while not multihost_utils.reached_preemption_sync_point(step):
        sum_across_processes()
        step += 1
    say(f"saved at step {step}")
elif mishap == "leaves" and world.rank == 1:
    world.leave()
elif mishap == "leaves":
    try:
        world.barrier()
    except muster.PeerLost:
        say("outlived rank 1")
elif mishap in ("kill", "raise", "handled") and world.generation == 1:
    if world.rank == 1 and mishap == "raise":
        raise ValueError("bad batch")
    if world.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    threading.Event().wait()  # As in a collective on GPUs, which no closed socket ends.
