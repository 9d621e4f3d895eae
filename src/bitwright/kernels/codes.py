"""Between numbers and codes, for every kind of grid. Codes are int32 and numbers float32."""

from typing import Any, NamedTuple

import numpy as np

from bitwright.formats import Format
from bitwright.formats.grids import (
    BF16,
    F16,
    Float,
    Grid,
    Integers,
    Minifloat,
    PowersOfTwo,
    ScaleType,
    Table,
)
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    clamp,
    has_float16,
    inline,
    load,
    lookup,
    maximum,
    minimum,
    rint,
    splat,
    where,
)

MANTISSA_BITS = 23
EXPONENT_MASK = 0x7F800000
_SIGN_MASK = -0x80000000
_BIAS = 127
# For processors that cannot convert float16. Overflow saturates to the code of infinity.
_SOFT_F16 = Minifloat("f16", 5, 10, 65536.0, F16.dtype)


class Levels(NamedTuple):
    """A table at run time. `reach` is the magnitude that a group's extreme is scaled to."""

    values: Vector | Pointer
    boundaries: Vector | Pointer
    reach: Vector


def table_array(values: np.ndarray, bits: int, reach: float) -> np.ndarray:
    """What `load_levels` reads: the values, the lower boundary of each, and the reach."""
    size = max(LANES, 1 << bits)
    table = np.full(2 * size + 1, np.inf, np.float32)
    table[:size] = values[-1]
    table[: values.size] = values
    table[size + 1 : size + values.size] = values[:-1] / 2 + values[1:] / 2
    table[-1] = reach
    return table


@inline
def load_levels(format: Format, table: Any) -> Levels | None:
    if not isinstance(format.grid, Table):
        return None
    size = max(LANES, 1 << format.bits)
    reach = splat(table[2 * size])
    if size > LANES:
        return Levels(table, table + size, reach)
    return Levels(load(table), load(table + size), reach)


def nearest(grid: Grid, number: Vector, levels: Levels | None) -> Vector:
    """The grid's value nearest to `number`."""
    if isinstance(grid, Integers):
        return rint(clamp(number, grid.low, grid.high))
    if isinstance(grid, Minifloat):
        rounder, shifted = _round_minifloat(grid, number)
        return _with_sign_of(number, shifted - rounder)
    return value_of(grid, code_of(grid, number, levels), levels)


def code_of(grid: Grid | ScaleType, number: Vector, levels: Levels | None = None) -> Vector:
    """The code of the nearest value. A power of two rounds down instead."""
    bits = number.view(np.int32)
    match grid:
        case Integers():
            # Adding 1.5·2²³ rounds to even and leaves the integer in the low bits.
            rounded = clamp(number, grid.low, grid.high) + (1.5 * 2**23 + _code_bias(grid))
            return rounded.view(np.int32) & (1 << grid.bits) - 1
        case Table():
            assert levels is not None
            code = splat(0, np.int32)
            for bit in reversed(range(grid.bits)):
                higher = code | 1 << bit
                code = where(number > lookup(levels.boundaries, higher), higher, code)
            return code
        case Minifloat():
            rounder, shifted = _round_minifloat(grid, number)
            dropped = MANTISSA_BITS - grid.mantissa_bits
            first_binade = _BIAS + 1 - grid.bias + dropped << grid.mantissa_bits
            binade = (rounder.view(np.int32) >> dropped) - first_binade
            steps = shifted.view(np.int32) - rounder.view(np.int32)
            return binade + steps | bits >> 31 & 1 << grid.bits - 1
        case PowersOfTwo():
            return (bits & EXPONENT_MASK) >> MANTISSA_BITS
    if grid == F16 and not has_float16():
        return code_of(_SOFT_F16, number)
    if grid == F16:
        return number.astype(np.float16).view(np.uint16).astype(np.int32)
    if grid == BF16:
        return bits + 0x7FFF + (bits >> 16 & 1) >> 16 & 0xFFFF
    return bits


def value_of(grid: Grid | ScaleType, code: Vector, levels: Levels | None = None) -> Vector:
    match grid:
        case Integers():
            twos_complement = grid.low < 0 and grid.bits == 8
            whole = code.astype(np.int8) if twos_complement else code - _code_bias(grid)
            return whole.astype(np.float32)
        case Table():
            assert levels is not None
            return lookup(levels.values, code)
        case Minifloat():
            return _minifloat_value(grid, code)
        case PowersOfTwo():
            return maximum(code << MANTISSA_BITS, 1 << MANTISSA_BITS - 1).view(np.float32)
    if grid == F16 and not has_float16():
        value = value_of(_SOFT_F16, code)
        return where(abs(value) < _SOFT_F16.high, value, np.inf)
    if grid == F16:
        return code.astype(np.uint16).view(np.float16).astype(np.float32)
    return (code << 16 if grid == BF16 else code).view(np.float32)


def neighbour(grid: ScaleType | Grid, code: Vector, distance: Vector) -> Vector:
    """The code `distance` places on, or one that is still valid."""
    if isinstance(grid, Integers):
        return code_of(grid, value_of(grid, code) + distance)
    moved = code + distance.astype(np.int32)
    if isinstance(grid, Float):
        return where(moved & (1 << grid.bits - 1) - 1 > 1, where(code == 0, code, moved), code)
    top = code_of(grid, splat(np.finfo(np.float32).max))
    return clamp(moved, 0, top)


def _code_bias(grid: Integers) -> int:
    return 0 if grid.bits == 8 else -grid.low


def _with_sign_of(number: Vector, magnitude: Vector) -> Vector:
    return (magnitude.view(np.int32) | number.view(np.int32) & _SIGN_MASK).view(np.float32)


def _round_minifloat(grid: Minifloat, number: Vector) -> tuple[Vector, Vector]:
    """A power of two whose last place is one step of the grid here, and |number| added to it."""
    magnitude = minimum(abs(number), grid.high)
    binade = maximum(magnitude, 2.0 ** (1 - grid.bias)).view(np.int32) & EXPONENT_MASK
    rounder = (binade + (MANTISSA_BITS - grid.mantissa_bits << MANTISSA_BITS)).view(np.float32)
    return rounder, rounder + magnitude


def _minifloat_value(grid: Minifloat, code: Vector) -> Vector:
    magnitude = code & (1 << grid.bits - 1) - 1
    rebias = _BIAS - grid.bias << MANTISSA_BITS
    normal = ((magnitude << MANTISSA_BITS - grid.mantissa_bits) + rebias).view(np.float32)
    subnormal = magnitude.astype(np.float32) * 2.0 ** (1 - grid.bias - grid.mantissa_bits)
    unsigned = where(magnitude < 1 << grid.mantissa_bits, subnormal, normal)
    return _with_sign_of(code << 32 - grid.bits, unsigned)
