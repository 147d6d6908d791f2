"""A training loop under DeepSpeed's ZeRO, stage 2."""

import deepspeed
import torch
import toy

deepspeed.init_distributed("gloo")
model = toy.model()
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters(), lr=0.01),
    config={"train_micro_batch_size_per_gpu": 16, "zero_optimization": {"stage": 2}},
)
for step in range(4):
    loss = toy.loss(engine, step, engine.global_rank)
    engine.backward(loss)
    engine.step()
engine.save_checkpoint("checkpoint")
toy.report("deepspeed", f"of {engine.world_size}", loss.item(), toy.checksum(model))
torch.distributed.destroy_process_group()
