"""An explicit vector type for Numba. This is the only package that touches LLVM.

Kernels are Numba functions that hold the loops. The straight-line arithmetic inside them is made
of `@inline` functions, which run once, at compile time, on stand-in values that emit LLVM
instructions. Their Python `if`s and `for`s therefore cost nothing at run time, which is how one
source serves every format.
"""

from bitwright.kernels.simd.bridge import compile_time, inline
from bitwright.kernels.simd.operations import (
    address,
    any_lane,
    append_where,
    butterfly,
    clamp,
    concatenate,
    copy_bytes,
    fma,
    from_bitmask,
    gather,
    greatest,
    has_float16,
    has_wide_registers,
    lane_numbers,
    least,
    load,
    lookup,
    maximum,
    minimum,
    prefetch,
    rint,
    scratch,
    shuffle,
    splat,
    store,
    to_bitmask,
    total,
    where,
)
from bitwright.kernels.simd.values import LANES, Pointer, Vector

__all__ = [
    "LANES",
    "Pointer",
    "Vector",
    "address",
    "any_lane",
    "append_where",
    "butterfly",
    "clamp",
    "compile_time",
    "concatenate",
    "copy_bytes",
    "fma",
    "from_bitmask",
    "gather",
    "greatest",
    "has_float16",
    "has_wide_registers",
    "inline",
    "lane_numbers",
    "least",
    "load",
    "lookup",
    "maximum",
    "minimum",
    "prefetch",
    "rint",
    "scratch",
    "shuffle",
    "splat",
    "store",
    "to_bitmask",
    "total",
    "where",
]
