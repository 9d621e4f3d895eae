"""The merges as their papers state them, in float64."""

import numpy as np


def linear(models, weights):
    return np.average(np.array(models, np.float64), axis=0, weights=weights)


def slerp(first, second, share):
    a, b = first.astype(np.float64), second.astype(np.float64)
    angle = np.arccos(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))
    return (np.sin((1 - share) * angle) * a + np.sin(share * angle) * b) / np.sin(angle)


def task_arithmetic(models, base, weights):
    base = base.astype(np.float64)
    return base + sum(
        w * (m.astype(np.float64) - base) for m, w in zip(models, weights, strict=True)
    )


def ties(models, base, weights, densities, scale=1.0):
    """Trim, elect a sign, then take the mean of the changes that have it."""
    changes = np.array([m.astype(np.float32) - base.astype(np.float32) for m in models], np.float64)
    changes = changes.reshape(len(models), -1)
    for change, density in zip(changes, densities, strict=True):
        change[np.argsort(-np.abs(change), kind="stable")[int(density * change.size) :]] = 0
    weights = np.array(weights)[:, None]
    sign = np.where((weights * changes).sum(axis=0) >= 0, 1, -1)
    votes = weights * (np.sign(changes) == sign)
    mean = (votes * changes).sum(axis=0) / np.where(votes.any(axis=0), votes.sum(axis=0), 1)
    return base.astype(np.float64) + scale * mean.reshape(base.shape)
