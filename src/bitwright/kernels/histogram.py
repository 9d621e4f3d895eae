"""Counts of values in equal bins."""

from collections.abc import Callable

import numpy as np

from bitwright.kernels.compiler import Floats, OutDoubles, kernel
from bitwright.kernels.floats import RUN, RawMatrix, read, row_of
from bitwright.kernels.simd import LANES, Vector, clamp, inline, lane_numbers, load, scratch, store

#: Neighbouring values count in separate copies of a bin, so that equal ones do not wait in line.
COPIES = 4


@kernel
def bin_counter() -> Callable[..., bool]:
    """Add each value, or its column's weight, to `counts`, which holds `COPIES` slots per bin.

    Values beyond the range count in the end bins. The loop returns whether all were finite.
    """

    def count_bins(
        piece: RawMatrix, kind: int, low: float, high: float, weights: Floats, counts: OutDoubles
    ) -> bool:
        values, slots = scratch(np.float32, RUN), scratch(np.uint32, RUN)
        bins = counts.size // COPIES
        half_width = max((high - low) / (2 * bins), 1e-44)
        finite = True
        rows, columns, _ = piece.shape
        for row in range(rows):
            for column in range(0, columns, RUN):
                count = min(RUN, columns - column)
                finite &= read(row_of(piece, kind, row), column, count, values)
                for index in range(0, count, LANES):
                    store(slots + index, _slot(load(values + index), low / 2, half_width, bins))
                if weights.size:
                    for index in range(count):
                        counts[slots[index]] += weights[column + index]
                else:
                    for index in range(count):
                        counts[slots[index]] += 1
        return finite

    return count_bins


@inline
def _slot(values: Vector, half_low: float, half_width: float, bins: int) -> Vector:
    position = (values * 0.5 - half_low) / half_width  # Halves, as a range may overflow.
    return clamp(position, 0, bins - 1).astype(np.int32) * COPIES + (lane_numbers() & COPIES - 1)
