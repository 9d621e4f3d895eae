"""The sums behind error statistics, accurate for any number and any size of values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bitwright.kernels.compiler import helper, kernel, subroutine
from bitwright.kernels.floats import RUN, RawMatrix, read, row_of
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    fma,
    greatest,
    inline,
    load,
    maximum,
    scratch,
    splat,
    total,
    where,
)

# A run's float32 sum of squares is trusted between these; squares outside vanish or overflow.
_TRUSTED_LOW, _TRUSTED_HIGH = 1e-27, 1e37


class Sums(NamedTuple):
    squared_signal: Any
    squared_error: Any
    absolute_error: Any
    max_error: Any
    outliers: Any


@inline
def no_sums() -> Sums:
    return Sums(*[splat(0, np.float64)[0]] * 5)


@subroutine
def add_run(sums: Sums, original: Pointer, other: Pointer, count: int, threshold: float) -> Sums:
    """Add the error of `count` values. Both runs hold zeros to the end of their last vector."""
    run = _sum_run(original, other, count, threshold, _zeros_like(original))
    trusted = _TRUSTED_LOW < run.squared_signal < _TRUSTED_HIGH and (
        _TRUSTED_LOW < run.squared_error < _TRUSTED_HIGH or run.max_error == 0
    )
    if not trusted:
        run = _sum_run(original, other, count, threshold, splat(0, np.float64))
    return _combine(sums, run)


@helper
def _sum_run(original: Pointer, other: Pointer, count: int, threshold: float, zero: Vector) -> Sums:
    # Two sets of accumulators, or the latency of one would limit the loop.
    even = odd = Sums(zero, zero, zero, zero, zero)
    index = 0
    while index + LANES < count:
        even = _accumulate(even, original + index, other + index, threshold)
        odd = _accumulate(odd, original + index + LANES, other + index + LANES, threshold)
        index += 2 * LANES
    if index < count:
        even = _accumulate(even, original + index, other + index, threshold)
    return _across_lanes(_combine(even, odd))


@inline
def _zeros_like(pointer: Pointer) -> Vector:
    return splat(0, pointer.dtype)


@inline
def _accumulate(sums: Sums, original: Pointer, other: Pointer, threshold: float) -> Sums:
    dtype = sums.squared_error.dtype
    signal = load(original).astype(dtype)
    error = abs(signal - load(other).astype(dtype))
    return Sums(
        fma(signal, signal, sums.squared_signal),
        fma(error, error, sums.squared_error),
        sums.absolute_error + error,
        maximum(error, sums.max_error),
        where(error > threshold, sums.outliers + 1, sums.outliers),
    )


@inline
def _combine(first: Sums, second: Sums) -> Sums:
    added = Sums(*(left + right for left, right in zip(first, second, strict=True)))
    return added._replace(max_error=maximum(first.max_error, second.max_error))


@inline
def _across_lanes(sums: Sums) -> Sums:
    totals = Sums(*map(total, sums))._replace(max_error=greatest(sums.max_error))
    return Sums(*(number.astype(np.float64) for number in totals))


@kernel
def comparer(precision: type[np.floating]) -> Callable[..., tuple[float, ...]]:
    """The sums of two matrices of one shape, whose values are read in `precision`."""

    def compare(
        original: RawMatrix, original_kind: int, other: RawMatrix, other_kind: int, threshold: float
    ) -> tuple[float, ...]:
        left, right = scratch(precision, RUN), scratch(precision, RUN)
        sums = no_sums()
        rows, columns, _ = original.shape
        for row in range(rows):
            for column in range(0, columns, RUN):
                count = min(RUN, columns - column)
                read(row_of(original, original_kind, row), column, count, left)
                read(row_of(other, other_kind, row), column, count, right)
                sums = add_run(sums, left, right, count, threshold)
        return sums[0], sums[1], sums[2], sums[3], sums[4]

    return compare
