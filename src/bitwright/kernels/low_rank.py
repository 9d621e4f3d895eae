"""A matrix plus a low-rank product, without the product ever being stored."""

from collections.abc import Callable

import numpy as np

from bitwright.kernels.compiler import FloatMatrix, kernel
from bitwright.kernels.floats import RUN, RawMatrix, raw, read_ahead, row_of, write
from bitwright.kernels.pieces import Piece, aligned_empty, map_pieces
from bitwright.kernels.simd import LANES, address, fma, load, scratch, splat, store

_STEP = 4 * LANES  # Four sums at once hide the latency of each.


def add_product(matrix: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> bool:
    """out = matrix + left @ right, in float32, into contiguous rows. Is all finite?"""
    rank, columns = right.shape
    left = np.ascontiguousarray(left, np.float32)
    # Each step's part of `right` is contiguous, so that its rows do not contend for cache sets.
    padded = np.zeros((rank, columns + -columns % _STEP), np.float32)
    padded[:, :columns] = right
    steps = aligned_empty((padded.shape[1] // _STEP, rank * _STEP), np.float32)
    steps.reshape(-1, rank, _STEP)[...] = padded.reshape(rank, -1, _STEP).swapaxes(0, 1)

    def add(values: np.ndarray, piece: Piece) -> bool:
        factors = left[piece.top : piece.bottom], steps[piece.left // _STEP :]
        return _adder()(*raw(values), *factors, *raw(piece.of(out)))

    return all(map_pieces(add, matrix, cost=2))


@kernel
def _adder() -> Callable[..., bool]:
    def add(
        piece: RawMatrix,
        kind: int,
        left: FloatMatrix,
        steps: FloatMatrix,
        out: RawMatrix,
        out_kind: int,
    ) -> bool:
        values, finite = scratch(np.float32, RUN), True
        rows, columns, _ = piece.shape
        for column in range(0, columns, RUN):
            count = min(RUN, columns - column)
            for row in range(rows):
                read_ahead(row_of(piece, kind, row), column, count, values, 2 * piece.strides[0])
                for index in range(0, count, _STEP):
                    right = address(steps) + (column + index) * left.shape[1]
                    a = b = c = d = splat(0)
                    for term in range(left.shape[1]):
                        factor, part = left[row, term], right + term * _STEP
                        a = fma(load(part), factor, a)
                        b = fma(load(part + LANES), factor, b)
                        c = fma(load(part + 2 * LANES), factor, c)
                        d = fma(load(part + 3 * LANES), factor, d)
                    target = values + index
                    for change in (a, b, c, d):
                        store(target, load(target) + change)
                        target = target + LANES
                finite &= write(values, count, row_of(out, out_kind, row), column)
        return finite

    return add
