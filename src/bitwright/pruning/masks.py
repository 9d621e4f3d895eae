"""Exact masks from scores: a weight's magnitude, times its column's scale if there is one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bitwright.kernels import masks, selection
from bitwright.pruning.patterns import Pattern
from bitwright.quantization.encoding import NotFinite

_SCORED_AT_ONCE = 1 << 20

#: Gives a matrix and its columns' float64 scales, anew each time it is called.
Source = Callable[[], tuple[np.ndarray, np.ndarray | None]]


def choose(
    matrix: np.ndarray,
    scales: np.ndarray | None,
    pattern: Pattern,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """True where a weight stays. `out`, contiguous and like `matrix`, gets the pruned weights."""
    if not matrix.size:
        return np.ones(matrix.shape, np.bool_)
    if pattern.kind == "n:m":
        return _checked(masks.in_groups(matrix, scales, *pattern.size, out))
    if pattern.kind != "unstructured":
        return _in_blocks(matrix, scales, pattern, out)
    if pattern.scope == "row":
        return drop_in_rows(matrix, pattern.count(matrix.shape[1]), scales, out)
    return drop(matrix, pattern.count(matrix.size), scales, out)


def drop(
    matrix: np.ndarray, count: int, scales: np.ndarray | None = None, out: np.ndarray | None = None
) -> np.ndarray:
    """Drop the `count` lowest scores of the matrix."""
    limit, ties = _cutoff([lambda: (matrix, scales)], matrix.size, count)
    return _checked(masks.above(matrix, scales, limit, ties, out))


def drop_in_rows(
    matrix: np.ndarray,
    counts: int | np.ndarray,
    scales: np.ndarray | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    return _checked(masks.in_rows(matrix, scales, counts, out))


def global_counts(sources: Sequence[Source], size: int, count: int) -> list[int]:
    """How many of the `count` lowest of all `size` scores each matrix has, one at a time."""
    limit, ties = _cutoff(sources, size, count)
    counts = []
    for source in sources:
        slabs = _Scores([source])
        found = [piece for slab in slabs for piece in selection.bracket(slab, limit, limit, True)]
        under = sum(piece.under_low for piece in found)
        share = min(sum(piece.up_to_low for piece in found) - under, ties)
        counts.append(under + share)
        ties -= share
    return counts


@dataclass(frozen=True)
class _Scores:
    sources: Sequence[Source]

    def __iter__(self) -> Iterator[np.ndarray]:
        for source in self.sources:
            matrix, scales = source()
            if scales is None:
                yield matrix
                continue
            height = max(_SCORED_AT_ONCE // matrix.shape[1], 1)
            for top in range(0, len(matrix), height):
                with np.errstate(invalid="ignore"):
                    scores = np.multiply(matrix[top : top + height], scales, dtype=np.float64)
                yield scores


def _cutoff(sources: Sequence[Source], size: int, count: int) -> tuple[float, int]:
    """The score under which all go, and how many that equal it go too."""
    if count in (0, size):
        return (math.inf if count else 0.0), 0
    if (ranked := selection.select(_Scores(sources), size, [count], magnitudes=True)) is None:
        raise NotFinite
    return ranked[0].value, count - ranked[0].below


def _in_blocks(
    matrix: np.ndarray, scales: np.ndarray | None, pattern: Pattern, out: np.ndarray | None
) -> np.ndarray:
    """Blocks rank by their mean squared score, so that short ones at the edges compete evenly."""
    (rows, columns), (height, width) = matrix.shape, pattern.block_shape(matrix.shape)
    tops, lefts = np.arange(0, rows, height), np.arange(0, columns, width)
    sums, done = np.zeros((tops.size, lefts.size)), 0
    for scores in _Scores([lambda: (matrix, np.ones(columns) if scales is None else scales)]):
        blocks, starts = np.unique((done + np.arange(len(scores))) // height, return_index=True)
        with np.errstate(over="ignore"):
            squares = np.add.reduceat(np.square(scores, out=scores), lefts, axis=1)
            sums[blocks] += np.add.reduceat(squares, starts, axis=0)
        done += len(scores)
    heights, widths = np.diff(tops, append=rows), np.diff(lefts, append=columns)
    kept = drop(sums / np.outer(heights, widths), pattern.count(sums.size))
    mask = kept.repeat(widths, axis=1).repeat(heights, axis=0)
    if out is not None:
        bits = f"u{matrix.itemsize}"
        np.multiply(matrix.view(bits), mask, out=out.view(bits))
    return mask


def _checked(mask: np.ndarray | None) -> np.ndarray:
    if mask is None:
        raise NotFinite
    return mask
