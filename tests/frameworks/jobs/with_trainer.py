"""A tiny GPT-2 under Hugging Face's Trainer."""

import torch
import toy
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

set_seed(0)
sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
texts = [{"input_ids": text, "labels": text} for text in torch.randint(32, (64, 8))]
arguments = TrainingArguments(
    "output",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=4,
    save_steps=2,
    learning_rate=0.01,
    report_to="none",
)
loss = Trainer(model, arguments, train_dataset=texts).train().training_loss
toy.report("trainer", f"of {arguments.world_size}", loss, toy.checksum(model))
torch.distributed.destroy_process_group()
