"""Sums of powers, from which variance and kurtosis follow."""

from collections.abc import Callable

import numpy as np

from bitwright.kernels.compiler import OutDoubles, kernel
from bitwright.kernels.floats import RUN, RawMatrix, raw, read, row_of
from bitwright.kernels.pieces import Piece, as_one_row, map_pieces
from bitwright.kernels.simd import LANES, address, fma, load, scratch, splat, store, total, where


def power_sums(matrix: np.ndarray, centre: float, limit: float) -> list[float]:
    """Σ(x − centre)ⁿ for n from 1 to 4, then how many values lie over `limit` from `centre`."""
    pieces = map_pieces(
        lambda values, _: _summer()(*raw(as_one_row(values)), centre, limit), matrix
    )
    return [sum(column) for column in zip(*pieces, strict=True)]


def fourth_power_sums(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Σx⁴ along each row, and down each column."""

    def add_up(values: np.ndarray, piece: Piece) -> tuple[Piece, np.ndarray, np.ndarray]:
        by_row, by_column = np.zeros(len(values)), np.zeros(values.shape[1] + LANES)
        _margin_summer()(*raw(values), by_row, by_column)
        return piece, by_row, by_column[:-LANES]

    rows, columns = np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])
    for piece, by_row, by_column in map_pieces(add_up, matrix):
        rows[piece.top : piece.bottom] += by_row
        columns[piece.left : piece.right] += by_column
    return rows, columns


def column_sums(matrix: np.ndarray) -> np.ndarray:
    """Σx² and Σ|x| down each column, as two rows."""

    def add_up(values: np.ndarray, piece: Piece) -> tuple[Piece, np.ndarray]:
        sums = np.zeros((2, values.shape[1] + LANES))
        _column_summer()(*raw(values), *sums)
        return piece, sums[:, :-LANES]

    totals = np.zeros((2, matrix.shape[1]))
    for piece, sums in map_pieces(add_up, matrix):
        totals[:, piece.left : piece.right] += sums
    return totals


@kernel
def _column_summer() -> Callable[..., None]:
    def add_up(piece: RawMatrix, kind: int, squares: OutDoubles, magnitudes: OutDoubles) -> None:
        values = scratch(np.float64, RUN)
        rows, columns, _ = piece.shape
        for row in range(rows):
            for column in range(0, columns, RUN):
                count = min(RUN, columns - column)
                read(row_of(piece, kind, row), column, count, values)
                for index in range(0, count, LANES):
                    at, value = column + index, load(values + index)
                    store(address(squares) + at, fma(value, value, load(address(squares) + at)))
                    store(address(magnitudes) + at, abs(value) + load(address(magnitudes) + at))

    return add_up


@kernel
def _margin_summer() -> Callable[..., None]:
    def add_up(piece: RawMatrix, kind: int, by_row: OutDoubles, by_column: OutDoubles) -> None:
        values = scratch(np.float64, RUN)
        rows, columns, _ = piece.shape
        for row in range(rows):
            along = splat(0, np.float64)
            for column in range(0, columns, RUN):
                count = min(RUN, columns - column)
                read(row_of(piece, kind, row), column, count, values)
                for index in range(0, count, LANES):
                    square = load(values + index) * load(values + index)
                    down = address(by_column) + (column + index)
                    store(down, fma(square, square, load(down)))
                    along = fma(square, square, along)
            by_row[row] = total(along)

    return add_up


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
