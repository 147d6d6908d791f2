"""The job's sums. A step that is lost, doubled or short of a rank changes all later values."""

PRIME = 1_000_003
START = 1


def share(value, step, rank):
    return (value * (rank + 2) + step) ** 2 % PRIME


def advance(value, total):
    return (value + total) % PRIME
