"""Copies between float dtypes and between memory orders."""

from collections.abc import Callable

import numpy as np

from bitwright.kernels.compiler import OutFloatMatrix, kernel
from bitwright.kernels.floats import RUN, RawMatrix, read, read_ahead, row_of, write
from bitwright.kernels.simd import LANES, address, copy_bytes, scratch
from bitwright.kernels.tiles import transpose_square

_BAND = 4 * LANES  # Source columns per visit to a row: whole cache lines, even at 16 bits.
_BAND_ROOM, _SQUARE_ROOM = LANES * _BAND, LANES * LANES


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
        band, square = scratch(np.float32, _BAND_ROOM), scratch(np.float32, _SQUARE_ROOM)
        rows, columns, _ = source.shape
        stride, next_rows = target.shape[1], LANES * source.strides[0]
        for left in range(0, columns, _BAND):
            width = min(_BAND, columns - left)
            for top in range(0, rows, LANES):
                height = min(LANES, rows - top)
                for row in range(height):
                    line = row_of(source, kind, top + row)
                    read_ahead(line, left, width, band + row * _BAND, next_rows)
                for start in range(0, width, LANES):
                    corner = address(target) + ((left + start) * stride + top)
                    if height == LANES and start + LANES <= width:
                        transpose_square(band + start, _BAND, corner, stride)
                        continue
                    transpose_square(band + start, _BAND, square, LANES)
                    for row in range(min(LANES, width - start)):
                        copy_bytes(corner + row * stride, square + row * LANES, 4 * height)

    return transpose
