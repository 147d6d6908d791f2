"""Draws jobs and faults from a seed."""

import math
import random
from dataclasses import dataclass, field

FAULTS_PER_LANE = 9  # Sets how long the campaign takes. More faults make it wider, not longer.
LANES_PER_SITE = 10  # One is for the faults of the site's store.
MOST_NODES = 4

STORE_FAULTS = "cut store", "stalled store", "restarted store", "slow disk"
NODE_FAULTS = "cut nodes", "cut job", "node cut from store", "suspended nodes", "suspended job"


@dataclass(frozen=True)
class Shape:
    name: str
    flags: str
    members: int
    spares: int = 0
    private: bool = False


SHAPES = (
    Shape("fixed", "--nnodes=2", 2),
    Shape("restarts", "--nnodes=3 --max-restarts=3", 3),
    Shape("elastic", "--nnodes=2:4 --max-restarts=3", 4),
    Shape("elastic to one", "--nnodes=1:2 --max-restarts=1", 2),
    Shape("one spare", "--nnodes=2 --max-restarts=3", 2, spares=1),
    Shape("spares for all", "--nnodes=2 --max-restarts=3", 2, spares=2),
    Shape("one node and a spare", "--nnodes=1 --max-restarts=2", 1, spares=1),
    Shape("keep-survivors", "--nnodes=3 --keep-survivors", 3),
    Shape("private", "--nnodes=2", 2, private=True),
    Shape("private with a spare", "--nnodes=2 --max-restarts=3", 2, spares=1, private=True),
)


@dataclass(frozen=True)
class Fault:
    kind: str
    delay: float  # Since the lane's last fault ended.
    seconds: float
    nodes: tuple[int, ...] = ()


@dataclass
class JobPlan:
    shape: Shape
    length: int  # How many faults it may get.
    exit_code: int  # Of its workers, in the end.
    ends_at: float  # As a share of its last fault. Above 1, it ends after that.
    faults: list[Fault] = field(default_factory=list)


@dataclass
class SitePlan:
    store_faults: list[Fault] = field(default_factory=list)
    lanes: list[list[JobPlan]] = field(default_factory=list)  # A lane runs one job after another.


def draw_store_fault(rng):
    return Fault(rng.choice(STORE_FAULTS), rng.uniform(10, 70), rng.uniform(1, 60))


def draw_node_fault(rng, shape):
    kind = rng.choice(NODE_FAULTS + ("stalled private store",) * shape.private)
    count = shape.members + shape.spares
    if kind.endswith("job"):
        nodes = range(count)
    elif kind == "node cut from store":
        nodes = [rng.randrange(shape.private, count)]
    else:
        nodes = rng.sample(range(count), rng.choice((1, rng.randrange(1, count))))
    return Fault(kind, rng.uniform(0, 6), rng.uniform(1, 60), tuple(nodes))


def add_node_fault(rng, lane):
    if not lane or len(lane[-1].faults) == lane[-1].length:
        shape, exit_code = rng.choice(SHAPES), rng.choice((0, 0, 0, 7))
        lane.append(JobPlan(shape, rng.randint(2, 6), exit_code, rng.uniform(0, 1.5)))
    lane[-1].faults.append(draw_node_fault(rng, lane[-1].shape))
    return lane[-1].faults[-1]


def draw(faults, seed):
    """Each fault goes to the lane that would be done first."""
    rng = random.Random(seed)
    sites, busy = [], []
    for number in range(max(2, math.ceil(faults / FAULTS_PER_LANE))):
        if number % LANES_PER_SITE == 0:
            sites.append(SitePlan())
        else:
            sites[-1].lanes.append([])
        busy.append(0.0)
    for _ in range(faults):
        number = busy.index(min(busy))
        site, lane = sites[number // LANES_PER_SITE], number % LANES_PER_SITE
        if lane == 0:
            site.store_faults.append(fault := draw_store_fault(rng))
        else:
            fault = add_node_fault(rng, site.lanes[lane - 1])
        busy[number] += fault.delay + fault.seconds
    return sites
