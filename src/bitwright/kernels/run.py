"""Runs the kernels over whole matrices. Each function says whether every value was finite."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bitwright.formats import Format
from bitwright.formats.grids import Table
from bitwright.kernels.codes import table_array
from bitwright.kernels.compiler import kernel_format
from bitwright.kernels.copies import converter
from bitwright.kernels.decode import decoder
from bitwright.kernels.encode import Fit, encoder
from bitwright.kernels.error_sums import comparer
from bitwright.kernels.floats import raw
from bitwright.kernels.histogram import COPIES, bin_counter
from bitwright.kernels.pieces import (
    Piece,
    aligned_empty,
    as_one_row,
    contiguous_rows,
    cut,
    is_column_major,
    map_pieces,
)
from bitwright.kernels.ranges import range_finder
from bitwright.kernels.sweep import BLOCK
from bitwright.kernels.sweep import sweep as sweep
from bitwright.kernels.tiles import has_long_groups, rows_run_together, tile_length, tile_room
from bitwright.threads import map_in_threads

Parts = Mapping[str, np.ndarray]
Sums = tuple[float, ...]

_NO_BYTES, _NO_FLOATS = np.empty(0, np.uint8), np.empty(0, np.float32)
_SEARCH_COST = 8
SWEEP_BLOCK = BLOCK


def encode(
    matrix: np.ndarray,
    format: Format,
    fit: Fit,
    parts: Parts,
    importance: np.ndarray | None = None,
    threshold: float = -1.0,
    error_scales: np.ndarray | None = None,
) -> tuple[bool, list[Sums]]:
    """Fill those of `data`, `scales` and `zero_points` that are in `parts`.

    With a `threshold` for outliers, also return each piece's error sums.
    """
    if format.plain_dtype is not None:
        return _encode_plain(matrix, format.plain_dtype, parts, threshold, error_scales)
    columns = matrix.shape[1]
    loop = encoder(kernel_format(format), fit)
    searching = fit == "mse"
    arguments = (
        columns,
        *_stored_arrays(format, parts),
        _repeated(format, importance, columns) if searching else _NO_FLOATS,
        importance is None,
        threshold,
        _NO_FLOATS if error_scales is None else _repeated(format, error_scales, columns),
    )
    together = rows_run_together(format, columns)

    def encode_piece(values: np.ndarray, piece: Piece) -> Any:
        values = as_one_row(values) if together else values
        return loop(*raw(values), piece.top, piece.left, *arguments)

    whole_rows = fit != "given" and not format.group_size
    unit = columns if whole_rows else _cut_unit(format)
    results = map_pieces(encode_piece, matrix, unit, _SEARCH_COST if searching else 1)
    return all(result[0] for result in results), [result[1:] for result in results]


def _encode_plain(
    matrix: np.ndarray,
    dtype: np.dtype,
    parts: Parts,
    threshold: float,
    error_scales: np.ndarray | None,
) -> tuple[bool, list[Sums]]:
    out = parts["data"].view(dtype) if "data" in parts else None

    def convert_piece(values: np.ndarray, piece: Piece) -> tuple[bool, Sums]:
        rounded = np.empty(values.shape, dtype) if out is None else piece.of(out)
        finite = _convert_piece(values, rounded)
        if error_scales is not None:
            factors = error_scales[piece.left : piece.right]
            values, rounded = values * factors, rounded * factors
        return finite, _compare_piece(values, rounded, threshold) if threshold >= 0 else ()

    results = map_pieces(convert_piece, matrix, cost=2)
    return all(result[0] for result in results), [result[1] for result in results]


class Decoder:
    """Decodes any piece of one stored matrix."""

    def __init__(self, format: Format, parts: Parts, rows: int, columns: int) -> None:
        self._format, self._shape = format, (rows, columns)
        self._loop = decoder(kernel_format(format))
        self._arguments = (columns, *_stored_arrays(format, parts))
        self._together = rows_run_together(format, columns)

    def rows(self, top: int, bottom: int, dtype: DTypeLike) -> tuple[bool, np.ndarray]:
        out = aligned_empty((bottom - top, self._shape[1]), dtype)
        pieces = cut(out.shape, _cut_unit(self._format))
        finite = map_in_threads(lambda p: self._fill_piece(p.of(out), top + p.top, p.left), pieces)
        return all(finite), out

    def error_sums(self, original: np.ndarray, threshold: float) -> list[Sums]:
        def piece_sums(values: np.ndarray, piece: Piece) -> Sums:
            decoded = aligned_empty(values.shape, np.float32)
            self._fill_piece(decoded, piece.top, piece.left)
            return _compare_piece(values, decoded, threshold)

        # Small pieces, so that the decoded values are still in the cache when they are compared.
        return map_pieces(piece_sums, original, _cut_unit(self._format), cost=2)

    def steps_and_offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's step, and its zero point or minimum, as (rows, groups in a row)."""
        rows, columns = self._shape
        shape = (rows, self._format.groups_per_row(columns))
        steps, offsets = np.empty(shape, np.float32), np.empty(shape, np.float32)
        extent = np.broadcast_to(np.float32(0), self._shape)
        self._loop(*raw(extent), 0, 0, *self._arguments, steps.ravel(), offsets.ravel())
        if self._format.granularity == "tensor":
            steps[:], offsets[:] = steps[0], offsets[0]
        return steps, offsets

    def _fill_piece(self, out: np.ndarray, top: int, left: int) -> bool:
        out = as_one_row(out) if self._together else out
        return self._loop(*raw(out), top, left, *self._arguments, _NO_FLOATS, _NO_FLOATS)


def error_sums(original: np.ndarray, other: np.ndarray, threshold: float) -> list[Sums]:
    if is_column_major(original):
        original, other = original.T, other.T
    return map_pieces(lambda values, p: _compare_piece(values, p.of(other), threshold), original)


def convert(matrix: np.ndarray, out: np.ndarray) -> bool:
    """Copy into `out`, whose rows are contiguous, rounding to its dtype."""
    return all(map_pieces(lambda values, piece: _convert_piece(values, piece.of(out)), matrix))


def value_range(matrix: np.ndarray) -> tuple[bool, float, float]:
    """Also the lowest and highest value of a matrix that is not empty."""
    matrix = matrix.T if is_column_major(matrix) else matrix
    results = map_pieces(lambda values, _: range_finder()(*raw(as_one_row(values))), matrix)
    lows, highs, finite = zip(*results, strict=True)
    return all(finite), min(lows), max(highs)


def histogram(
    matrix: np.ndarray, low: float, high: float, bins: int, weights: np.ndarray | None = None
) -> tuple[bool, np.ndarray]:
    """Also the count, or the sum of column weights, in equal bins from `low` to `high`."""

    def count_piece(values: np.ndarray, piece: Piece) -> tuple[bool, np.ndarray]:
        counts = np.zeros(bins * COPIES)
        if weights is None:
            finite = bin_counter()(*raw(as_one_row(values)), low, high, _NO_FLOATS, counts)
        else:
            finite = bin_counter()(*raw(values), low, high, weights[piece.left :], counts)
        return finite, counts.reshape(bins, COPIES) @ np.ones(COPIES)

    results = map_pieces(count_piece, matrix)
    return all(result[0] for result in results), sum((r[1] for r in results), np.zeros(bins))


def table_for(format: Format, parts: Parts) -> np.ndarray:
    """The array from which kernels load a format's levels."""
    grid = format.grid
    if not isinstance(grid, Table):
        return _NO_FLOATS
    if not grid.stored:
        return _fixed_table(grid)
    values = parts["codebook"]
    reach = float(np.abs(values).max()) if grid.values else 1.0  # Fitted levels lie within ±1.
    return table_array(values, grid.bits, reach)


@lru_cache
def _fixed_table(grid: Table) -> np.ndarray:
    values = np.array(grid.values, np.float32)
    return table_array(values, grid.bits, float(np.abs(values).max()))


def _stored_arrays(format: Format, parts: Parts) -> tuple[np.ndarray, ...]:
    data, scales, zero_points = (
        parts[name].reshape(-1).view(np.uint8) if name in parts else _NO_BYTES
        for name in ("data", "scales", "zero_points")
    )
    return (
        data,
        scales,
        zero_points,
        parts.get("super_scales", _NO_FLOATS),
        table_for(format, parts),
    )


def _repeated(format: Format, per_column: np.ndarray | None, columns: int) -> np.ndarray:
    length = columns + tile_room(format)
    if per_column is None:
        return np.ones(length, np.float32)
    return per_column[np.arange(length) % per_column.size]


def _cut_unit(format: Format) -> int:
    return (has_long_groups(format) and format.group_size) or tile_length(format)


def _as_rows_alike(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if first.flags.c_contiguous and second.flags.c_contiguous:
        return as_one_row(first), as_one_row(second)
    return first, second


def _convert_piece(values: np.ndarray, out: np.ndarray) -> bool:
    values, out = _as_rows_alike(values, out)
    return converter()(*raw(values), *raw(out))


def _compare_piece(original: np.ndarray, other: np.ndarray, threshold: float) -> Sums:
    (left, left_kind), (right, right_kind) = map(
        raw, _as_rows_alike(contiguous_rows(original), contiguous_rows(other))
    )
    return comparer(left_kind, right_kind)(left, right, threshold)
