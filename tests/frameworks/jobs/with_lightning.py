"""A module under Lightning's DDP strategy."""

import lightning
import torch
import toy
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = toy.model()

    def training_step(self, batch):
        inputs, targets = batch
        loss = torch.nn.functional.mse_loss(self.model(inputs), targets)
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


module = Regression()
trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", num_nodes=2, devices=1, max_epochs=2, logger=False
)
trainer.fit(module, DataLoader(TensorDataset(*toy.batch(0, 64)), batch_size=8))
loss = trainer.callback_metrics["loss"].item()
toy.report("lightning", f"of {trainer.world_size}", loss, toy.checksum(module))
