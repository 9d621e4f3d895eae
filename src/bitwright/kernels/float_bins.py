"""Counts of values by the top 16 bits of their float32: bins that never need to be moved."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import numpy as np
from numba.core import types

from bitwright.kernels.compiler import kernel
from bitwright.kernels.floats import RUN, RawMatrix, raw, read, row_of
from bitwright.kernels.pieces import as_one_row, map_pieces
from bitwright.kernels.simd import (
    LANES,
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
    store,
    where,
)

_Counts = Annotated[np.ndarray, types.int64[::1]]
_BINS = 1 << 16
#: Zeros count after the bins, a slot to a lane, so that a ReLU's many do not wait in line.
SLOTS = _BINS + LANES
_spares: list[np.ndarray] = []  # Zeroed counts for other threads; fresh pages would be slower.


def add_counts(matrix: np.ndarray, counts: np.ndarray) -> tuple[bool, float, float]:
    """Add to `SLOTS` int64 if every value is finite. Returns whether so, and the values' range."""
    finite, low, high = _count(matrix, counts, 1)
    if not finite:
        _count(matrix, counts, -1)
    return finite, low, high


def _count(matrix: np.ndarray, counts: np.ndarray, step: int) -> tuple[bool, float, float]:
    idle = [counts]  # A thread borrows an array for each piece, so there are as many as threads.

    def count_piece(values: np.ndarray, _: object) -> tuple[bool, float, float]:
        borrowed = _take(idle, _spares)
        result = _counter()(*raw(as_one_row(values)), step, borrowed)
        idle.append(borrowed)
        return result

    finite, lows, highs = zip(*map_pieces(count_piece, matrix), strict=True)
    for other in idle:
        if other is not counts:
            counts += other
            other.fill(0)
            _spares.append(other)
    return all(finite), min(lows), max(highs)


def _take(*pools: list[np.ndarray]) -> np.ndarray:
    for pool in pools:
        with suppress(IndexError):  # Another thread may take the last between a look and a pop.
            return pool.pop()
    return np.zeros(SLOTS, np.int64)


@kernel
def _counter() -> Callable[..., tuple[bool, float, float]]:
    def count_values(
        piece: RawMatrix, kind: int, step: int, counts: _Counts
    ) -> tuple[bool, float, float]:
        values, slots = scratch(np.float32, RUN), scratch(np.uint32, RUN)
        finite, low, high = True, splat(np.inf), splat(-np.inf)
        rows, columns, _ = piece.shape
        for row in range(rows):
            for column in range(0, columns, RUN):
                count = min(RUN, columns - column)
                finite &= read(row_of(piece, kind, row), column, count, values)
                for index in range(count, (count + LANES - 1) & -LANES):
                    values[index] = values[0]
                for index in range(0, count, LANES):
                    vector = load(values + index)
                    low, high = minimum(low, vector), maximum(high, vector)
                    store(slots + index, _slot(vector))
                for index in range(count):
                    counts[slots[index]] += step
        return finite, least(low), greatest(high)

    return count_values


@inline
def _slot(values: Vector) -> Vector:
    return where(values == 0, lane_numbers() + _BINS, values.view(np.int32) >> 16 & _BINS - 1)
