"""Trains with DDP, FSDP2 or a pipeline until it is killed, and carries out a test's orders.

It knows nothing of Muster.
"""

import itertools
import sys
import time

import faults
import orders
import torch
import torch.distributed as dist
from torch.nn.functional import mse_loss

WIDTH = 8
METRICS = 1024
STEP_SECONDS = 0.25
SLOW_STEP_SECONDS = 0.5  # Beside a straggler, whose fifth must outweigh a busy machine's noise.


class Layer(torch.nn.Linear):
    def __init__(self, visit):
        super().__init__(WIDTH, WIDTH)
        self._visit = visit

    def forward(self, inputs):
        self._visit("forward")
        outputs = super().forward(inputs).tanh()
        if outputs.requires_grad:
            outputs.register_hook(lambda _: self._visit("backward"))
        return outputs


def ddp(model):
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    return lambda batch: mse_loss(wrapped(batch), batch).backward()


def fsdp(model):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in *model, model:
        fully_shard(module, mesh=mesh)
    return lambda batch: mse_loss(model(batch), batch).backward()


def pipeline(model):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    rank, size = dist.get_rank(), dist.get_world_size()
    stage = PipelineStage(model, rank, size, torch.device("cpu"))
    schedule = Schedule1F1B(stage, n_microbatches=size, loss_fn=mse_loss)
    return lambda batch: schedule.step(*[batch][: rank == 0], target=batch)


class Trainer:
    def __init__(self, framework):
        self.rank = dist.get_rank()
        self.metrics = dist.new_group(group_desc="metrics")
        self.norms = dist.new_group(group_desc="norms")
        self.mailbox = self.order = self.slowed = None
        model = torch.nn.Sequential(Layer(self.visit), Layer(self.visit))
        self.compute = framework(model)
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def strikes(self, kind, variant=None):
        """Whether this rank's fault is that one. It is so only once."""
        order = self.order
        if not order or (order.kind, order.rank) != (kind, self.rank):
            return False
        if variant not in (None, order.variant):
            return False
        self.order = None
        self.mailbox.strike()
        return True

    def is_ordered(self, kind):
        return self.order and self.order.kind == kind

    def visit(self, place):
        for kind, stall in faults.STALLS.items():
            if self.strikes(kind, place):
                stall(self.mailbox)
        for kind in "raise", "raise and hang up":
            if self.strikes(kind, place):
                faults.throw(self.mailbox, hangs_up=kind != "raise")

    def work(self):
        """Sleeping stands in for the time that a GPU would take."""
        if self.is_ordered("long step"):
            self.strikes("long step")
            self.mailbox.await_release()
        if self.is_ordered("straggler"):
            self.slowed = self.mailbox, 1.2 if self.strikes("straggler") else 1
        if self.slowed and not self.slowed[0].is_released():
            time.sleep(SLOW_STEP_SECONDS * self.slowed[1])
        else:
            time.sleep(STEP_SECONDS)

    def share_metrics(self):
        size = METRICS
        if self.strikes("wrong size", "larger"):
            size *= 2
        elif self.strikes("wrong size", "smaller"):
            size //= 2
        if not self.strikes("skip within a group"):
            dist.all_reduce(torch.ones(size), group=self.metrics)
        dist.broadcast(torch.ones(1), 0, group=self.metrics)

    def share_norm(self):
        dist.all_reduce(torch.ones(1), group=self.norms)

    def overlap(self):
        """One rank posts two collectives in the other order, which is legal, and works between."""
        first, second = (self.metrics, self.norms)[:: -1 if self.strikes("overlap") else 1]
        early = dist.all_reduce(torch.ones(1), group=first, async_op=True)
        self.mailbox.await_release()
        late = dist.all_reduce(torch.ones(1), group=second, async_op=True)
        early.wait()
        late.wait()

    def save_checkpoint(self):
        if self.strikes("checkpoint"):
            with open("checkpoint", "wb") as file:
                while not self.mailbox.is_released():
                    torch.save(self.optimizer.state_dict(), file)
                    time.sleep(0.1)
        dist.barrier()

    def share(self):
        if self.strikes("cross"):
            faults.make_up(self.mailbox, self.share_metrics)
            self.share_norm()
            return
        self.share_metrics()
        if self.strikes("skip"):
            faults.make_up(self.mailbox, self.share_norm)
        else:
            self.share_norm()

    def step(self, number):
        self.mailbox = orders.collect(number, self.rank)
        self.order = self.mailbox and self.mailbox.read()
        self.visit("start")
        self.work()
        self.optimizer.zero_grad()
        self.compute(torch.randn(4 * dist.get_world_size(), WIDTH))
        self.optimizer.step()
        self.visit("end")
        if self.is_ordered("overlap"):
            self.overlap()
        if self.is_ordered("checkpoint"):
            self.save_checkpoint()
        self.share()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    trainer = Trainer({"ddp": ddp, "fsdp": fsdp, "pipeline": pipeline}[sys.argv[1]])
    for step in itertools.count():
        trainer.step(step)
        if step == 1:
            print("training", flush=True)
