"""Sums of powers, from which variance and kurtosis follow."""

from collections.abc import Callable

import numpy as np

from bitwright.kernels.compiler import kernel
from bitwright.kernels.floats import RUN, RawMatrix, raw, read, row_of
from bitwright.kernels.pieces import as_one_row, map_pieces
from bitwright.kernels.simd import LANES, fma, load, scratch, splat, total, where


def power_sums(matrix: np.ndarray, centre: float, limit: float) -> list[float]:
    """Σ(x − centre)ⁿ for n from 1 to 4, then how many values lie over `limit` from `centre`."""
    pieces = map_pieces(
        lambda values, _: _summer()(*raw(as_one_row(values)), centre, limit), matrix
    )
    return [sum(column) for column in zip(*pieces, strict=True)]


@kernel
def _summer() -> Callable[..., tuple[float, ...]]:
    def add_up(piece: RawMatrix, kind: int, centre: float, limit: float) -> tuple[float, ...]:
        values = scratch(np.float64, RUN)
        first = second = third = fourth = beyond = splat(0, np.float64)
        rows, columns, _ = piece.shape
        for row in range(rows):
            for column in range(0, columns, RUN):
                count = min(RUN, columns - column)
                read(row_of(piece, kind, row), column, count, values)
                for index in range(count, (count + LANES - 1) & -LANES):
                    values[index] = centre
                for index in range(0, count, LANES):
                    distance = load(values + index) - centre
                    square = distance * distance
                    first, second = first + distance, second + square
                    third, fourth = fma(square, distance, third), fma(square, square, fourth)
                    beyond = where(abs(distance) > limit, beyond + 1, beyond)
        return total(first), total(second), total(third), total(fourth), total(beyond)

    return add_up
