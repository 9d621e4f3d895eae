"""Cuts a matrix into pieces for the thread pool. The cuts depend on its shape alone."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from bitwright.kernels.copies import transposer
from bitwright.kernels.floats import RUN, raw
from bitwright.kernels.simd import LANES
from bitwright.threads import map_in_threads

Result = TypeVar("Result")

# A piece repays its hand-over to a thread, and is short enough to let Ctrl-C through.
_FEWEST_VALUES, _MOST_VALUES = 1 << 18, 1 << 22
_PIECES = 16
_CACHE_LINE = 64
_TRANSPOSED_VALUES = 1 << 20  # Smaller copies lose more in waiting for the GIL than in the cache.


class Piece(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int

    def of(self, matrix: np.ndarray) -> np.ndarray:
        return matrix[self.top : self.bottom, self.left : self.right]


def cut(shape: tuple[int, ...], unit: int = RUN, cost: int = 1, row_unit: int = 1) -> list[Piece]:
    """Whole rows where they are short; otherwise rows cut at multiples of `unit` columns.

    `cost` says how much more work a value is than in the cheapest kernels.
    """
    rows, columns = shape
    count = rows * columns
    if count * cost <= _FEWEST_VALUES:
        return [Piece(0, rows, 0, columns)] if count else []
    size = min(max(count // _PIECES, _FEWEST_VALUES // cost), _MOST_VALUES // cost)
    width = _even_share(columns, size, unit) if columns > 2 * size else columns
    # Kernels may run a piece's rows together, so a piece of several holds them whole.
    height = _even_share(rows, size // columns, row_unit) if width == columns else 1
    return [
        Piece(top, min(top + height, rows), left, min(left + width, columns))
        for top in range(0, rows, height)
        for left in range(0, columns, width)
    ]


def map_pieces(
    work: Callable[[np.ndarray, Piece], Result], matrix: np.ndarray, unit: int = RUN, cost: int = 1
) -> list[Result]:
    """`work(values, piece)` over all of `matrix`. A column-major one is transposed bit by bit."""
    if not is_column_major(matrix):
        pieces = cut(matrix.shape, unit, cost)
        return map_in_threads(lambda piece: work(piece.of(matrix), piece), pieces)

    def in_bands(piece: Piece) -> list[Result]:
        most = _TRANSPOSED_VALUES // (piece.right - piece.left)
        height = _even_share(piece.bottom - piece.top, most, 2 * LANES)
        bands = [
            piece._replace(top=top, bottom=min(top + height, piece.bottom))
            for top in range(piece.top, piece.bottom, height)
        ]
        return [work(contiguous_rows(band.of(matrix)), band) for band in bands]

    pieces = cut(matrix.shape, unit, cost, LANES)
    return [result for results in map_in_threads(in_bands, pieces) for result in results]


def is_column_major(matrix: np.ndarray) -> bool:
    return matrix.strides[0] == matrix.itemsize != matrix.strides[1] and min(matrix.shape) > 1


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Starts on a cache line, so that no vector store straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _FEWEST_VALUES:
        return np.empty(shape, dtype)
    room = np.empty(size + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size].view(dtype).reshape(shape)


def contiguous_rows(matrix: np.ndarray) -> np.ndarray:
    """The matrix, or a copy with the same values whose rows are contiguous."""
    if matrix.strides[1] == matrix.itemsize:
        return matrix
    if not is_column_major(matrix) or matrix.dtype == np.float64:
        return np.ascontiguousarray(matrix)
    rows, columns = matrix.shape
    # Long rows lie an odd number of cache lines apart, or a column would fill one cache set.
    stride = columns if columns < RUN else (-(-columns // LANES) | 1) * LANES
    copy = aligned_empty((rows, stride), np.float32)
    transposer()(*raw(matrix.T), copy)
    return copy[:, :columns]


def as_one_row(values: np.ndarray) -> np.ndarray:
    """Kernels run fastest along long rows. This makes one, where that needs no copy."""
    return values.reshape(1, -1) if values.flags.c_contiguous else values


def _even_share(length: int, wanted: int, unit: int) -> int:
    shares = -(-length // max(wanted, unit))
    return -(-length // (shares * unit)) * unit
