"""The lowest and highest value of groups and of whole matrices."""

from collections.abc import Callable

import numpy as np

from bitwright.formats import Format
from bitwright.kernels.compiler import helper, kernel
from bitwright.kernels.floats import RawMatrix, Row, read, row_of
from bitwright.kernels.scales import minmax_is_signed, range_includes_zero
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    greatest,
    inline,
    lane_numbers,
    least,
    load,
    maximum,
    minimum,
    scratch,
    splat,
    where,
)
from bitwright.kernels.tiles import LONG_TILE, fold_rows, lane_length


@inline
def tile_ranges(format: Format, values: Pointer, needs_sign: bool) -> tuple[Vector, Vector]:
    """The range of each short group. Where its sign cannot matter, ±(largest magnitude)."""
    length = lane_length(format)
    one_sided = not (needs_sign or format.offset or minmax_is_signed(format))
    lows, highs = [], []
    for lane in range(LANES):
        low = high = None
        for start in range(0, length, LANES):
            vector = load(values + lane * length + start)
            if length - start < LANES:
                vector = where(lane_numbers() < length - start, vector, 0)
            vector = abs(vector) if one_sided else vector
            low = vector if low is None else minimum(low, vector)
            high = vector if high is None else maximum(high, vector)
        lows.append(low)
        highs.append(high)
    high = fold_rows(highs, maximum)  # type: ignore[arg-type]
    if one_sided:
        return -high, high
    return widen_to_zero(format, fold_rows(lows, minimum), high)  # type: ignore[arg-type]


@inline
def widen_to_zero(format: Format, low: Vector, high: Vector) -> tuple[Vector, Vector]:
    return (minimum(low, 0), maximum(high, 0)) if range_includes_zero(format) else (low, high)


@helper
def run_range(row: Row, first: int, count: int, values: Pointer) -> tuple[float, float, bool]:
    """The lowest and highest of `count` values, and whether all are finite.

    Up to `LONG_TILE` of them are left in `values`, followed by copies of the first.
    """
    low = other_low = splat(np.inf)
    high = other_high = -low
    finite = True
    for start in range(0, count, LONG_TILE):
        length = min(LONG_TILE, count - start)
        finite &= read(row, first + start, length, values)
        for index in range(length, (length + 2 * LANES - 1) & -2 * LANES):
            values[index] = values[0]
        for index in range(0, length, 2 * LANES):
            vector, other = load(values + index), load(values + index + LANES)
            low, other_low = minimum(low, vector), minimum(other_low, other)
            high, other_high = maximum(high, vector), maximum(other_high, other)
    return least(minimum(low, other_low)), greatest(maximum(high, other_high)), finite


@kernel
def range_finder() -> Callable[..., tuple[float, float, bool]]:
    def find(matrix: RawMatrix, kind: int) -> tuple[float, float, bool]:
        values = scratch(np.float32, LONG_TILE)
        lowest, highest, all_finite = np.inf, -np.inf, True
        for row in range(matrix.shape[0]):
            low, high, finite = run_range(row_of(matrix, kind, row), 0, matrix.shape[1], values)
            lowest, highest, all_finite = min(lowest, low), max(highest, high), all_finite & finite
        return lowest, highest, all_finite

    return find
