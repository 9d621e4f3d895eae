"""Which weights stay, by the score |weight| · its column's scale. Of equal ones, the first go.

Each function returns the mask, True where a weight stays, or None if a weight is not finite. With
`out`, a contiguous matrix like the input, the same pass also writes the pruned weights.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bitwright.kernels.compiler import Doubles, Indices, OutBytes, helper, kernel
from bitwright.kernels.cutoffs import cutoff, first_hint
from bitwright.kernels.floats import RUN, RawMatrix, raw, read, row_of
from bitwright.kernels.pieces import Piece, aligned_empty, cut
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    address,
    inline,
    lane_numbers,
    load,
    shuffle,
    splat,
    store,
    to_bitmask,
    total,
    where,
)
from bitwright.threads import map_in_threads

Rule = Literal["threshold", "rows", "groups"]
_NO_COUNTS, _NO_SCALES, _NO_OUTPUT = np.empty(0, np.int64), np.empty(0), np.empty((0, 0))


def above(
    matrix: np.ndarray, scales: np.ndarray | None, limit: float, ties: int, out: np.ndarray | None
) -> np.ndarray | None:
    """Drop the scores under `limit`, and the first `ties` that equal it."""
    run = _Run(matrix, scales, out, "threshold")
    pieces = cut(matrix.shape)
    results = map_in_threads(lambda p: run(p, limit, ties if p is pieces[0] else 0), pieces)
    # How many ties a later piece must drop is known only once those before it have counted theirs.
    again, left = [], ties
    for piece, (_, found) in zip(pieces, results, strict=True):
        if (share := min(found, left)) and piece is not pieces[0]:
            again.append((piece, limit, share))
        left -= share
    map_in_threads(lambda arguments: run(*arguments), again)
    return run.mask if all(finite for finite, _ in results) else None


def in_rows(
    matrix: np.ndarray, scales: np.ndarray | None, counts: Any, out: np.ndarray | None
) -> np.ndarray | None:
    """Drop each row's lowest `counts`: one number, or one for each row."""
    counts = np.full(len(matrix), counts, np.int64)
    run = _Run(matrix, scales, out, "rows")
    pieces = cut(matrix.shape, matrix.shape[1], cost=2)
    results = map_in_threads(lambda piece: run(piece, counts=counts[piece.top :]), pieces)
    return run.mask if all(finite for finite, _ in results) else None


def in_groups(
    matrix: np.ndarray, scales: np.ndarray | None, kept: int, size: int, out: np.ndarray | None
) -> np.ndarray | None:
    """Keep the highest `kept` of each `size` in a row, and as many of a short last group."""
    run = _Run(matrix, scales, out, "groups", size)
    results = map_in_threads(lambda piece: run(piece, count=kept), cut(matrix.shape, size * LANES))
    return run.mask if all(finite for finite, _ in results) else None


class _Run:
    def __init__(
        self,
        matrix: np.ndarray,
        scales: np.ndarray | None,
        out: np.ndarray | None,
        rule: Rule,
        group: int = 1,
    ) -> None:
        self.mask = aligned_empty(matrix.shape, np.bool_)
        self._matrix, self._out, self._group = matrix, out, group
        self._scales = _NO_SCALES if scales is None else np.append(scales, np.zeros(LANES))
        # A float32 product could round two different scores into a tie.
        self._precision = np.float32 if scales is None and matrix.itemsize < 8 else np.float64
        self._loop = _masker(self._precision, rule, group)

    def __call__(
        self, piece: Piece, limit: float = 0, count: int = 0, counts: np.ndarray = _NO_COUNTS
    ) -> tuple[bool, int]:
        values = piece.of(self._matrix)
        if values.strides[1] != values.itemsize:
            values = np.ascontiguousarray(values)
        length = values.shape[1] + 2 * self._group + 4 * LANES
        room = np.empty(length, self._precision)
        room = room[-room.ctypes.data % 64 // room.itemsize :]  # Loads stay within cache lines.
        out = _NO_OUTPUT if self._out is None else piece.of(self._out)
        mask = piece.of(self.mask).view(np.uint8)[:, :, None]
        scales = self._scales[piece.left :]
        return self._loop(
            *raw(values), scales, limit, count, counts, room.view(np.uint8), mask, raw(out)[0]
        )


@kernel
def _masker(precision: type[np.floating], rule: Rule, group: int) -> Callable[..., Any]:
    by_rows, by_groups = rule == "rows", rule == "groups"
    margin = -(-group // LANES) * LANES  # A group's neighbours are read on both sides.
    # Short runs let reading and writing overlap, but a row's limit needs the whole row.
    span = 1 << 62 if by_rows else max(RUN // (group * LANES), 1) * group * LANES

    def mask_piece(
        piece: RawMatrix,
        kind: int,
        scales: Doubles,
        limit: float,
        count: int,
        counts: Indices,
        room: OutBytes,
        mask: RawMatrix,
        out: RawMatrix,
    ) -> tuple[bool, int]:
        scores = address(room, precision) + margin
        finite, ties = True, 0
        rows, columns, itemsize = piece.shape
        hint = first_hint(scores, columns)
        for row in range(rows):
            source = row_of(piece, kind, row)
            for left in range(0, columns, span):
                width = min(span, columns - left)
                finite &= read(source, left, width, scores)
                _score(scores, width, address(scales) + left, scales.size > 0)
                keep = row_of(mask, kind, row).start + left
                if by_groups:
                    for index in range(0, width, LANES):
                        best = _betters(scores, index, width, group) < count
                        store(keep + index, best, min(width - index, LANES))
                elif by_rows:
                    if not finite:
                        return False, 0
                    lowest_kept, under, hint = cutoff(scores, width, counts[row], hint)
                    _keep_above(scores, width, lowest_kept, counts[row] - under, keep)
                else:
                    ties += _keep_above(scores, width, limit, count - ties, keep)
                if out.size:
                    at, target = left * itemsize, row_of(out, kind, row).start
                    _copy_kept(source.start + at, keep, width, itemsize, target + at)
        return finite, ties

    return mask_piece


@helper
def _score(scores: Pointer, count: int, scales: Pointer, scaled: bool) -> None:
    for index in range(0, count, LANES):
        score = abs(load(scores + index))
        store(scores + index, _times(score, scales + index) if scaled else score)
    store(scores + count, splat(np.nan))  # Padding fails every comparison.


@inline
def _times(score: Vector, scales: Pointer) -> Vector:
    return score * load(scales).astype(score.dtype)


@helper
def _keep_above(scores: Pointer, count: int, limit: float, dropped_ties: int, keep: Pointer) -> int:
    """Returns how many equal `limit`."""
    tally = splat(0, np.int32)
    for index in range(0, count, LANES):
        score = load(scores + index)
        tally = where(score == limit, tally + 1, tally)
        store(keep + index, score >= limit, min(count - index, LANES))
    ties = total(tally)
    left, index = min(ties, dropped_ties), 0
    while left > 0:
        equal = to_bitmask(load(scores + index) == limit)
        while equal and left:
            keep[index + trailing_zeros(equal)] = 0
            equal &= equal - 1
            left -= 1
        index += LANES
    return ties


@inline
def _betters(scores: Pointer, index: Any, count: Any, size: int) -> Vector:
    """How many of its group outrank each score."""
    score, betters = load(scores + index), splat(0, np.int32)
    place = (lane_numbers() + index % size) % size
    for distance in range(1, size):
        if LANES % size == 0:
            partners = [lane ^ distance for lane in range(LANES)]
            other, is_later = shuffle(score, score, partners), (place ^ distance) > place
            wins = (other > score) | (is_later & (other == score))
        else:
            is_later = place + distance < size
            exists = lane_numbers() + distance < count - index
            later, earlier = (
                load(scores + index + distance),
                load(scores + index + (distance - size)),
            )
            wins = where(is_later, exists & (later >= score), earlier > score)
        betters = where(wins, betters + 1, betters)
    return betters


@helper
def _copy_kept(source: Pointer, keep: Pointer, count: int, itemsize: int, target: Pointer) -> None:
    if itemsize == 2:
        _copy_as(address(source, np.uint16), keep, count, address(target, np.uint16))
    elif itemsize == 4:
        _copy_as(address(source, np.uint32), keep, count, address(target, np.uint32))
    else:
        _copy_as(address(source, np.uint64), keep, count, address(target, np.uint64))


@helper
def _copy_as(source: Pointer, keep: Pointer, count: int, target: Pointer) -> None:
    whole = count - count % LANES
    for index in range(0, whole, LANES):
        store(target + index, where(load(keep + index) != 0, load(source + index), 0))
    for index in range(whole, count):
        target[index] = source[index] * keep[index]
