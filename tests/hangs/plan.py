"""Draws jobs and their faults from a seed.

Importing PyTorch costs more than anything else, so a job takes many faults that can be released,
and ends with one that cannot.
"""

import itertools
import random
from dataclasses import dataclass

from hangs.job.orders import Order

NODES, RANKS = 2, 4
FRAMEWORKS = "ddp", "fsdp", "pipeline"
PLACES = "start", "forward", "backward", "end"

STALLS = "sleep", "spin", "read", "load"
DEADLOCKS = "skip", "cross"
MISMATCHES = "skip within a group", "wrong size"
EXCEPTIONS = "raise", "raise and hang up"
HEALTHY = "straggler", "long step", "overlap", "checkpoint"


@dataclass
class Plan:
    framework: str
    orders: list[Order]


def draw_order(chance, kind):
    rank = 0 if kind == "checkpoint" else chance.randrange(RANKS)
    if kind == "wrong size":
        return Order(kind, rank, chance.choice(["larger", "smaller"]))
    return Order(kind, rank, chance.choice(PLACES) if kind in STALLS + EXCEPTIONS else "")


def draw(faults, jobs, seed):
    """With 12 jobs or more, each framework meets each final fault and each of its healthy cases."""
    chance = random.Random(seed)
    passing = itertools.cycle(STALLS + DEADLOCKS)
    finals = MISMATCHES + EXCEPTIONS
    plans = []
    for job in range(jobs):
        turn, framework = divmod(job, len(FRAMEWORKS))
        kinds = list(itertools.islice(passing, len(range(job, faults - jobs, jobs))))
        chance.shuffle(kinds)
        # A slow stage delays the whole pipeline, and so is not late for any collective.
        healthy = HEALTHY[1:] if FRAMEWORKS[framework] == "pipeline" else HEALTHY
        # That case is first, because a job's faults would count towards its stragglers.
        kinds = [healthy[(turn + seed) % len(healthy)], *kinds, finals[turn % len(finals)]]
        plans.append(Plan(FRAMEWORKS[framework], [draw_order(chance, kind) for kind in kinds]))
    return plans
