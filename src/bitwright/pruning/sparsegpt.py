"""The `sparsegpt` method: zero a column at a time, and let the columns to come make up for it."""

import math

import numpy as np

from bitwright.kernels.sparse_sweep import sweep_groups, sweep_stretches
from bitwright.kernels.sweep import BLOCK
from bitwright.pruning.masks import choose, drop, drop_in_rows
from bitwright.pruning.patterns import Pattern
from bitwright.quantization.error_feedback import Curvature

# Shorter stretches see fresher costs, and each takes a hand-over between the threads.
_STRETCHES, _SHORTEST = 32, 4 * BLOCK


def curvature_for(gram: np.ndarray, tokens: int, pattern: Pattern) -> Curvature:
    """Sorting single inputs by activity, which helps rounding, makes a free mask worse."""
    together = pattern.size[1] if pattern.kind == "n:m" else len(gram)
    return Curvature(gram, tokens, damping=0.01, floor=0.001, together=together)


def sparsegpt(
    matrix: np.ndarray, curvature: Curvature, pattern: Pattern
) -> tuple[np.ndarray, np.ndarray]:
    """The new weights as float32, and the mask. The `curvature` is from `curvature_for`."""
    order, factor = curvature.order, curvature.factor
    if pattern.kind == "n:m":
        kept, size = pattern.size
        if BLOCK % size == 0:
            return sweep_groups(matrix, order, factor, kept, size)
        length = math.lcm(size, _SHORTEST)
        return sweep_stretches(
            matrix, order, factor, length, lambda costs, _: choose(costs, None, pattern)
        )
    # Stretches differ in activity, so a first guess decides how many each of them gives up.
    guess = choose(matrix, np.sqrt(curvature.column_costs), pattern)
    dropped = len(guess) - guess.sum(axis=0, dtype=np.int32)

    def reconsider(costs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if pattern.kind != "unstructured":
            return guess.take(columns, axis=1)
        if pattern.scope == "row":
            return drop_in_rows(costs, columns.size - guess.take(columns, axis=1).sum(axis=1))
        return drop(costs.T, int(dropped[columns].sum())).T

    length = max(order.size // (_STRETCHES * BLOCK) * BLOCK, _SHORTEST)
    return sweep_stretches(matrix, order, factor, length, reconsider)
