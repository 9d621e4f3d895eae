"""The squared error of clipping ranges, on a histogram of equal bins from `low` to `high`."""

from collections.abc import Callable

import numpy as np

from bitwright.kernels.compiler import Doubles, OutDoubles, kernel


def running_sums(counts: np.ndarray, low: float, high: float) -> np.ndarray:
    """For each edge in turn, the count and the sum of the values under it."""
    sums = np.empty(2 * counts.size + 2)
    _summer()(counts, low, (high - low) / counts.size, sums)
    return sums


def range_errors(
    ranges: np.ndarray,
    symmetric: bool,
    levels: np.ndarray,
    top: float,
    sums: np.ndarray,
    low: float,
    high: float,
) -> np.ndarray:
    """For each row (from, to) that the level `top` spans, less the Σx² that all of them share."""
    errors = np.empty(len(ranges))
    _measurer()(ranges.ravel(), symmetric, levels, top, sums, low, high, errors)
    return errors


@kernel
def _summer() -> Callable[..., None]:
    def add_up(counts: Doubles, low: float, width: float, sums: OutDoubles) -> None:
        sums[0] = sums[1] = mass = moment = 0.0
        for index in range(counts.size):
            mass += counts[index]
            moment += counts[index] * (low + width * (index + 0.5))
            sums[2 * index + 2], sums[2 * index + 3] = mass, moment

    return add_up


@kernel
def _measurer() -> Callable[..., None]:
    def measure(
        ranges: Doubles,
        symmetric: bool,
        levels: Doubles,
        top: float,
        sums: Doubles,
        low: float,
        high: float,
        errors: OutDoubles,
    ) -> None:
        bins = sums.size // 2 - 1
        per_unit = bins / (high - low)
        for trial in range(errors.size):
            start = 0.0 if symmetric else ranges[2 * trial]
            step = (ranges[2 * trial + 1] - start) / top
            shift = np.rint(start / step)
            error = mass = moment = 0.0
            for level in range(levels.size):
                value, edge = (levels[level] + shift) * step, np.uint64(2 * bins)
                if level + 1 < levels.size:
                    border = (value + (levels[level + 1] + shift) * step) / 2
                    place = (border - low) * per_unit + 0.5
                    edge = np.uint64(2 * int(min(place, bins) if place > 0 else 0))
                up_to, sum_up_to = sums[edge], sums[edge + np.uint64(1)]
                error += value * (value * (up_to - mass) - 2 * (sum_up_to - moment))
                mass, moment = up_to, sum_up_to
            errors[trial] = error

    return measure
