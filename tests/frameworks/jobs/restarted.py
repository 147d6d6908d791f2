"""Trains with the framework named, fails when the test says so, and trains again after the restart.

It reports every bit of the losses, and how many of its modules it has had to import itself.
"""

import os
import sys
import time

loaded = []
sys.addaudithook(lambda event, args: event == "exec" and loaded.append(args[0].co_filename))
FRAMEWORK = sys.argv[1]

import torch  # noqa: E402
import toy  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402


def with_ddp():
    torch.distributed.init_process_group("gloo")
    ddp = torch.nn.parallel.DistributedDataParallel(toy.model())
    optimizer = torch.optim.AdamW(ddp.parameters())
    for step in range(8):
        optimizer.zero_grad()
        loss = toy.loss(ddp, step, torch.distributed.get_rank())
        loss.backward()
        optimizer.step()
        yield loss.item()


def with_trainer():
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

    set_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    texts = [{"input_ids": text, "labels": text} for text in torch.randint(32, (64, 8))]
    arguments = TrainingArguments(
        "output", use_cpu=True, ddp_backend="gloo", max_steps=8, logging_steps=1, report_to="none"
    )
    trainer = Trainer(model, arguments, train_dataset=texts)
    yield trainer.train().training_loss
    yield toy.checksum(model)


def with_lightning():
    import lightning

    losses = []

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = toy.model()

        def training_step(self, batch):
            loss = torch.nn.functional.mse_loss(self.model(batch[0]), batch[1])
            losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    trainer = lightning.Trainer(
        accelerator="cpu", strategy="ddp", num_nodes=2, devices=1, max_epochs=2, logger=False
    )
    trainer.fit(Regression(), DataLoader(TensorDataset(*toy.batch(0, 64)), batch_size=8))
    return losses


losses = [loss.hex() for loss in globals()[f"with_{FRAMEWORK}"]()]
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    print("\ntrained", flush=True)
    while not os.path.exists("fail"):
        time.sleep(0.1)
    os._exit(3)
toy.report("losses", *losses)
toy.report("imports", sum("site-packages" in name for name in loaded))
torch.distributed.destroy_process_group()
