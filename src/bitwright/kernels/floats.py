"""Reading and writing runs of floats of any supported dtype and stride."""

from typing import Annotated, Any, NamedTuple

import ml_dtypes
import numpy as np
from numba.core import types

from bitwright.formats.grids import BF16, F16, Float
from bitwright.kernels.codes import code_of, value_of
from bitwright.kernels.compiler import helper, subroutine
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    address,
    any_lane,
    fma,
    gather,
    inline,
    lane_numbers,
    load,
    minimum,
    prefetch,
    splat,
    store,
    where,
)

#: A matrix as (row, column, byte): one Numba type, and so one compilation, for every dtype.
RawMatrix = Annotated[np.ndarray, types.Array(types.uint8, 3, "A", readonly=True)]

FLOAT32, FLOAT16, BFLOAT16, FLOAT64 = range(4)
KINDS = {
    np.dtype(np.float32): FLOAT32,
    np.dtype(np.float16): FLOAT16,
    np.dtype(ml_dtypes.bfloat16): BFLOAT16,
    np.dtype(np.float64): FLOAT64,
}
#: How kernels see each kind. Numba has no 16-bit floats, so two integer types stand for them.
CARRIERS = {FLOAT32: np.float32, FLOAT16: np.uint16, BFLOAT16: np.int16, FLOAT64: np.float64}
_SIXTEEN_BITS: dict[np.dtype, Float] = {np.dtype(np.uint16): F16, np.dtype(np.int16): BF16}
READ_AHEAD = 4096  # bytes

#: Values that kernels handle at a time where a format does not say; a few such runs fit in L1.
RUN = 512


def raw(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """The `RawMatrix` and kind that a kernel takes for `matrix`. Nothing is copied."""
    return matrix[:, :, None].view(np.uint8), KINDS[matrix.dtype]


class Row(NamedTuple):
    start: Pointer
    stride: int
    kind: int


@helper
def row_of(matrix: RawMatrix, kind: int, row: int) -> Row:
    return Row(address(matrix) + row * matrix.strides[0], matrix.strides[1], kind)


@inline
def row_over(numbers: Any) -> Row:
    """A contiguous float32 array as a row."""
    return Row(numbers.view(np.uint8), 4, FLOAT32)


@helper
def read(row: Row, column: int, count: int, out: Pointer) -> bool:
    """Copy `count` values to `out`, and zeros to the end of the last vector. Are they finite?"""
    return read_ahead(row, column, count, out, READ_AHEAD)


@subroutine
def read_ahead(row: Row, column: int, count: int, out: Pointer, ahead: int) -> bool:
    """`read`, while fetching the memory that lies `ahead` bytes further on."""
    start = row.start + column * row.stride
    if row.kind == FLOAT32:
        return _read_as(address(start, np.float32), row.stride, count, out, ahead)
    if row.kind == BFLOAT16:
        return _read_as(address(start, np.int16), row.stride, count, out, ahead)
    if row.kind == FLOAT16:
        return _read_as(address(start, np.uint16), row.stride, count, out, ahead)
    return _read_as(address(start, np.float64), row.stride, count, out, ahead)


@subroutine
def write(values: Pointer, count: int, row: Row, column: int) -> bool:
    """Copy `count` values into a contiguous row. Are they finite there?"""
    start = row.start + column * row.stride
    if row.kind == FLOAT32:
        return _write_as(values, count, address(start, np.float32))
    if row.kind == BFLOAT16:
        return _write_as(values, count, address(start, np.int16))
    if row.kind == FLOAT16:
        return _write_as(values, count, address(start, np.uint16))
    return _write_as(values, count, address(start, np.float64))


@inline
def poison(so_far: Vector, numbers: Vector) -> Vector:
    """Zeros, until a lane of `numbers` is NaN or infinite."""
    return fma(numbers, 0, so_far)


@inline
def is_clean(poisoned: Vector) -> Any:
    return ~any_lane(poisoned != 0)


@helper
def _read_as(source: Pointer, stride: int, count: int, out: Pointer, ahead: int) -> bool:
    # Two accumulators, or the latency of one would limit the loop.
    even = odd = _zeros_like(out)
    direct = count - count % (2 * LANES) if stride == _itemsize(source) else 0
    for index in range(0, direct, 2 * LANES):
        _prefetch_pair(source + index, ahead)
        even = poison(even, _widen_into(out + index, load(source + index)))
        odd = poison(odd, _widen_into(out + index + LANES, load(source + index + LANES)))
    for index in range(direct, count, LANES):
        picked = _load_strided(source, stride, index, count)
        even = poison(even, _widen_into(out + index, picked))
    return is_clean(even + odd)


@helper
def _write_as(values: Pointer, count: int, target: Pointer) -> bool:
    poisoned = splat(0)
    whole = count - count % LANES
    for index in range(0, whole, LANES):
        poisoned = _narrow_into(target + index, load(values + index), None, poisoned)
    if whole < count:
        rest = count - whole
        poisoned = _narrow_into(target + whole, load(values + whole, rest), rest, poisoned)
    return is_clean(poisoned)


@inline
def _itemsize(pointer: Pointer) -> int:
    return pointer.dtype.itemsize


@inline
def _zeros_like(pointer: Pointer) -> Vector:
    return splat(0, pointer.dtype)


@inline
def _prefetch_pair(source: Pointer, ahead: int) -> None:
    for line in range(0, 2 * LANES * source.dtype.itemsize, 64):
        prefetch(source.view(np.uint8) + ahead + line)


@inline
def _load_strided(source: Pointer, stride: int, first: int, count: int) -> Vector:
    """Values from `first` on, with zeros from `count` on."""
    start = source.view(np.uint8)
    offsets = [minimum(first + lane, count - 1) * stride for lane in range(LANES)]
    picked = gather([(start + offset).view(source.dtype)[0] for offset in offsets])
    return where(lane_numbers() < count - first, picked, 0)


def widened(stored: Vector) -> Vector:
    grid = _SIXTEEN_BITS.get(stored.dtype)
    return value_of(grid, stored.astype(np.int32)) if grid else stored


@inline
def _widen_into(out: Pointer, stored: Vector) -> Vector:
    numbers = widened(stored).astype(out.dtype)
    store(out, numbers)
    return numbers


@inline
def _narrow_into(target: Pointer, numbers: Vector, count: Any, poisoned: Vector) -> Vector:
    if grid := _SIXTEEN_BITS.get(target.dtype):
        stored = code_of(grid, numbers).astype(target.dtype)
        store(target, stored, count)
        return poison(poisoned, widened(stored))
    store(target, numbers, count)
    return poison(poisoned, numbers)
