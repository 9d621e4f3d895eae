"""The sums behind error statistics, accurate for any number and any size of values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bitwright.kernels.compiler import helper, kernel
from bitwright.kernels.floats import CARRIERS, READ_AHEAD, RawMatrix, widened
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    address,
    fma,
    greatest,
    inline,
    load,
    maximum,
    prefetch,
    scratch,
    splat,
    store,
    total,
)

# A run's float32 sum of squares is trusted between these; squares outside vanish or overflow.
_TRUSTED_LOW, _TRUSTED_HIGH = 1e-27, 1e37
_LONGEST_RUN = 2048  # values summed in float32 before moving to float64


class Sums(NamedTuple):
    squared_signal: Any
    squared_error: Any
    absolute_error: Any
    max_error: Any
    outliers: Any


@inline
def no_sums() -> Sums:
    return Sums(*[splat(0, np.float64)[0]] * 5)


@helper
def add_run(sums: Sums, original: Pointer, other: Pointer, count: int, threshold: float) -> Sums:
    """Add the error of `count` values. Both runs hold zeros to the end of their last vector."""
    run = _sum_run(original, other, count, threshold, _first_precision(original, other))
    trusted = _TRUSTED_LOW < run.squared_signal < _TRUSTED_HIGH and (
        _TRUSTED_LOW < run.squared_error < _TRUSTED_HIGH or run.max_error == 0
    )
    if not trusted:
        run = _sum_run(original, other, count, threshold, splat(0, np.float64))
    return _combine(sums, run)


@helper
def _sum_run(original: Pointer, other: Pointer, count: int, threshold: float, zero: Vector) -> Sums:
    sums = Sums(zero, zero, zero, zero, splat(0, np.int32))
    for index in range(0, count, LANES):
        sums = _accumulate(sums, original + index, other + index, threshold)
    return _across_lanes(sums)


@inline
def _first_precision(original: Pointer, other: Pointer) -> Vector:
    return splat(0, np.float64 if np.float64 in (original.dtype, other.dtype) else np.float32)


@inline
def _accumulate(sums: Sums, original: Pointer, other: Pointer, threshold: float) -> Sums:
    dtype = sums.squared_error.dtype
    for pointer in original, other:
        prefetch(pointer.view(np.uint8) + READ_AHEAD // 2)
    signal = widened(load(original)).astype(dtype)
    error = abs(signal - widened(load(other)).astype(dtype))
    return Sums(
        fma(signal, signal, sums.squared_signal),
        fma(error, error, sums.squared_error),
        sums.absolute_error + error,
        maximum(error, sums.max_error),
        sums.outliers + (error > threshold).astype(np.int32),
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
def comparer(original_kind: int, other_kind: int) -> Callable[..., tuple[float, ...]]:
    """The sums of two matrices of one shape, with contiguous rows."""
    original_type, other_type = CARRIERS[original_kind], CARRIERS[other_kind]

    def compare(original: RawMatrix, other: RawMatrix, threshold: float) -> tuple[float, ...]:
        original_tail, other_tail = scratch(original_type, LANES), scratch(other_type, LANES)
        sums = no_sums()
        rows, columns, _ = original.shape
        rest = columns % LANES
        whole = columns - rest
        for row in range(rows):
            left = address(address(original) + row * original.strides[0], original_type)
            right = address(address(other) + row * other.strides[0], other_type)
            for start in range(0, whole, _LONGEST_RUN):
                count = min(_LONGEST_RUN, whole - start)
                sums = add_run(sums, left + start, right + start, count, threshold)
            if rest:
                store(original_tail, load(left + whole, rest))
                store(other_tail, load(right + whole, rest))
                sums = add_run(sums, original_tail, other_tail, rest, threshold)
        return sums[0], sums[1], sums[2], sums[3], sums[4]

    return compare
