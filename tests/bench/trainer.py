"""Trains a small transformer under DDP, and reports when each step has ended.

After SIGUSR1 it crashes at the start of its next step. Its argument says how it recovers:

  checkpoint  the launcher restarts every worker
  prefix      the same, with keys for each attempt, since torchrun's store keeps the old ones
  rejoin      the launcher replaces this one, which takes its state from a peer
  regroup     nobody dies: it only drops its process group, and all take the same steps again
"""

import itertools
import json
import os
import signal
import sys
import time

import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed.fsdp
from torch.nn.parallel import DistributedDataParallel
from transformers import GPT2Config, GPT2LMHeadModel

WAY = sys.argv[1]
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
REPORTS = os.open("reports", os.O_WRONLY | os.O_APPEND)
CONFIG = {"vocab_size": 512, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 2}

orders = []
signal.signal(signal.SIGUSR1, lambda *_: orders.append("crash"))


def report(event, **facts):
    facts |= {"event": event, "rank": RANK, "pid": os.getpid(), "time": time.monotonic()}
    os.write(REPORTS, json.dumps(facts).encode() + b"\n")


def new_model():
    return GPT2LMHeadModel(GPT2Config(**CONFIG, bos_token_id=0, eos_token_id=0))


def launchers_store():
    return next(dist.rendezvous("env://"))[0]


def train(model, after_first_step=lambda: None):
    """Returns for a crash that it is to survive. DDP starts by sending out rank 0's weights."""
    model = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in itertools.count():
        if orders:
            report(orders.pop())
            if WAY == "regroup":
                return
            os.kill(os.getpid(), signal.SIGKILL)
        tokens = torch.randint(CONFIG["vocab_size"], (1, CONFIG["n_positions"]))
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        report("step", is_first=step == 0)
        if step == 0:
            after_first_step()
        if os.path.exists("rest"):
            time.sleep(0.2)


def from_checkpoint():
    def save():
        if RANK == 0:
            torch.save(model.state_dict(), "checkpoint.new")
            os.replace("checkpoint.new", "checkpoint")

    if WAY == "prefix":
        store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], launchers_store())
        dist.init_process_group("gloo", store=store, rank=RANK, world_size=SIZE)
    else:
        dist.init_process_group("gloo")
    model = new_model()
    if os.path.exists("checkpoint"):
        model.load_state_dict(torch.load("checkpoint"))
    train(model, save)


def train_until_failure(model, store):
    """Returns whether a peer failed."""
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=SIZE)
    try:
        train(model)
    except RuntimeError:
        return True
    finally:
        dist.destroy_process_group()
    return False


def rejoining():
    import muster.torch

    world, model = muster.join(), new_model()
    while True:
        train_until_failure(model, muster.torch.Store(world))
        world = world.rejoin()


def regrouping():
    store, model = launchers_store(), new_model()
    for attempt in itertools.count():
        if not train_until_failure(model, dist.PrefixStore(str(attempt), store)):
            model = new_model()


{"rejoin": rejoining, "regroup": regrouping}.get(WAY, from_checkpoint)()
