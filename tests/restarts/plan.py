"""Draws a job's faults from a seed."""

import random
from dataclasses import dataclass

CRASH, PREEMPTION, POWER_CUT = "crash", "preemption", "power cut"


@dataclass(frozen=True)
class Fault:
    """One blow, or two with the second during the recovery from the first."""

    blows: tuple[str, ...]
    seed: int  # Chooses the victims, and the time between the blows.

    def __str__(self):
        return " and ".join(self.blows)


# In a thousand. The rest are single crashes. A power cut takes a lease, and a spare its imports.
SHARES = {
    (CRASH, CRASH): 250,
    (PREEMPTION,): 8,
    (PREEMPTION, CRASH): 8,
    (CRASH, PREEMPTION): 8,
    (POWER_CUT,): 2,
    (CRASH, POWER_CUT): 2,
}


def draw(count, seed):
    """Has every kind of fault, if `count` allows."""
    generator = random.Random(seed)
    kinds = [blows for blows, share in SHARES.items() for _ in range(share * count // 1000 or 1)]
    kinds = (kinds + [(CRASH,)] * count)[:count]
    generator.shuffle(kinds)
    return [Fault(blows, generator.getrandbits(32)) for blows in kinds]
