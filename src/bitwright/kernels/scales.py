"""From a group's range to its stored scale and offset, and from those to weights."""

from typing import NamedTuple

import numpy as np

from bitwright.formats import Format
from bitwright.formats.grids import (
    F16,
    Float,
    Integers,
    Minifloat,
    PowersOfTwo,
    ScaleType,
    Table,
)
from bitwright.kernels.codes import Levels, code_of, nearest, value_of
from bitwright.kernels.floats import poison
from bitwright.kernels.simd import (
    Pointer,
    Vector,
    butterfly,
    fma,
    inline,
    maximum,
    minimum,
    splat,
    store,
    where,
)

_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)


class Stored(NamedTuple):
    """The parameters of sixteen groups as stored: two codes, and what their values multiply."""

    scale: Vector
    offset: Vector
    super_scale: Vector
    super_offset: Vector


def offset_type(format: Format) -> ScaleType:
    if format.offset == "zero_point":
        assert isinstance(format.grid, Integers)
        return format.grid
    return format.scale_type


def groups_per_block(format: Format) -> int:
    return format.layout.size // format.group_size if format.layout else 1


def range_includes_zero(format: Format) -> bool:
    """Only a minimum with its own sign lets a grid leave 0 outside."""
    return format.offset != "minimum" or format.super_scale is not None


def divide(numerator: Vector, denominator: Vector) -> Vector:
    """The quotient, or 0 where the denominator is."""
    return numerator / where(denominator == 0, np.inf, denominator)


def signed_extreme(low: Vector, high: Vector) -> Vector:
    return where(high > -low, high, low)


def reach_of(format: Format, levels: Levels | None, signed: bool) -> Vector:
    """The level that a group's extreme is scaled to: with `signed` scales, the lowest one."""
    if levels is not None:
        return -levels.reach if signed else levels.reach
    assert isinstance(format.grid, Integers | Minifloat)
    return splat(format.grid.low if signed else format.grid.high)


def spanning_grid(
    format: Format, levels: Levels | None, low: Vector, high: Vector, signed: bool
) -> tuple[Vector, Vector]:
    """The step, and the value of level 0, of a grid that just covers `low` to `high`."""
    reach = reach_of(format, levels, signed)
    if format.offset:
        return (high * 0.5 - low * 0.5) / (reach * 0.5), low  # The range itself may overflow.
    if isinstance(format.scale_type, PowersOfTwo):
        reach = value_of(format.scale_type, code_of(format.scale_type, reach))
    return (signed_extreme(low, high) if signed else maximum(high, -low)) / reach, splat(0)


def minmax_is_signed(format: Format) -> bool:
    """ggml turns the longer side of a grid to the extreme. Other formats keep scales positive."""
    grid = format.grid
    balanced = isinstance(grid, Integers) and grid.low == -grid.high
    return format.layout is not None and format.has_signed_scales and not balanced


@inline
def minmax(
    format: Format, levels: Levels | None, low: Vector, high: Vector, super_scale: Vector
) -> Stored:
    step, origin = spanning_grid(format, levels, low, high, minmax_is_signed(format))
    return to_stored(format, step, origin, super_scale, never_clip=True)


@inline
def to_stored(
    format: Format, step: Vector, origin: Vector, super_scale: Vector, never_clip: bool = False
) -> Stored:
    """Round a step and origin to what the format can hold."""
    super_offset = splat(1)
    if format.super_scale == "block":
        super_scale = _block_super_scale(format, step)
        super_offset = -_block_super_scale(format, -origin)
    scale = _scale_code(format, divide(step, super_scale) if format.super_scale else step)
    if never_clip and isinstance(format.scale_type, Float) and _has_positive_scales(format):
        scale = where(value_of(format.scale_type, scale) < step, scale + 1, scale)
    stored = Stored(scale, splat(0, np.int32), super_scale, super_offset)
    if not format.offset:
        return stored
    unit = -step_and_offset(format, stored)[0] if format.offset == "zero_point" else super_offset
    return stored._replace(offset=code_of(offset_type(format), divide(origin, unit)))


def _has_positive_scales(format: Format) -> bool:
    """A zero scale is needed only where no level is 0, and is kept where ggml writes one."""
    return not format.layout and not isinstance(format.grid, Table)


def _scale_code(format: Format, scale: Vector) -> Vector:
    kind = format.scale_type
    if isinstance(kind, Minifloat):
        scale = maximum(scale, 2.0 ** (1 - kind.bias))
    elif isinstance(kind, Float) and _has_positive_scales(format):
        scale = where(abs(scale) < _smallest(kind), _smallest(kind), scale)
    elif format.super_scale == "span" or format.offset == "minimum":
        scale = _kept_from_zero(kind, scale)  # or the group would be erased, or flattened
    return code_of(kind, scale)


def _smallest(kind: ScaleType) -> float:
    return 1 if isinstance(kind, Integers) else 2.0**-24 if kind == F16 else _SMALLEST_NORMAL


def _kept_from_zero(kind: ScaleType, scale: Vector) -> Vector:
    return where((scale != 0) & (abs(scale) < _smallest(kind)), _smallest(kind), scale)


def _block_super_scale(format: Format, scales: Vector) -> Vector:
    kind, span = format.scale_type, groups_per_block(format)
    assert isinstance(kind, Integers)
    extreme = butterfly(scales, maximum, span)
    if kind.low < 0:
        extreme = signed_extreme(butterfly(scales, minimum, span), extreme)
    return value_of(F16, code_of(F16, _kept_from_zero(F16, extreme / (kind.low or kind.high))))


@inline
def step_and_offset(format: Format, stored: Stored) -> tuple[Vector, Vector]:
    """The step between levels, and the zero point or the minimum."""
    step = value_of(format.scale_type, stored.scale)
    offset = value_of(offset_type(format), stored.offset) if format.offset else splat(0)
    if format.super_scale:
        step = step * stored.super_scale
    return step, offset * stored.super_offset if format.super_scale == "block" else offset


@inline
def spread(format: Format, stored: Stored, steps: Pointer, offsets: Pointer) -> None:
    """Lay the parameters out in memory, from where each group can broadcast its own."""
    step, offset = step_and_offset(format, stored)
    store(steps, step)
    store(offsets, offset)


@inline
def poison_if_overflowing(
    format: Format,
    levels: Levels | None,
    stored: Stored,
    ends: tuple[Vector, Vector],
    so_far: Vector,
) -> Vector:
    """Poison `so_far` if a scale, or an end of the range as it decodes, is not finite."""
    step, offset = step_and_offset(format, stored)
    if format.layout and not isinstance(format.scale_type, PowersOfTwo):
        return poison(so_far, step + offset)  # float16 scales are far from float32's limit.
    for end in ends:
        so_far = poison(so_far, round_trip(format, levels, end, divisor_of(step), step, offset))
    return so_far


@inline
def divisor_of(step: Vector) -> Vector:
    return where(step == 0, np.inf, step)


def _position(format: Format, weights: Vector, divisor: Vector, offset: Vector) -> Vector:
    if format.offset == "minimum":
        return (weights - offset) / divisor
    return weights / divisor + offset if format.offset else weights / divisor


def _weight(format: Format, level: Vector, step: Vector, offset: Vector) -> Vector:
    if format.offset == "minimum":
        return fma(level, step, offset)
    return (level - offset) * step if format.offset else level * step


@inline
def encode(
    format: Format, levels: Levels | None, weights: Vector, divisor: Vector, offset: Vector
) -> Vector:
    return code_of(format.grid, _position(format, weights, divisor, offset), levels)


@inline
def decode(
    format: Format, levels: Levels | None, codes: Vector, step: Vector, offset: Vector
) -> Vector:
    return _weight(format, value_of(format.grid, codes.astype(np.int32), levels), step, offset)


@inline
def round_trip(
    format: Format,
    levels: Levels | None,
    weights: Vector,
    divisor: Vector,
    step: Vector,
    offset: Vector,
) -> Vector:
    level = nearest(format.grid, _position(format, weights, divisor, offset), levels)
    return _weight(format, level, step, offset)
