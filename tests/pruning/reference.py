"""Slow, obvious pruning."""

import numpy as np


def keep_in_rows(scores, dropped):
    mask = np.ones(scores.shape, bool)
    np.put_along_axis(mask, np.argsort(scores, axis=1, kind="stable")[:, :dropped], False, axis=1)
    return mask


def keep_in_tensor(scores, dropped):
    return keep_in_rows(scores.reshape(1, -1), dropped).reshape(scores.shape)


def keep_in_groups(scores, kept, size):
    padded = np.pad(scores, ((0, 0), (0, -scores.shape[1] % size)), constant_values=-1)
    mask = keep_in_rows(padded.reshape(-1, size), size - kept)
    return mask.reshape(padded.shape)[:, : scores.shape[1]]


def mask_for(scores, sparsity, scope="tensor"):
    if isinstance(sparsity, str):
        return keep_in_groups(scores, *map(int, sparsity.split(":")))
    if scope == "row":
        return keep_in_rows(scores, round(sparsity * scores.shape[1]))
    return keep_in_tensor(scores, round(sparsity * scores.size))


def sparsegpt(weights, gram, sparsity, stretch=128):
    """Algorithm 1 of Frantar and Alistarh (2023), with every update applied at once."""
    weights, size = weights.astype(np.float64), len(gram)
    damped = gram + 0.01 * gram.diagonal().mean() * np.eye(size)
    upper = np.linalg.cholesky(np.linalg.inv(damped)).T
    stretch = int(sparsity.split(":")[1]) if isinstance(sparsity, str) else stretch
    for start in range(0, size, stretch):
        columns = slice(start, start + stretch)
        mask = mask_for(np.abs(weights[:, columns] / upper.diagonal()[columns]), sparsity)
        for column, kept in enumerate(mask.T, start):
            error = np.where(kept, 0, weights[:, column]) / upper[column, column]
            weights[:, column:] -= np.outer(error, upper[column, column:])
            weights[~kept, column] = 0
    return weights
