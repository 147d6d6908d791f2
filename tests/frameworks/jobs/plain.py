"""Jobs of two ranks that need only PyTorch. Several can share a process, and so its imports."""

import argparse
import os

import torch
import torch.distributed as dist
import toy


def train_sharded():
    from torch.distributed.fsdp import fully_shard

    model = toy.model()
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in model[0], model:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(3):
        optimizer.zero_grad()
        loss = toy.loss(model, step, dist.get_rank())
        loss.backward()
        optimizer.step()
    return model, loss.item()


def save_sharded(kind):
    """Reports the loss in training, and that of an unsharded model which loads the checkpoint."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

    model, loss = train_sharded()
    saver = AsyncCheckpointerType(kind)
    dcp.async_save(model.state_dict(), checkpoint_id=kind, async_checkpointer_type=saver).result()
    whole = toy.model()
    dcp.load(whole.state_dict(), checkpoint_id=kind)
    return loss, toy.loss(whole, 0, 0).item()


def fsdp_thread():
    return save_sharded("thread")


def fsdp_process():
    """The savers form a group of their own, at rank 0's MASTER_ADDR."""
    return save_sharded("process")


def pipeline():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    rank = dist.get_rank()
    part = toy.model()[2:] if rank else toy.model()[:2]
    stage = PipelineStage(part, rank, 2, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, n_microbatches=4, loss_fn=torch.nn.functional.mse_loss)
    optimizer = torch.optim.SGD(part.parameters(), lr=0.05)
    for step in range(3):
        inputs, targets = toy.batch(step)
        optimizer.zero_grad()
        losses = []
        if rank == 0:
            schedule.step(inputs)
        else:
            schedule.step(target=targets, losses=losses)
        optimizer.step()
    return *(loss.item() for loss in losses), toy.checksum(part)


def loss_here(step):
    return toy.loss(toy.model(), step, dist.get_rank()).item()


def rpc():
    from torch.distributed import rpc

    rank = dist.get_rank()
    rpc.init_rpc(f"worker{rank}", rank=rank, world_size=2)
    answer = rpc.rpc_sync(f"worker{1 - rank}", loss_here, (0,))
    rpc.shutdown()
    return (answer,)


def exchange(port):
    """Rank 0 hosts a store at MASTER_ADDR, where each rank reads what the other wrote."""
    rank = dist.get_rank()
    store = dist.TCPStore(os.environ["MASTER_ADDR"], port, 2, is_master=rank == 0)
    store.set(f"greeting/{rank}", f"from rank {rank} at +{port - int(os.environ['MASTER_PORT'])}")
    greeting = store.get(f"greeting/{1 - rank}").decode()
    dist.barrier()  # The server ends with rank 0's object.
    return (greeting,)


def side_store():
    return exchange(int(os.environ["MASTER_PORT"]) + 1)


def second_master():
    """PyTorch finds the port taken by the launcher, and becomes a client."""
    return exchange(int(os.environ["MASTER_PORT"]))


JOBS = fsdp_thread, fsdp_process, pipeline, rpc, side_store, second_master

if __name__ == "__main__":
    jobs = {job.__name__: job for job in JOBS}
    parser = argparse.ArgumentParser()
    parser.add_argument("--init-method", default="env://")
    parser.add_argument("jobs", nargs="+", choices=jobs)
    arguments = parser.parse_args()
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", arguments.init_method, rank=rank, world_size=size)
    for name in arguments.jobs:
        toy.report(name, *jobs[name]())
    dist.destroy_process_group()
