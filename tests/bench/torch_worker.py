"""A PyTorch worker that calls init_process_group between each pair of gates; see gate.c."""

import datetime
import fcntl
import json
import os
import sys
import time
from pathlib import Path


def pass_gate(gate: Path) -> None:
    # One write, on a line of its own, since gloo prints too.
    os.write(1, f"\n{json.dumps({'arrived_at': time.monotonic()})}\n".encode())
    with gate.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)


def main(gates: Path, calls: int, cores: set[int]) -> None:
    os.sched_setaffinity(0, os.sched_getaffinity(0) | cores)  # The import is not timed.
    import torch
    import torch.distributed as dist

    os.sched_setaffinity(0, cores)
    for call in range(calls):
        # The group's number is in its keys, so each call finds none of an earlier one's.
        dist.distributed_c10d._world.group_count = call
        pass_gate(gates / str(2 * call))
        dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=1))
        pass_gate(gates / str(2 * call + 1))
        dist.all_reduce(count := torch.ones(1))
        assert count.item() == dist.get_world_size()
        dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), {int(core) for core in sys.argv[3].split(",")})
