"""What bring_up.c does, with init_device_mesh(): bring_up.py cuda|cpu GPUS."""

import os
import sys
import time


def stamp(event):
    print(f"{event} at {time.monotonic():.9f}\n", end="", flush=True)


def main(device_type, gpus):
    stamp("importing")
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh

    stamp("imported")
    if device_type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    mesh = init_device_mesh(device_type, (2, 2, 2), mesh_dim_names=("dp", "pp", "tp"))
    for group in mesh.get_all_groups():
        total = torch.tensor([dist.get_rank()], dtype=torch.int32, device=device_type)
        dist.all_reduce(total, group=group)
        assert total.item() == sum(dist.get_process_group_ranks(group))
    stamp("summed")
    # Tearing down must not slow a rank that is still being timed.
    for group in mesh.get_all_groups():
        dist.all_reduce(total, group=group)
        total.item()
    dist.destroy_process_group()


main(sys.argv[1], int(sys.argv[2]))
