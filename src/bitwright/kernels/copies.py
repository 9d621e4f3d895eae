"""Copies between float dtypes and between memory orders."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bitwright.kernels.compiler import OutFloatMatrix, helper, kernel
from bitwright.kernels.floats import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    RUN,
    RawMatrix,
    read,
    row_of,
    widened,
    write,
)
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    address,
    copy_bytes,
    inline,
    load,
    prefetch,
    scratch,
)
from bitwright.kernels.tiles import store_transposed, transpose_square

_SQUARE_ROOM = LANES * LANES


@kernel
def converter() -> Callable[..., bool]:
    """Copy a matrix to one with contiguous rows. Returns whether every value is finite there."""

    def convert(source: RawMatrix, source_kind: int, target: RawMatrix, target_kind: int) -> bool:
        values = scratch(np.float32, RUN)
        finite = True
        rows, columns, _ = source.shape
        for row in range(rows):
            for column in range(0, columns, RUN):
                count = min(RUN, columns - column)
                finite &= read(row_of(source, source_kind, row), column, count, values)
                finite &= write(values, count, row_of(target, target_kind, row), column)
        return finite

    return convert


@kernel
def transposer() -> Callable[..., None]:
    """Write the transpose of `source` into the top left of `target`."""

    def transpose(source: RawMatrix, kind: int, target: OutFloatMatrix) -> None:
        rows, columns, size = source.shape
        if min(rows, columns) < LANES or source.strides[1] != size or kind == FLOAT64:
            _transpose_any(source, kind, target)
        elif kind == FLOAT32:
            _transpose_in_registers(source, address(source, np.float32), target)
        elif kind == BFLOAT16:
            _transpose_in_registers(source, address(source, np.int16), target)
        elif kind == FLOAT16:
            _transpose_in_registers(source, address(source, np.uint16), target)

    return transpose


@helper
def _transpose_in_registers(source: RawMatrix, start: Pointer, target: OutFloatMatrix) -> None:
    """The last square of each side overlaps the one before, so that all are whole."""
    rows, columns, _ = source.shape
    stride = target.shape[1]
    for next_top in range(0, rows, LANES):
        top = min(next_top, rows - LANES)
        for next_left in range(0, columns, LANES):
            left = min(next_left, columns - LANES)
            corner = address(target) + (left * stride + top)
            _move_square(start + left, top, source.strides[0], corner, stride)


@inline
def _move_square(column: Pointer, top: Any, row_bytes: Any, out: Pointer, stride: Any) -> None:
    rows = [column.view(np.uint8) + (top + row) * row_bytes for row in range(LANES)]
    for row in rows:
        prefetch(row + LANES * row_bytes)
    store_transposed([widened(load(row.view(column.dtype))) for row in rows], out, stride)


@helper
def _transpose_any(source: RawMatrix, kind: int, target: OutFloatMatrix) -> None:
    square, turned = scratch(np.float32, _SQUARE_ROOM), scratch(np.float32, _SQUARE_ROOM)
    rows, columns, _ = source.shape
    for top in range(0, rows, LANES):
        height = min(LANES, rows - top)
        for left in range(0, columns, LANES):
            width = min(LANES, columns - left)
            for row in range(height):
                read(row_of(source, kind, top + row), left, width, square + row * LANES)
            transpose_square(square, LANES, turned, LANES)
            for row in range(width):
                corner = address(target) + ((left + row) * target.shape[1] + top)
                copy_bytes(corner, turned + row * LANES, 4 * height)
