"""Weighted sums of several models' values, trimmed, dropped and elected in the same pass."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba.core import types

from bitwright.kernels.compiler import Doubles, Indices, kernel
from bitwright.kernels.floats import RUN, RawMatrix, raw, read, row_of, write
from bitwright.kernels.pieces import Piece, cut
from bitwright.kernels.simd import (
    LANES,
    Vector,
    copy_bytes,
    fma,
    inline,
    lane_numbers,
    load,
    scratch,
    splat,
    store,
    total,
    where,
)
from bitwright.threads import map_in_threads

_FEW_MODELS = 16  # A run of every model should fit in the L1 cache.


class Term(NamedTuple):
    """One row of values, and which of its differences from the base count."""

    values: np.ndarray
    weight: float
    #: An election leaves out smaller magnitudes, and equal ones from position `ties_end` on.
    threshold: float = 0.0
    ties_end: int = 0
    #: The chance of keeping each value, and the key that decides it.
    chance: float = 1.0
    key: int = 0


def blend(
    terms: Sequence[Term],
    base: np.ndarray | None,
    out: np.ndarray,
    *,
    elect: bool = False,
    average: bool = False,
    scale: float = 1.0,
    add_base: bool = True,
) -> bool:
    """out = base + scale · Σ weight · (values − base), for arrays of one row. Is all finite?

    With `elect`, only terms of the sum's sign count, and `average` divides by their |weights|.
    """
    rows, weights, thresholds, ties_ends, chances, keys = zip(*terms, strict=True)
    inputs, kinds = zip(*map(raw, [*rows, rows[0] if base is None else base]), strict=True)
    for view in inputs:
        view.flags.writeable = False  # A tuple's items must be of one type.
    settings = [np.array(column, np.float64) for column in (weights, thresholds, chances)]
    settings += [np.array(column, np.int64) for column in (ties_ends, keys, kinds)]
    flags = base is not None, add_base, average
    loop = _blender(len(terms), out.itemsize == 8, elect, min(chances) < 1)
    pieces = cut(out.shape, cost=len(terms))
    arguments = inputs, *settings, *flags, scale, *raw(out)
    return all(map_in_threads(lambda piece: loop(piece.left, piece.right, *arguments), pieces))


def inner_products(first: np.ndarray, second: np.ndarray) -> list[float]:
    """a·a, b·b and a·b in float64, for arrays of one row."""

    def multiply(piece: Piece) -> tuple[float, ...]:
        return _multiplier()(*raw(piece.of(first)), *raw(piece.of(second)))

    pieces = map_in_threads(multiply, cut(first.shape, cost=2))
    return [sum(column) for column in zip(*pieces, strict=True)]


@kernel
def _blender(models: int, is_double: bool, elect: bool, drops: bool) -> Callable[..., bool]:
    precision = np.float64 if is_double else np.float32
    matrices = types.UniTuple(types.Array(types.uint8, 3, "A", readonly=True), models + 1)
    run = RUN if models <= _FEW_MODELS else 2 * LANES
    room = models * run

    def blend_piece(
        left: int,
        right: int,
        inputs: Annotated[Any, matrices],
        weights: Doubles,
        thresholds: Doubles,
        chances: Doubles,
        ties_ends: Indices,
        keys: Indices,
        kinds: Indices,
        has_base: bool,
        add_base: bool,
        average: bool,
        scale: float,
        out: RawMatrix,
        out_kind: int,
    ) -> bool:
        base, values = scratch(precision, run), scratch(precision, room)
        zero, finite = splat(0, precision), True
        for index in range(0, run, LANES):
            store(base + index, zero)
        for column in range(left, right, run):
            count = min(run, right - column)
            if has_base:
                finite &= read(row_of(inputs[models], kinds[models], 0), column, count, base)
            for model in range(models):
                row = row_of(inputs[model], kinds[model], 0)
                finite &= read(row, column, count, values + model * run)
            for index in range(0, count, LANES):
                origin, position = load(base + index), column + index
                up = down = up_votes = down_votes = zero  # Without an election, `up` has it all.
                for model in range(models):
                    change, weight = load(values + (model * run + index)) - origin, weights[model]
                    if drops:
                        change = where(_uniform(keys[model], position) < chances[model], change, 0)
                    if elect:
                        ties_left = max(min(ties_ends[model] - position, LANES), 0)
                        change = _trimmed(change, thresholds[model], ties_left) * weight
                        up, up_votes = _vote(up, up_votes, change > 0, change, abs(weight))
                        down, down_votes = _vote(down, down_votes, change < 0, change, abs(weight))
                    else:
                        up += change * weight
                if elect:
                    rises = up + down >= 0
                    up, votes = where(rises, (up, up_votes), (down, down_votes))
                    if average:
                        up /= where(votes > 0, votes, 1)
                store(values + index, fma(up, scale, origin if add_base else zero))
            if is_double:
                copy_bytes(row_of(out, out_kind, 0).start + 8 * column, values, 8 * count)
                for index in range(count):
                    finite &= np.isfinite(values[index])
            else:
                finite &= write(values, count, row_of(out, out_kind, 0), column)
        return finite

    return blend_piece


@inline
def _trimmed(change: Vector, threshold: Any, ties_left: Any) -> Vector:
    tied = (abs(change) == threshold) & (lane_numbers() < ties_left)
    return where((abs(change) > threshold) | tied, change, 0)


@inline
def _vote(sums: Vector, votes: Vector, agrees: Vector, change: Vector, weight: Any) -> Any:
    return where(agrees, (sums + change, votes + weight), (sums, votes))


@inline
def _uniform(key: Any, position: Any) -> Vector:
    """SplitMix64's outputs from `position` on, in [0, 1). No thread needs another's state."""
    bits = (lane_numbers().astype(np.uint64) + position) * 0x9E3779B97F4A7C15 + key
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return (bits >> 40).astype(np.int32).astype(np.float32) * 2.0**-24


@kernel
def _multiplier() -> Callable[..., tuple[float, ...]]:
    def multiply(a: RawMatrix, a_kind: int, b: RawMatrix, b_kind: int) -> tuple[float, ...]:
        first, second = scratch(np.float64, RUN), scratch(np.float64, RUN)
        aa = bb = ab = splat(0, np.float64)
        for column in range(0, a.shape[1], RUN):
            count = min(RUN, a.shape[1] - column)
            read(row_of(a, a_kind, 0), column, count, first)
            read(row_of(b, b_kind, 0), column, count, second)
            for index in range(0, count, LANES):
                x, y = load(first + index), load(second + index)
                aa, bb, ab = fma(x, x, aa), fma(y, y, bb), fma(x, y, ab)
        return total(aa), total(bb), total(ab)

    return multiply
