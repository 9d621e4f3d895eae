"""What kernels do with vectors, beyond their operators."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numpy.typing import DTypeLike

from bitwright.kernels.simd.bridge import inline
from bitwright.kernels.simd.values import (
    BUILDER,
    LANES,
    Pointer,
    Vector,
    alike,
    as_vector,
    call_intrinsic,
    call_llvm,
    lane_index,
    llvm_type,
    type_suffix,
)

_INDEX = np.dtype(np.int32)
_CACHE_LINE = 64


@inline
def scratch(dtype: DTypeLike, count: int) -> Pointer:
    """Uninitialized room on the stack. Call it in the function whose loops use it."""
    slot = cgutils.alloca_once(BUILDER.get(), llvm_type(np.dtype(dtype)), size=count)
    slot.align = _CACHE_LINE
    return Pointer(slot, dtype)


@inline
def address(array: Any, dtype: DTypeLike | None = None) -> Pointer:
    """A pointer to an array's first element, or a pointer seen as another dtype."""
    return array if dtype is None else array.view(dtype)


@inline
def load(pointer: Any, count: Any = None, *, lanes: int = LANES) -> Vector:
    """Consecutive elements. With a `count`, only that many are read and the rest are 0."""
    if count is not None:
        padded = scratch(pointer.dtype, lanes)
        store(padded, as_vector(0, pointer.dtype, lanes))
        _copy_lanes(padded, pointer, count)
        pointer = padded
    builder = BUILDER.get()
    source = builder.bitcast(pointer.value, llvm_type(pointer.dtype, lanes).as_pointer())
    return Vector(builder.load(source, align=1), pointer.dtype, lanes)


@inline
def store(pointer: Any, vector: Vector, count: Any = None) -> None:
    """Write the lanes, or the first `count` of them, converted to the pointer's dtype."""
    if count is not None:
        padded = scratch(pointer.dtype, LANES)
        store(padded, vector)
        _copy_lanes(pointer, padded, count)
        return
    value, builder = vector.astype(pointer.dtype).value, BUILDER.get()
    builder.store(value, builder.bitcast(pointer.value, value.type.as_pointer()), align=1)


def _copy_lanes(target: Pointer, source: Pointer, count: Any) -> None:
    # Not a masked store: LLVM 22 writes too many bytes for one that narrows a single lane.
    count = as_vector(count, np.dtype(np.int64), None)
    with BUILDER.get().if_else((count == LANES).value, likely=True) as (whole, partial):
        with whole:
            store(target, load(source))
        with partial:
            copy_bytes(target, source, count * target.dtype.itemsize)


@inline
def copy_bytes(target: Any, source: Any, count: Any) -> None:
    size = as_vector(count, np.dtype(np.int64), None)
    cgutils.raw_memcpy(BUILDER.get(), target.value, source.value, size.value, 1)


@inline
def prefetch(pointer: Pointer) -> None:
    """Start reading a cache line. Any address is safe."""
    read, keep, data = lane_index(0), lane_index(3), lane_index(1)
    call_llvm("llvm.prefetch.p0", ir.VoidType(), pointer.view(np.uint8).value, read, keep, data)


def gather(numbers: Sequence[Vector]) -> Vector:
    """A vector of single numbers."""
    vector = as_vector(0, numbers[0].dtype, len(numbers))
    for lane, number in enumerate(numbers):
        filled = BUILDER.get().insert_element(vector.value, number.value, lane_index(lane))
        vector = vector.holding(filled)
    return vector


@inline
def splat(number: Any, dtype: DTypeLike = np.float32) -> Vector:
    """`number` in every lane."""
    return as_vector(number, np.dtype(dtype), LANES)


@inline
def lane_numbers(lanes: Any = LANES) -> Vector:
    return as_vector(list(range(lanes)), _INDEX, lanes)


@inline
def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose lane by lane, between two values or two tuples of them."""
    if isinstance(chosen, tuple):
        items = [where(condition, *pair) for pair in zip(chosen, otherwise, strict=True)]
        return getattr(type(chosen), "_make", tuple)(items)
    chosen, otherwise = alike(chosen, otherwise)
    chosen, otherwise = (
        as_vector(side, side.dtype, side.lanes or condition.lanes) for side in (chosen, otherwise)
    )
    return chosen.holding(BUILDER.get().select(condition.value, chosen.value, otherwise.value))


@inline
def minimum(left: Any, right: Any) -> Vector:
    left, right = alike(left, right)
    return where(left < right, left, right)


@inline
def maximum(left: Any, right: Any) -> Vector:
    left, right = alike(left, right)
    return where(left > right, left, right)


@inline
def clamp(vector: Vector, low: Any, high: Any) -> Vector:
    """NaN becomes `low`."""
    return minimum(maximum(vector, low), high)


@inline
def fma(left: Any, right: Any, addend: Any) -> Vector:
    """left · right + addend, in one step where the processor can."""
    return call_intrinsic("fmuladd", left, right, addend)


@inline
def rint(vector: Vector) -> Vector:
    """Round to whole numbers, ties to even."""
    return call_intrinsic("rint", vector)


def shuffle(first: Vector, second: Vector, lanes: Sequence[int]) -> Vector:
    """The given lanes of `first` followed by `second`."""
    order = as_vector(list(lanes), _INDEX, len(lanes))
    picked = BUILDER.get().shuffle_vector(first.value, second.value, order.value)
    return Vector(picked, first.dtype, len(lanes))


def concatenate(vectors: Sequence[Vector]) -> Vector:
    """Join a power-of-two number of equal vectors."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    first, second = concatenate(vectors[:half]), concatenate(vectors[half:])
    return shuffle(first, second, range(2 * (first.lanes or 1)))


def butterfly(
    vector: Vector, combine: Callable[[Vector, Vector], Vector], span: int = LANES
) -> Vector:
    """Combine each run of `span` lanes, leaving the result in all of them."""
    while span := span // 2:
        partner = shuffle(vector, vector, [lane ^ span for lane in range(LANES)])
        vector = combine(vector, partner)
    return vector


@inline
def total(vector: Vector) -> Any:
    return butterfly(vector, Vector.__add__)[0]


@inline
def greatest(vector: Vector) -> Any:
    return butterfly(vector, maximum)[0]


@inline
def least(vector: Vector) -> Any:
    return butterfly(vector, minimum)[0]


@inline
def to_bitmask(condition: Vector) -> Any:
    """An unsigned integer with a bit per lane, the first lane lowest."""
    dtype = np.dtype(f"u{(condition.lanes or 0) // 8}")
    return Vector(BUILDER.get().bitcast(condition.value, llvm_type(dtype)), dtype, None)


@inline
def from_bitmask(mask: Any) -> Vector:
    lanes, dtype = 8 * mask.dtype.itemsize, np.dtype(np.bool_)
    return Vector(BUILDER.get().bitcast(mask.value, llvm_type(dtype, lanes)), dtype, lanes)


@inline
def any_lane(condition: Vector) -> Any:
    return to_bitmask(condition) != 0


@inline
def append_where(pointer: Pointer, vector: Vector, condition: Vector) -> Any:
    """Write the chosen lanes end to end, and return how many. A whole vector must have room."""
    if vector.dtype.itemsize < 4:  # Fewer processors have the instruction for narrow lanes.
        vector = vector.astype(np.uint32)
    name, kind = f"llvm.experimental.vector.compress.{type_suffix(vector)}", vector.value.type
    chosen = call_llvm(name, kind, vector.value, condition.value, kind(ir.Undefined))
    store(pointer, vector.holding(chosen))
    return call_intrinsic("ctpop", to_bitmask(condition).astype(np.int64))


def has_wide_registers() -> bool:
    """Whether one register holds a whole vector."""
    return "+avx512f" in _target()[2]


def has_float16() -> bool:
    """Whether the processor converts float16, as all do but x86 without F16C."""
    triple, _, features = _target()
    return "+f16c" in features or not triple.startswith("x86")


def _target() -> tuple[str, str, str]:
    return cpu_target.target_context.codegen().magic_tuple()


@inline
def lookup(table: Vector | Pointer, index: Vector) -> Vector:
    """`table[index]`, lane by lane. A table held in a vector becomes a permute instruction."""
    if isinstance(table, Pointer) or has_wide_registers():
        return _pick(table, index)
    # LLVM finds the permute only at the width of a register.
    low, high = _halves(table)
    return concatenate(
        [where(half > 7, _pick(high, half & 7), _pick(low, half & 7)) for half in _halves(index)]
    )


def _halves(vector: Vector) -> list[Vector]:
    return [shuffle(vector, vector, range(start, start + 8)) for start in (0, 8)]


def _pick(table: Vector | Pointer, index: Vector) -> Vector:
    return gather([table[index[lane]] for lane in range(index.lanes or 0)])
