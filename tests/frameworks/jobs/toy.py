"""The model and data that the jobs train. Like them, it knows nothing of Muster."""

import os

import torch

WIDTH = 8


def model():
    torch.manual_seed(0)
    linear = torch.nn.Linear
    return torch.nn.Sequential(linear(WIDTH, 16), torch.nn.Tanh(), linear(16, 1))


def batch(seed, size=16):
    inputs = torch.randn(size, WIDTH, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs.sum(dim=1, keepdim=True)


def loss(network, step, rank):
    """Each rank has data of its own, so one that trained alone would reach another loss."""
    inputs, targets = batch(100 * step + rank)
    return torch.nn.functional.mse_loss(network(inputs), targets)


def checksum(network):
    return sum(parameter.abs().sum().item() for parameter in network.parameters())


def report(what, *values, rank=None):
    """Prints a line for the tests to compare."""
    words = (f"{value:.6f}" if isinstance(value, float) else str(value) for value in values)
    rank = os.environ["RANK"] if rank is None else rank
    print(f"\nresult {what} {rank}: {' '.join(words)}\n", end="", flush=True)
