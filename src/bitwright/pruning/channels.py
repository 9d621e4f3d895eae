"""Removing whole inputs of a layer, and refitting the rest to take their place."""

import numpy as np

from bitwright.quantization.error_feedback import Curvature

_ROUNDS = 16


def drop_channels(
    matrix: np.ndarray, curvature: Curvature, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The refitted weights, with `count` columns of 0, and which columns stay.

    They go one by one, so that of two channels that repeat each other only one seems spare.
    For speed, each round looks only at the channels that are cheapest at its start.
    """
    from scipy.linalg import solve

    weights, alive = matrix.astype(np.float32), np.arange(curvature.size)
    inverse = curvature.solve(np.eye(curvature.size, dtype=np.float32))
    # In these units the inverse has a unit diagonal, whatever the sizes of the inputs.
    units = np.sqrt(inverse.diagonal())
    weights, inverse = weights / units, inverse / units / units[:, None]
    for share in filter(None, np.diff(np.linspace(0, count, _ROUNDS + 1).round().astype(int))):
        costs = np.einsum("ij,ij->j", weights, weights) / inverse.diagonal()
        cheap = np.argsort(costs, kind="stable")[: 3 * share]
        gone = cheap[_one_by_one(weights.take(cheap, axis=1), inverse[np.ix_(cheap, cheap)], share)]
        rest = np.delete(np.arange(alive.size), gone)
        across = inverse[gone].take(rest, axis=1)
        takeover = solve(inverse[np.ix_(gone, gone)], across, check_finite=False)
        weights = weights.take(rest, axis=1) - weights.take(gone, axis=1) @ takeover
        inverse = inverse[rest].take(rest, axis=1) - across.T @ takeover
        alive = alive[rest]
    refitted = np.zeros(matrix.shape, np.float32)
    refitted[:, alive] = weights * units[alive]
    return refitted, alive


def _one_by_one(weights: np.ndarray, inverse: np.ndarray, count: int) -> np.ndarray:
    """Which columns go, if the others are refitted after each."""
    overlaps, inverse = (weights.T @ weights).astype(np.float64), inverse.astype(np.float64)
    gone = np.zeros(len(inverse), np.bool_)
    for _ in range(count):
        costs = np.where(gone, np.inf, overlaps.diagonal()) / np.where(gone, 1, inverse.diagonal())
        column = costs.argmin()
        takeover = inverse[column] / inverse[column, column]
        moved = np.outer(overlaps[column] - overlaps[column, column] / 2 * takeover, takeover)
        overlaps -= moved + moved.T
        inverse -= np.outer(inverse[column], takeover)
        gone[column] = True
    return np.flatnonzero(gone)
