"""A worker whose steps take 20 ms of CPU with the GIL held, and end in an all_reduce.

That is the hook's worst case: whatever its thread does, the step waits for. Rank 0 prints the mean.
"""

import json
import sys
import time

import torch
import torch.distributed as dist

STEP_SECONDS = 0.02
RING = 2000  # The flight recorder's entries, by default.


def step(is_over):
    """Returns whether any rank is done."""
    end = time.thread_time() + STEP_SECONDS
    while time.thread_time() < end:
        sum(range(1000))
    done = torch.tensor([float(is_over)])
    dist.all_reduce(done)
    return done.item() > 0


dist.init_process_group("gloo")
for _ in range(RING):
    dist.all_reduce(torch.zeros(1))
step(False)
steps, start = 1, time.perf_counter()
while not step(time.perf_counter() > start + float(sys.argv[1])):
    steps += 1
if dist.get_rank() == 0:
    print(json.dumps({"seconds": (time.perf_counter() - start) / steps}))
dist.destroy_process_group()
