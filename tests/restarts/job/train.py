"""Steps until there is a file `end`. Takes the restart scope, what does the sums, and more imports.

After a restart of the job its state comes from a checkpoint, and after a replacement from a peer.
"""

import gc
import json
import os
import sys
import time

SCOPE, KIND, *PRELOADED = sys.argv[1:]
RANK = int(os.environ["RANK"])
REPORTS = os.open("reports", os.O_WRONLY | os.O_APPEND)
PAUSE = 0.01  # Seconds. It leaves the cores to the restarts.


def report(event, **facts):
    facts |= {"event": event, "rank": RANK, "pid": os.getpid(), "host": os.environ["MUSTER_HOST"]}
    os.write(REPORTS, json.dumps(facts).encode() + b"\n")


def note_cold_import(event, arguments):
    """PyTorch imports NumPy too."""
    if event == "import" and arguments[0] == "numpy.version":
        report("cold")


report("started")
sys.addaudithook(note_cold_import)
for name in PRELOADED:
    __import__(name)
if KIND == "ddp":
    from with_ddp import ERRORS, Group
else:
    from with_sdk import ERRORS, Group
import sums  # noqa: E402

state = [0, sums.START]  # Steps taken, and the value after them.


def train(group, generation, after_step=lambda: None):
    is_first = True
    while True:
        step, value = state
        total, ends = group.add(sums.share(value, step, RANK), RANK == 0 and os.path.exists("end"))
        state[:] = step + 1, sums.advance(value, total)
        after_step()
        if is_first or ends:
            event = "ended" if ends else "stepped"
            report(event, generation=generation, step=state[0], value=state[1])
        if ends:
            return
        is_first = False
        time.sleep(PAUSE)


def save():
    if RANK == 0:
        with open("checkpoint.new", "w") as file:
            json.dump(state, file)
        os.replace("checkpoint.new", "checkpoint")


def train_from_checkpoint():
    if os.path.exists("checkpoint"):
        with open("checkpoint") as file:
            state[:] = json.load(file)
    generation = int(os.environ["INFINI_RUN_ID"].partition("-")[2] or 1)
    with Group() as group:
        train(group, generation, save)


def train_among_survivors():
    import muster

    gc.freeze()  # Collections need not go through the packages.
    world, is_new = muster.join(), True
    while True:
        if world.generation > 1 and is_new != (RANK in world.replaced):
            report("wrong", what=f"is_new is {is_new}, but {world.replaced} were replaced")
        try:
            # Survivors may be a step apart, or have been replaced just before.
            state[:] = max(map(json.loads, world.allgather(json.dumps(state).encode())))
            with Group(world) as group:
                train(group, world.generation)
            return
        except (muster.Error, *ERRORS):
            pass
        gc.collect()  # Gloo closes its sockets, and so frees its peers, once nothing holds it.
        world, is_new = world.rejoin(), False


train_among_survivors() if SCOPE == "rank" else train_from_checkpoint()
