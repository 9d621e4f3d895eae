"""The k-th smallest value or magnitude, exactly, with no copy of the whole input.

A seeded sample gives two values that almost surely bracket the one wanted. One pass counts what
lies below them and keeps the little that lies between, which is then sorted. If the bracket
missed, a wider one is tried, so the sample decides only how long this takes.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bitwright.kernels.compiler import OutBytes, kernel
from bitwright.kernels.floats import RUN, RawMatrix, raw, read, row_of
from bitwright.kernels.pieces import Piece, as_one_row, cut, is_column_major
from bitwright.kernels.run import convert
from bitwright.kernels.simd import (
    LANES,
    Vector,
    address,
    inline,
    load,
    scratch,
    splat,
    store,
    to_bitmask,
    total,
    where,
)
from bitwright.threads import map_in_threads

_SORTED_WHOLE = 1 << 14
_LARGEST_SAMPLE = 1 << 22
_MARGIN = 2.6  # Standard deviations of a sample rank: one bracket in 100 misses.
_ALWAYS_SORTED, _LONGEST_COPIED_GROUP = 256, 1 << 17
_GROUPED_AT_ONCE = 1 << 17  # A thread's copy should stay in the L2 cache.
_LANE_BITS, _LAST_LANE = (1 << LANES) - 1, 1 << LANES - 1
_QUEUE_ROOM = RUN + 1


class Ranked(NamedTuple):
    """The value at a rank, and how many are strictly smaller: the rest, up to it, are ties."""

    value: float
    below: int


class Bracketed(NamedTuple):
    """Counts of values under `low`, up to `low` and up to `high`; and those strictly between."""

    finite: bool
    under_low: int
    up_to_low: int
    up_to_high: int
    between: np.ndarray


def select(
    matrices: Iterable[np.ndarray], count: int, ranks: Sequence[int], magnitudes: bool = False
) -> list[Ranked] | None:
    """The values at 0-based `ranks` among all `count` in `matrices`; None if one is not finite.

    `matrices` is iterated twice, or rarely more, and may make each matrix anew every time.
    """
    if not all(0 <= rank < count for rank in ranks):
        raise IndexError(f"ranks must be from 0 to {count - 1}")
    found: dict[int, Ranked] = {}
    margin = _MARGIN if count > _SORTED_WHOLE else math.inf
    sample = _sorted_sample(matrices, count, magnitudes) if margin < math.inf else np.empty(0)
    while missing := sorted(set(ranks) - set(found)):
        brackets = _brackets(sample, count, missing, margin)
        parts: list[list[Bracketed]] = [[] for _ in brackets]
        seen = 0
        for matrix in matrices:
            seen += matrix.size
            for (low, high), pieces in zip(brackets, parts, strict=True):
                pieces += bracket(matrix, low, high, magnitudes)
        if seen != count:
            raise ValueError(f"expected {count} values on every pass, but got {seen}")
        for (low, high), pieces in zip(brackets, parts, strict=True):
            if not all(piece.finite for piece in pieces):
                return None
            found |= _ranks_within(pieces, low, high, missing)
        margin *= 4
    return [found[rank] for rank in ranks]


def select_in_groups(
    matrix: np.ndarray, size: int, ranks: Sequence[int], magnitudes: bool = False
) -> np.ndarray | None:
    """`select` in each run of `size` columns, which must divide a row: (ranks, rows, groups).

    The result is float64 for a float64 matrix, and otherwise float32.
    """
    rows, columns = matrix.shape
    out = np.empty((len(ranks), rows, columns // size), _precision(matrix))
    if size > _LONGEST_COPIED_GROUP:
        for row, group in np.ndindex(out.shape[1:]):
            values = matrix[row : row + 1, group * size : (group + 1) * size]
            if (ranked := select([values], size, ranks, magnitudes)) is None:
                return None
            out[:, row, group] = [each.value for each in ranked]
        return out

    def select_piece(piece: Piece) -> bool:
        values = piece.of(matrix)
        copy = np.empty(values.shape, out.dtype)
        if out.dtype == np.float32:
            finite = convert(values, copy)
        else:
            copy[...], finite = values, bool(np.isfinite(values).all())
        if magnitudes:
            np.abs(copy, out=copy)
        groups = copy.reshape(len(copy), -1, size)
        _put_in_place(groups, sorted(set(ranks)))
        target = out[:, piece.top : piece.bottom, piece.left // size : piece.right // size]
        for plane, rank in zip(target, ranks, strict=True):
            plane[...] = groups[:, :, rank]
        return finite

    height, width = max(_GROUPED_AT_ONCE // max(columns, 1), 1), _GROUPED_AT_ONCE // size * size
    pieces = [
        Piece(top, min(top + height, rows), left, min(left + width, columns))
        for top in range(0, rows, height)
        for left in range(0, columns, width)
    ]
    return out if all(map_in_threads(select_piece, pieces)) else None


def bracket(
    matrix: np.ndarray, low: float, high: float, magnitudes: bool = False
) -> list[Bracketed]:
    """One result for each piece of `matrix`."""
    matrix = matrix.T if is_column_major(matrix) else matrix
    return map_in_threads(partial(_bracket_piece, matrix, low, high, magnitudes), cut(matrix.shape))


def _put_in_place(groups: np.ndarray, ranks: list[int]) -> None:
    """NumPy vectorizes a sort and a partition at one rank, but not a partition at several."""
    if groups.shape[-1] <= _ALWAYS_SORTED or len(ranks) > 2:
        groups.sort()
        return
    start = 0
    for rank in ranks:
        groups[..., start:].partition(rank - start)
        start = rank + 1


def _bracket_piece(
    matrix: np.ndarray, low: float, high: float, magnitudes: bool, piece: Piece
) -> Bracketed:
    values, precision = as_one_row(piece.of(matrix)), _precision(matrix)
    room = np.empty(values.size + 1, precision)  # Pages that stay untouched take no memory.
    finite, under_low, up_to_low, up_to_high, kept = _bracketer(precision)(
        *raw(values), magnitudes, low, high, room.view(np.uint8)
    )
    return Bracketed(finite, under_low, up_to_low, up_to_high, room[:kept].copy())


def _precision(matrix: np.ndarray) -> type[np.floating]:
    return np.float64 if matrix.itemsize == 8 else np.float32


@lru_cache(maxsize=8)  # A model has few sizes of tensor.
def _sampled_places(count: int) -> np.ndarray:
    """One in each of many equal stretches, which reads memory in order."""
    size = min(int(count ** (2 / 3) / 3), _LARGEST_SAMPLE)
    return ((np.arange(size) + np.random.default_rng(0).random(size)) * (count / size)).astype(int)


def _sorted_sample(matrices: Iterable[np.ndarray], count: int, magnitudes: bool) -> np.ndarray:
    picks, drawn, start = _sampled_places(count), [], 0
    for matrix in matrices:
        matrix = matrix.T if is_column_major(matrix) else matrix
        first, last = picks.searchsorted(start), picks.searchsorted(start + matrix.size)
        places = picks[first:last] - start
        # `take` overlaps its cache misses, but would first copy a matrix with gaps.
        picked = matrix.take(places) if matrix.flags.c_contiguous else matrix.flat[places]
        drawn.append(picked.astype(_precision(matrix)))
        start += matrix.size
    sample = np.concatenate(drawn)
    return np.sort(np.abs(sample) if magnitudes else sample)


def _brackets(
    sample: np.ndarray, count: int, ranks: list[int], margin: float
) -> list[tuple[float, float]]:
    """Disjoint ranges around ascending `ranks`."""
    brackets: list[tuple[float, float]] = []
    for rank in ranks:
        share = rank / count
        centre = share * sample.size
        reach = margin * (math.sqrt(centre * (1 - share)) + 1)
        low = float(sample[int(centre - reach)]) if centre >= reach else -math.inf
        high = float(sample[int(centre + reach)]) if centre + reach < sample.size else math.inf
        while brackets and low <= brackets[-1][1]:
            earlier = brackets.pop()
            low, high = min(low, earlier[0]), max(high, earlier[1])
        brackets.append((low, high))
    return brackets


def _ranks_within(
    pieces: list[Bracketed], low: float, high: float, ranks: list[int]
) -> dict[int, Ranked]:
    _, *counts, kept = zip(*pieces, strict=True)
    under_low, up_to_low, up_to_high = map(sum, counts)
    between = np.concatenate(kept)
    places = [rank - up_to_low for rank in ranks if 0 <= rank - up_to_low < between.size]
    if len(places) == 1:
        between.partition(places[0])
    else:
        between.sort()
    found = {}
    for rank in ranks:
        if under_low <= rank < up_to_low:
            found[rank] = Ranked(low, under_low)
        elif up_to_low <= rank < up_to_low + between.size:
            value = between[rank - up_to_low]
            is_sorted = len(places) > 1
            under = between.searchsorted(value) if is_sorted else np.count_nonzero(between < value)
            found[rank] = Ranked(float(value), up_to_low + int(under))
        elif up_to_low <= rank < up_to_high:
            found[rank] = Ranked(high, up_to_low + between.size)
    return found


@kernel
def _bracketer(precision: type[np.floating]) -> Callable[..., tuple[bool, int, int, int, int]]:
    def count_and_keep(
        piece: RawMatrix, kind: int, magnitudes: bool, low: float, high: float, room: OutBytes
    ) -> tuple[bool, int, int, int, int]:
        values, queue = scratch(precision, RUN), scratch(np.int64, _QUEUE_ROOM)
        out = address(room, precision)
        under_low = up_to_low = up_to_high = splat(0, np.int32)
        finite, kept = True, 0
        rows, columns, _ = piece.shape
        for row in range(rows):
            for column in range(0, columns, RUN):
                count = min(RUN, columns - column)
                finite &= read(row_of(piece, kind, row), column, count, values)
                for index in range(count, (count + LANES - 1) & -LANES):
                    values[index] = np.nan  # Padding fails every comparison.
                queued = 0
                for index in range(0, count, LANES):
                    vector = load(values + index)
                    if magnitudes:
                        vector = abs(vector)
                        store(values + index, vector)
                    under_low = _tally(under_low, vector, low, True)
                    up_to_low = _tally(up_to_low, vector, low, False)
                    up_to_high = _tally(up_to_high, vector, high, False)
                    lanes = _lanes_between(vector, low, high)
                    # Few vectors have a second lane to keep, so the first skips the queue.
                    out[kept] = values[index + trailing_zeros(lanes | _LAST_LANE)]
                    kept += lanes != 0
                    lanes &= lanes - 1
                    queue[queued] = index << LANES | lanes
                    queued += lanes != 0
                # A vector gives up one lane a turn and queues again: no branch to mispredict.
                turn = 0
                while turn < queued:
                    entry = queue[turn]
                    out[kept + turn] = values[(entry >> LANES) + trailing_zeros(entry)]
                    entry &= entry - 1
                    queue[queued] = entry
                    queued += entry & _LANE_BITS != 0
                    turn += 1
                kept += queued
        return finite, total(under_low), total(up_to_low), total(up_to_high), kept

    return count_and_keep


@inline
def _rounded(limit: Any, like: Vector, upward: bool) -> Vector:
    """`limit` in the vector's dtype, rounded so that comparisons keep their meaning.

    A float64 limit meets float32 values when matrices of both types are ranked together.
    """
    near = limit.astype(like.dtype)
    if like.dtype == limit.dtype:
        return near
    wrong_side = limit > near if upward else limit < near
    bits = near.view(np.int32)
    away_from_zero = bits >= 0 if upward else bits < 0
    return where(wrong_side, where(away_from_zero, bits + 1, bits - 1).view(np.float32), near)


@inline
def _tally(counts: Vector, values: Vector, limit: Any, strictly: bool) -> Vector:
    limit = _rounded(limit, values, upward=strictly)
    return where(values < limit if strictly else values <= limit, counts + 1, counts)


@inline
def _lanes_between(values: Vector, low: Any, high: Any) -> Any:
    inside = (values > _rounded(low, values, False)) & (values < _rounded(high, values, True))
    return to_bitmask(inside).astype(np.int64)
