"""The scale search of the `mse` method, one group to a lane.

Each trial rounds a group to a grid, then solves by least squares for the step and origin that
suit those codes best. The winner is rounded to what can be stored, its neighbours are tried, and
the result is kept only where it beats `minmax`.
"""

from typing import NamedTuple

import numpy as np

from bitwright.formats import Format
from bitwright.formats.grids import F16
from bitwright.kernels.candidates import trial_codes, trial_grids
from bitwright.kernels.codes import Levels, code_of, nearest, neighbour, value_of
from bitwright.kernels.compiler import helper
from bitwright.kernels.floats import RUN, Row, read
from bitwright.kernels.scales import (
    Stored,
    divide,
    groups_per_block,
    minmax,
    offset_type,
    range_includes_zero,
    spanning_grid,
    step_and_offset,
    to_stored,
)
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    butterfly,
    fma,
    inline,
    load,
    maximum,
    splat,
    where,
)
from bitwright.kernels.tiles import has_long_groups, lane_length


class Groups(NamedTuple):
    """Short groups lie transposed in `values` and `weights`. A long one is read into them."""

    values: Pointer
    weights: Pointer
    row: Row
    column: int
    length: int
    importance: Row
    importance_column: int
    uniform: bool


class Moments(NamedTuple):
    """Weighted sums of the levels q and the rounding errors r, both in steps."""

    w: Vector
    q: Vector
    r: Vector
    qq: Vector
    qr: Vector
    rr: Vector


class Trial(NamedTuple):
    step: Vector
    origin: Vector


@helper
def search(
    format: Format,
    levels: Levels | None,
    groups: Groups,
    low: Vector,
    high: Vector,
    super_scale: Vector,
) -> Stored:
    unit = _error_unit(format, low, high)
    baseline = minmax(format, levels, low, high, super_scale)
    trial = _trial_of(format, baseline, unit)
    moments = _moments(format, levels, groups, trial)
    baseline_error, total_weight = _error(moments.rr, trial, unit), moments.w

    best, least_error = _first_trial(format, levels, low, high), splat(np.inf)
    grids, starts, rounds = trial_grids(format)
    for number in range(rounds):
        anchor = best  # Fixed for the round, so that the processor can overlap its trials.
        first = starts[number] if number or groups.uniform else 0
        for index in range(first, starts[number + 1]):
            trial = _vary(format, anchor, grids[2 * index], grids[2 * index + 1], unit)
            moments = _moments(format, levels, groups, trial)
            fitted, error = _refit(format, trial, moments, total_weight, unit)
            best, least_error = where(error < least_error, (fitted, error), (best, least_error))

    chosen = centre = to_stored(format, best.step, best.origin, super_scale) if rounds else baseline
    least_error = splat(np.inf)
    moves, count = trial_codes(format)
    for index in range(count):
        stored = _move(format, centre, moves[2 * index], moves[2 * index + 1])
        trial = _trial_of(format, stored, unit)
        error = _error(_moments(format, levels, groups, trial).rr, trial, unit)
        chosen, least_error = where(error < least_error, (stored, error), (chosen, least_error))
    gain = _per_block(format, baseline_error - least_error)
    if _has_block_scales(format):
        trial = _trial_of(format, chosen, unit)
        moments = _moments(format, levels, groups, trial)
        chosen, more = _refit_block(format, chosen, trial, moments, total_weight, unit)
        gain += more
    return where(gain > 0, chosen, baseline)


@helper
def _moments(format: Format, levels: Levels | None, groups: Groups, trial: Trial) -> Moments:
    zero = splat(0)
    sums = Moments(zero, zero, zero, zero, zero, zero)
    inverse = 1 / trial.step
    long = has_long_groups(format)
    for start in range(0, groups.length if long else 1, RUN):
        length = LANES * lane_length(format)
        if long:
            length = min(RUN, groups.length - start)
            read(groups.row, groups.column + start, length, groups.values)
            read(groups.importance, groups.importance_column + start, length, groups.weights)
        for index in range(0, length, LANES):
            sums = _accumulate(format, levels, sums, groups, index, inverse, trial.origin)
    return _per_group(format, sums)


@inline
def _accumulate(
    format: Format,
    levels: Levels | None,
    sums: Moments,
    groups: Groups,
    index: int,
    inverse: Vector,
    origin: Vector,
) -> Moments:
    value, w = load(groups.values + index), load(groups.weights + index)
    position = (value - origin if format.offset else value) * inverse
    q = nearest(format.grid, position, levels)
    r = position - q
    wq, wr = w * q, w * r
    return Moments(
        sums.w + w,
        sums.q + wq,
        sums.r + wr,
        fma(wq, q, sums.qq),
        fma(wq, r, sums.qr),
        fma(wr, r, sums.rr),
    )


@inline
def _per_group(format: Format, sums: Moments) -> Moments:
    if has_long_groups(format):
        return Moments(*(butterfly(vector, Vector.__add__) for vector in sums))
    return sums


@inline
def _per_block(format: Format, vector: Vector) -> Vector:
    return butterfly(vector, Vector.__add__, groups_per_block(format))


@inline
def _error_unit(format: Format, low: Vector, high: Vector) -> Vector:
    """Errors are compared in this unit, so that their squares neither vanish nor overflow."""
    return maximum(butterfly(maximum(high, -low), maximum, groups_per_block(format)), 1e-28)


@inline
def _error(squared_steps: Vector, trial: Trial, unit: Vector) -> Vector:
    step = trial.step * (1 / unit)  # The reciprocal is computed once, outside the loops.
    return squared_steps * step * step


def _invertible(step: Vector, unit: Vector) -> Vector:
    """A step of 0 erases its group. So does a tiny one, whose error can be computed."""
    tiny = unit * 1e-9
    return where(abs(step) < tiny, tiny, step)


@inline
def _trial_of(format: Format, stored: Stored, unit: Vector) -> Trial:
    step, offset = step_and_offset(format, stored)
    step = _invertible(step, unit)
    return Trial(step, -offset * step if format.offset == "zero_point" else offset)


@inline
def _first_trial(format: Format, levels: Levels | None, low: Vector, high: Vector) -> Trial:
    return Trial(*spanning_grid(format, levels, low, high, format.has_signed_scales))


@inline
def _vary(format: Format, anchor: Trial, factor: Vector, shift: Vector, unit: Vector) -> Trial:
    step = _invertible(anchor.step * factor, unit)
    if format.offset == "zero_point":
        zero_point = nearest(format.grid, shift - divide(anchor.origin, anchor.step), None)
        return Trial(step, -zero_point * step)
    middle = ((1 << format.bits) - 1) / 2
    return Trial(step, anchor.origin + (anchor.step - step) * middle + step * shift)


@inline
def _refit(
    format: Format, trial: Trial, sums: Moments, w: Vector, unit: Vector
) -> tuple[Trial, Vector]:
    """The best grid for the trial's codes, and its error. Stretch and slide are in steps."""
    if not format.offset:
        stretch = divide(sums.qr, sums.qq)
        error = sums.rr - stretch * sums.qr
        return Trial(fma(trial.step, stretch, trial.step), trial.origin), _error(error, trial, unit)
    zero_at = -trial.origin / trial.step
    if format.offset == "zero_point":
        spread = sums.qq - zero_at * (2 * sums.q - zero_at * w)
        stretch = divide(sums.qr - zero_at * sums.r, maximum(spread, 0))
        slide = -zero_at * stretch
    else:
        determinant = w * sums.qq - sums.q * sums.q
        solvable = determinant > 1e-5 * w * sums.qq
        stretch = where(solvable, (w * sums.qr - sums.q * sums.r) / determinant, 0)
        slide = (sums.r - stretch * sums.q) / w
        if range_includes_zero(format):
            pinned = divide(sums.qr - zero_at * sums.q, sums.qq), zero_at
            stretch, slide = where(slide > zero_at, pinned, (stretch, slide))
    error = (
        sums.rr
        + stretch * (stretch * sums.qq + 2 * (slide * sums.q - sums.qr))
        + slide * (slide * w - 2 * sums.r)
    )
    fitted = Trial(fma(trial.step, stretch, trial.step), fma(trial.step, slide, trial.origin))
    return fitted, where(fitted.step > 0, _error(error, trial, unit), np.inf)


@inline
def _has_block_scales(format: Format) -> bool:
    return format.super_scale == "block"


@inline
def _refit_block(
    format: Format, stored: Stored, trial: Trial, sums: Moments, w: Vector, unit: Vector
) -> tuple[Stored, Vector]:
    """The best super-scales for these codes, and the error that they save.

    Where one column outweighs the rest, only they are fine enough to hit its value.
    """
    step, origin = trial.step / unit, trial.origin / unit
    products = step * step * sums.qq, step * origin * sums.q, origin * origin * w
    pulls = step * step * sums.qr, step * origin * sums.r
    qq, qo, oo, q_pull, o_pull = (_per_block(format, each) for each in (*products, *pulls))
    stretch = divide(q_pull, qq)
    if format.offset:
        ridge = 1.001  # One column alone cannot settle two unknowns.
        coupling = divide(qo, ridge * oo)
        stretch = divide(q_pull - coupling * o_pull, ridge * qq - coupling * qo)
    super_scale, stretch = _stretched(stored.super_scale, stretch)
    super_offset, slide = _stretched(stored.super_offset, divide(o_pull - stretch * qo, oo))
    saved = stretch * (2 * q_pull - stretch * qq - 2 * slide * qo) + slide * (
        2 * o_pull - slide * oo
    )
    refitted = stored._replace(super_scale=super_scale, super_offset=super_offset)
    return where(saved > 0, (refitted, saved), (stored, splat(0)))


def _stretched(number: Vector, share: Vector) -> tuple[Vector, Vector]:
    """`number` grown by `share` and rounded to float16, and the share by which it really grew."""
    grown = value_of(F16, code_of(F16, fma(number, share, number)))
    return grown, divide(grown - number, number)


@inline
def _move(format: Format, stored: Stored, scale_move: Vector, offset_move: Vector) -> Stored:
    return stored._replace(
        scale=neighbour(format.scale_type, stored.scale, splat(scale_move)),
        offset=neighbour(offset_type(format), stored.offset, splat(offset_move)),
    )
