"""Runs the error-feedback sweep with no rounding, and with a mask that is chosen on the way."""

from collections.abc import Callable

import numpy as np

from bitwright.formats import as_format
from bitwright.kernels.copies import transposer
from bitwright.kernels.floats import raw
from bitwright.kernels.pieces import aligned_empty
from bitwright.kernels.sweep import PANEL, by_column, sweeper
from bitwright.threads import map_in_threads

#: Given what zeroing would cost in some columns, (rows, columns), and those columns: what stays.
Chooser = Callable[[np.ndarray, np.ndarray], np.ndarray]

_UNIT_GRID = np.ones((1, PANEL), np.float32), np.zeros((1, PANEL), np.float32)
_NO_TABLE, _ALL_KEPT = np.empty(0, np.float32), np.empty((0, PANEL), np.float32)


def sweep_groups(
    matrix: np.ndarray, order: np.ndarray, factor: np.ndarray, survivors: int, group_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the mask, for N:M groups that divide `BLOCK` and are whole in `order`."""
    out, mask = np.empty(matrix.shape, np.float32), np.empty(matrix.shape, np.bool_)
    padded = np.append(order, np.arange(order.size, len(factor)))

    def sweep_panel(top: int) -> None:
        rows = slice(top, top + PANEL)
        weights = np.pad(by_column(matrix[rows]), ((0, padded.size - order.size), (0, 0)))
        kept, errors = np.empty_like(weights), aligned_empty(weights.shape, np.float32)
        errors.fill(0)
        _sweep(weights, kept, padded, factor, errors, survivors, group_size)
        _put_rows(weights, out[rows])
        mask[rows] = _put_rows(kept, np.empty_like(out[rows]))

    map_in_threads(sweep_panel, range(0, len(matrix), PANEL))
    return out, mask


def sweep_stretches(
    matrix: np.ndarray, order: np.ndarray, factor: np.ndarray, length: int, choose: Chooser
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the mask, which is chosen `length` columns at a time, across all rows."""
    rows, numbers = len(matrix), range(-(-len(matrix) // PANEL))
    panels = map_in_threads(lambda n: by_column(matrix[n * PANEL : (n + 1) * PANEL]), numbers)
    errors = aligned_empty((len(panels), len(factor), PANEL), np.float32)
    mask = np.zeros((order.size, len(panels), PANEL), np.bool_)

    def sweep_stretch(start: int) -> None:
        columns, coupling = order[start : start + length], factor[start : start + length, start:]
        within = np.ascontiguousarray(coupling[:, : len(coupling)])
        coupling, diagonal = np.ascontiguousarray(coupling), within.diagonal()[: columns.size]
        aims = np.empty((len(panels), columns.size, PANEL), np.float32)
        costs = np.empty((columns.size, len(panels), PANEL), np.float32)

        def catch_up(number: int) -> None:
            errors[number, start : start + length] = 0
            _sweep(panels[number], _ALL_KEPT, columns, coupling, errors[number, start:])
            aims[number] = panels[number][columns]
            np.multiply(aims[number], diagonal[:, None], out=costs[:, number])

        def prune(number: int) -> None:
            kept = mask[columns, number].astype(np.float32)
            added = np.zeros((len(within), PANEL), np.float32)
            _sweep(aims[number], kept, np.arange(columns.size), within, added)
            panels[number][columns] = aims[number]
            errors[number, start : start + length] += added

        map_in_threads(catch_up, numbers)
        chosen = choose(costs.reshape(columns.size, -1)[:, :rows].T, columns)
        mask.reshape(order.size, -1)[columns, :rows] = chosen.T
        map_in_threads(prune, numbers)

    for start in reversed(range(0, order.size, length)):
        sweep_stretch(start)
    out = errors.reshape(-1)[: matrix.size].reshape(matrix.shape)  # Fresh pages would be slower.
    map_in_threads(lambda n: _put_rows(panels[n], out[n * PANEL : (n + 1) * PANEL]), numbers)
    return out, mask.reshape(order.size, -1)[:, :rows].T


def _sweep(
    weights: np.ndarray,
    kept: np.ndarray,
    order: np.ndarray,
    coupling: np.ndarray,
    errors: np.ndarray,
    *pattern: int,
) -> None:
    """Changes the `weights` in place."""
    loop, groups = sweeper(as_format("f32"), *pattern), np.zeros_like(order)
    loop(weights, *_UNIT_GRID, kept, _NO_TABLE, order, groups, coupling, True, errors, weights)


def _put_rows(panel: np.ndarray, rows: np.ndarray) -> np.ndarray:
    transposer()(*raw(panel[: rows.shape[1], : len(rows)]), rows)
    return rows
