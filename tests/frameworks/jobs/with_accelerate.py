"""A training loop under accelerate."""

import torch
import toy
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator(cpu=True)
model = toy.model()
model, optimizer, loader = accelerator.prepare(
    model,
    torch.optim.SGD(model.parameters(), lr=0.05),
    DataLoader(TensorDataset(*toy.batch(0, 64)), batch_size=8),
)
for inputs, targets in loader:
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    accelerator.backward(loss)
    optimizer.step()
accelerator.save_state("checkpoint")
toy.report("accelerate", f"of {accelerator.num_processes}", loss.item(), toy.checksum(model))
accelerator.end_training()
