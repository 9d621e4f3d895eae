"""The score that divides a row's lowest from the rest, found by counting and not by sorting.

Scores are not negative, so their bits are in the same order, and are close to their logarithm.
"""

from typing import Any, NamedTuple

import numpy as np

from bitwright.kernels.compiler import helper
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    greatest,
    inline,
    least,
    load,
    maximum,
    minimum,
    splat,
    total,
    where,
)

_MOST_GUESSES = 10
_FEWEST_FOR_A_SLOPE = 16


class Hint(NamedTuple):
    """What one row tells of the next: its cutoff's bits, and the bits between scores there."""

    bits: int
    gap: float


@helper
def first_hint(scores: Pointer, count: int) -> Hint:
    """Near their median, a quarter of typical scores lie within a factor of two."""
    return Hint(-1, 4 * (_bits(scores, 2.0) - _bits(scores, 1.0)) / count)


@helper
def cutoff(scores: Pointer, count: int, dropped: int, hint: Hint) -> tuple[float, int, Hint]:
    """A limit with at most `dropped` scores under it, and enough up to it; and how many under.

    Secant steps, or else bisection. Each end moves on to a score, so that ties take no steps.
    """
    under, low, high = 0, 0, _bits(scores, np.inf)
    pivot, gap = hint
    tries = last_pivot = last_up_to = 0
    while low < high and under < dropped:
        if tries >= _MOST_GUESSES or not low <= pivot < high:
            pivot = low + (high - low) // 2
        up_to, before, after = _split(scores, count, pivot)
        if tries and abs(up_to - last_up_to) >= _FEWEST_FOR_A_SLOPE:
            gap = (pivot - last_pivot) / (up_to - last_up_to)
        tries, last_pivot, last_up_to = tries + 1, pivot, up_to
        step = int(min(gap * (abs(dropped - up_to) - 1), high - low))
        if up_to <= dropped:
            under, low, pivot = up_to, after, after + min(step, high - after)
        else:
            high, pivot = before, before - 1 - step
    return _score(scores, low), under, Hint(low, gap)


@helper
def _split(scores: Pointer, count: int, pivot: int) -> tuple[int, int, int]:
    """How many scores are at most `pivot`, the highest of those, and the lowest of the rest."""
    state, limit = _no_scores(scores), _score(scores, pivot)
    for index in range(0, count, LANES):
        state = _add_scores(state, load(scores + index), limit)
    return _summary(scores, state)


@inline
def _no_scores(scores: Pointer) -> tuple[Vector, ...]:
    return splat(0, _whole(scores)), splat(0, scores.dtype), splat(np.inf, scores.dtype)


@inline
def _add_scores(state: Any, score: Vector, limit: Any) -> tuple[Vector, ...]:
    tally, before, after = state
    low = score <= limit
    return (
        where(low, tally + 1, tally),
        maximum(where(low, score, 0), before),
        minimum(where(low, np.inf, score), after),
    )


@inline
def _summary(scores: Pointer, state: Any) -> tuple[Any, ...]:
    tally, before, after = state
    ends = _bits(scores, greatest(before)), _bits(scores, least(after))
    return total(tally).astype(np.int64), *ends


@inline
def _bits(scores: Pointer, score: Any) -> Any:
    return splat(score, scores.dtype)[0].view(_whole(scores)).astype(np.int64)


@inline
def _score(scores: Pointer, bits: Any) -> Any:
    return bits.astype(_whole(scores)).view(scores.dtype)


def _whole(scores: Pointer) -> str:
    return f"i{scores.dtype.itemsize}"
