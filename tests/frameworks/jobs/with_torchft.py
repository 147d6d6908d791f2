"""One of two replica groups under torchft. Usage: with_torchft.py GROUP.

Each group is a job. The ranks of both meet at the MASTER_ADDR and MASTER_PORT of one of them.
"""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist
import torchft
import toy

PATIENCE = timedelta(minutes=3)

dist.init_process_group("gloo")
group = int(sys.argv[1])
replica_rank = group * dist.get_world_size() + dist.get_rank()
model = toy.model()
manager = torchft.Manager(
    pg=torchft.ProcessGroupGloo(PATIENCE),
    load_state_dict=model.load_state_dict,
    state_dict=model.state_dict,
    min_replica_size=2,
    replica_id=f"group{group}",
    timeout=PATIENCE,
    quorum_timeout=PATIENCE,
    # Otherwise a group that is sent the first weights sits that step out.
    use_async_quorum=False,
)
ddp = torchft.DistributedDataParallel(manager, model)
optimizer = torchft.Optimizer(manager, torch.optim.SGD(model.parameters(), lr=0.05))
while manager.current_step() < 4:
    optimizer.zero_grad()
    loss = toy.loss(ddp, manager.current_step(), replica_rank)
    loss.backward()
    optimizer.step()
groups = manager.num_participants()
toy.report("torchft", f"of {groups}", loss.item(), toy.checksum(model), rank=replica_rank)
dist.barrier()  # The group's manager runs in rank 0.
manager.shutdown()
dist.destroy_process_group()
