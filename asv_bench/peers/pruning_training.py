"""Accuracy of a small network on generated data, pruned while it trains and pruned afterwards.

python -m asv_bench.peers.pruning_training [--sparsity 0.9]
"""

import argparse
import time

import torch
from torch import nn

import bitwright as bw

STEPS = 1000


def examples(count, generator=None):
    """Four classes, which depend on a product of two inputs and on the norm of four others."""
    inputs = torch.randn(count, 16, generator=generator)
    return inputs, 2 * (inputs[:, 0] * inputs[:, 1] > 0) + (inputs[:, 2:6].square().sum(1) > 3.4)


def network(width=64):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(16, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 4)
    )


def adam(model):
    return torch.optim.AdamW(model.parameters(), 0.01)


def train(model, optimizer, batches, pruner=None):
    for inputs, labels in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        if pruner:
            pruner.step()


def accuracy(model, inputs, labels):
    return (model(inputs).argmax(1) == labels).float().mean()


def trained(schedule):
    model = network(100)
    train(model, adam(model), map(examples, [128] * STEPS), bw.Pruner(model, schedule))
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sparsity", type=float, default=0.9)
    sparsity = parser.parse_args().sparsity
    torch.set_num_threads(1)
    torch.manual_seed(1)
    inputs, labels = examples(10_000)
    schedules = {
        "dense": bw.OneShotSchedule(0, 0),
        "one shot, at the end": bw.OneShotSchedule(STEPS, sparsity),
        "gradual": bw.GradualSchedule(200, 800, 0, sparsity, 50),
        "cubic": bw.CubicSchedule(200, 800, sparsity, frequency=50),
    }
    for label, schedule in schedules.items():
        started, model = time.perf_counter(), trained(schedule)
        seconds = time.perf_counter() - started
        weights = torch.cat([p.flatten() for p in model.parameters() if p.ndim > 1])
        zeros = f"{(weights == 0).sum()} of {len(weights)} zeros"
        print(
            f"{label:22} {zeros:22} accuracy {accuracy(model, inputs, labels):.1%}  {seconds:.1f} s"
        )


if __name__ == "__main__":
    main()
