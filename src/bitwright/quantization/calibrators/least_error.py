"""The clipping range with the least squared error on a histogram."""

import numpy as np

from bitwright.formats import Format
from bitwright.formats.grids import Grid, Integers, Minifloat, Table

# Shares of an end of the range to try, then finer factors around the best.
_COARSE, _FINE = 0.8 ** np.arange(32)[:, None], 0.8 ** np.linspace(-1, 1, 33)[:, None]


def least_error_range(
    counts: np.ndarray, low: float, high: float, format: Format
) -> tuple[float, float]:
    """From equal bins between `low` and `high`. A trial costs a step per level, not per bin."""
    from bitwright.kernels.range_errors import range_errors, running_sums

    if low == high:
        return low, high
    sums = running_sums(counts, low, high)
    levels, top = _levels(format.grid)
    reach = max(-low, high)
    full = np.array([-reach, reach] if format.symmetric else [min(low, 0), max(high, 0)])

    def best_of(shares: np.ndarray) -> np.ndarray:
        errors = range_errors(full * shares, format.symmetric, levels, top, sums, low, high)
        return shares[errors.argmin()]

    best = np.ones(2)
    # Both ends together, then each alone if they may differ.
    two_sided = not format.symmetric and full.all()
    for moved in [(1, 1), (1, 0), (0, 1), (1, 0)] if two_sided else [(1, 1)]:
        best = best_of(np.concatenate([best[None], np.where(moved, _COARSE, best)]))
        best = best_of(np.where(moved, np.minimum(best * _FINE, 1), best))
    return full[0] * best[0], full[1] * best[1]


def _levels(grid: Grid) -> tuple[np.ndarray, float]:
    """The grid's values in ascending order, and the one that a range is scaled to."""
    if isinstance(grid, Integers):
        return np.arange(grid.low, grid.high + 1.0), grid.high
    if isinstance(grid, Minifloat):
        values = np.arange(1 << grid.bits, dtype=np.uint8).view(grid.dtype).astype(np.float32)
        return np.unique(values[np.isfinite(values)]).astype(float), grid.high
    assert isinstance(grid, Table) and grid.values
    return np.array(grid.values, float), max(map(abs, grid.values))
