"""Speed of pruning one matrix, beside NumPy and torch. Every side returns weights and a mask.

python -m asv_bench.peers.pruning [--side 4096] [--only NAME]
"""

import argparse
from functools import partial

import numpy as np
import torch

import bitwright as bw
from asv_bench.benchmarks import student_t
from asv_bench.peers.racing import best_in_turns


def by_partition(weights):
    """Of the ways tried, the fastest: no `where`, and no second array of magnitudes."""
    room = np.abs(weights)
    room.reshape(-1).partition(room.size // 2)
    limit = room.flat[room.size // 2]
    mask = np.abs(weights, out=room) >= limit
    return np.multiply(weights, mask, out=room), mask


def by_topk(weights):
    best = weights.abs().view(-1, 4).topk(2, dim=1, sorted=False).indices
    mask = torch.zeros(len(best), 4, dtype=torch.bool).scatter_(1, best, True).view(weights.shape)
    return weights * mask, mask


def by_sort(weights, norms):
    order = (weights.abs() * norms).sort(dim=1, stable=True).indices
    mask = torch.ones(weights.shape, dtype=torch.bool)
    mask.scatter_(1, order[:, : weights.shape[1] // 2], False)
    return weights * mask, mask


def published_sparsegpt(weights, gram, sparsity, stretch=128):
    """Algorithm 1 of Frantar and Alistarh (2023), with their block size and 1% damping."""
    pending = weights.T.contiguous()  # Columns as rows: several times faster on a processor.
    damped = gram + 0.01 * gram.diagonal().mean() * torch.eye(len(gram))
    upper = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(damped)), upper=True)
    dropped = torch.zeros(pending.shape, dtype=torch.bool)
    for start in range(0, len(gram), stretch):
        stop = start + stretch
        block, corner, gone = (
            pending[start:stop],
            upper[start:stop, start:stop],
            dropped[start:stop],
        )
        errors, diagonal = torch.empty_like(block), corner.diagonal()[:, None]
        if sparsity != "2:4":
            costs = (block / diagonal).square()
            gone[:] = costs <= costs.flatten().kthvalue(round(sparsity * costs.numel())).values
        for at in range(len(block)):
            if sparsity == "2:4" and at % 4 == 0:
                costs = (block[at : at + 4] / diagonal[at : at + 4]).square()
                gone[at : at + 4].scatter_(0, costs.topk(2, dim=0, largest=False).indices, True)
            errors[at] = block[at] * gone[at] / diagonal[at]
            block[at + 1 :].addr_(corner[at, at + 1 :], errors[at], alpha=-1)
        pending[stop:].addmm_(upper[start:stop, stop:].T, errors, alpha=-1)
    return pending.masked_fill_(dropped, 0).T, ~dropped.T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4096)
    parser.add_argument("--only", default="", help="run the races whose names hold this")
    options = parser.parse_args()
    torch.set_num_threads(bw.get_threads())
    weights = student_t((options.side, options.side))
    tensor, inputs = torch.from_numpy(weights), torch.randn(options.side, options.side)
    gram, squares = inputs.T @ inputs, inputs.double().square().sum(0)
    stats = bw.ActivationStats(len(inputs), squares.numpy(), squares.numpy(), gram.numpy())
    ours = partial(bw.prune, weights)
    races = {
        "magnitude, NumPy partition": (partial(ours, 0.5), partial(by_partition, weights)),
        "2:4, torch topk": (partial(ours, "2:4"), partial(by_topk, tensor)),
        "wanda, torch sort": (
            partial(ours, 0.5, "wanda", stats=stats),
            partial(by_sort, tensor, squares.sqrt().float()),
        ),
    }
    for sparsity in 0.5, "2:4":
        races[f"sparsegpt {sparsity}, torch"] = (
            partial(ours, sparsity, "sparsegpt", stats=stats),
            partial(published_sparsegpt, tensor, gram, sparsity),
        )
    for name, sides in races.items():
        if options.only in name:
            mine, theirs = 1e3 * best_in_turns(*sides)
            print(f"{name:28} {mine:7.1f} ms  peer {theirs:7.1f} ms  {theirs / mine:5.1f}x")


if __name__ == "__main__":
    main()
