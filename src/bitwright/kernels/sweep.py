"""The error-feedback sweep: round one column at a time, making up for the errors so far.

Column k aims at w[k] + Σᵢ e[i] · coupling[k, i] / coupling[k, k], where e is the error of the other
columns. With a Cholesky factor as the coupling, going from the last column to the first, this is
GPTQ. With the Gram matrix itself it is a pass of coordinate descent. Rows are independent, so each
lane holds one.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from bitwright.formats import Format
from bitwright.kernels.codes import load_levels
from bitwright.kernels.compiler import (
    FloatMatrix,
    Floats,
    Indices,
    OutFloatMatrix,
    helper,
    kernel,
    kernel_format,
)
from bitwright.kernels.copies import transposer
from bitwright.kernels.floats import raw
from bitwright.kernels.scales import divisor_of, round_trip
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    address,
    fma,
    has_wide_registers,
    inline,
    load,
    scratch,
    splat,
    store,
    where,
)
from bitwright.threads import map_in_threads

#: Columns whose sums are gathered together. A coupling is padded to a multiple of this.
BLOCK = 8
PANEL = 3 * LANES  # rows swept together
_SUMS_ROOM = BLOCK * PANEL


def sweep(
    matrix: np.ndarray,
    format: Format,
    table: np.ndarray,
    grid: tuple[np.ndarray, np.ndarray],
    order: np.ndarray,
    couplings: Sequence[np.ndarray],
    keep: np.ndarray | None,
) -> np.ndarray:
    """The matrix on its `grid` of (steps, offsets), with 0 wherever `keep` is False.

    The first coupling is triangular, and each further one makes another pass. Their rows and
    columns follow `order`.
    """
    rows, columns = matrix.shape
    out = np.empty((rows, columns), np.float32)
    groups = order // (format.group_size or columns)
    loop = sweeper(kernel_format(format))

    def sweep_panel(top: int) -> None:
        panel = slice(top, top + PANEL)
        weights, steps, offsets = (by_column(each[panel]) for each in (matrix, *grid))
        kept = weights[:0] if keep is None else by_column(keep[panel].astype(np.float16))
        errors = np.zeros((len(couplings[0]), PANEL), np.float32)
        rounded = np.empty_like(weights)
        for index, coupling in enumerate(couplings):
            loop(
                weights, steps, offsets, kept, table, order, groups, coupling, index == 0, errors,
                rounded,
            )  # fmt: skip
        transposer()(*raw(rounded[:, : len(out[panel])]), out[panel])

    map_in_threads(sweep_panel, range(0, rows, PANEL))
    return out


def by_column(rows: np.ndarray) -> np.ndarray:
    panel = np.zeros((rows.shape[1], PANEL), np.float32)
    transposer()(*raw(rows), panel)
    return panel


@kernel
def sweeper(format: Format, survivors: int = 0, group_size: int = 0) -> Callable[..., None]:
    """Sweeps the columns that the coupling has rows for; any others come after them, and are done.

    With a `group_size` that divides `BLOCK`, it fills `kept` with the `survivors` of each group.
    """

    def sweep_once(
        weights: FloatMatrix,
        steps: FloatMatrix,
        offsets: FloatMatrix,
        kept: OutFloatMatrix,
        table: Floats,
        order: Indices,
        groups: Indices,
        coupling: FloatMatrix,
        triangular: bool,
        errors: OutFloatMatrix,
        rounded: OutFloatMatrix,
    ) -> None:
        sums = scratch(np.float32, _SUMS_ROOM)
        levels = load_levels(format, table)
        height, size = coupling.shape
        for first in range(height - BLOCK, -1, -BLOCK):
            block = address(coupling) + first * size
            _gather_feedback(block, size, address(errors), first + BLOCK if triangular else 0, sums)
            for k in range(min(first + BLOCK, order.size) - 1, first - 1, -1):
                for lane in range(0, PANEL, LANES):
                    if group_size and (k + 1) % group_size == 0:
                        low = k + 1 - group_size
                        _choose_survivors(
                            survivors, group_size, address(weights) + lane, address(order) + low,
                            address(coupling) + low * (size + 1), size,
                            sums + ((low - first) * PANEL + lane), address(kept) + lane,
                        )  # fmt: skip
                    at, group = order[k] * PANEL + lane, groups[k] * PANEL + lane
                    error_at = address(errors) + (k * PANEL + lane)
                    weight, old_error = load(address(weights) + at), load(error_at)
                    pull = load(sums + ((k - first) * PANEL + lane)) / coupling[k, k]
                    step, offset = load(address(steps) + group), load(address(offsets) + group)
                    aim = weight - old_error + pull
                    value = round_trip(format, levels, aim, divisor_of(step), step, offset)
                    if kept.size:
                        value = where(load(address(kept) + at) > 0, value, 0)
                    store(address(rounded) + at, value)
                    store(error_at, weight - value)
                    change = weight - value - old_error
                    for later in range(first, k):
                        sum_at = sums + ((later - first) * PANEL + lane)
                        store(sum_at, fma(change, coupling[later, k], load(sum_at)))

    return sweep_once


@inline
def _choose_survivors(
    survivors: int,
    count: int,
    weights: Pointer,
    order: Pointer,
    corner: Pointer,
    stride: int,
    sums: Pointer,
    kept: Pointer,
) -> None:
    """Keep the columns that would cost most to zero, after making up for the errors so far."""
    pulls: dict[int, Vector] = {}
    costs: dict[int, Vector] = {}
    for k in reversed(range(count)):
        pull = load(sums + k * PANEL)
        for later, taken in pulls.items():
            pull = fma(taken, -corner[k * stride + later], pull)
        pulls[k] = pull / corner[k * stride + k]
        costs[k] = abs(fma(load(weights + order[k] * PANEL), corner[k * stride + k], pull))
    for k, cost in costs.items():
        wins = [other >= cost if i < k else other > cost for i, other in costs.items() if i != k]
        betters = reduce(add, (win.astype(np.float32) for win in wins), splat(0))
        store(kept + order[k] * PANEL, betters < survivors)


@helper
def _gather_feedback(block: Pointer, size: int, errors: Pointer, start: int, sums: Pointer) -> None:
    """sums[k] = Σᵢ block[k, i] · errors[i], for i from `start`: a small matrix product."""
    for k in range(0, BLOCK, _tile_columns()):
        for lane in range(0, PANEL, _tile_vectors() * LANES):
            tile = _zero_tile()
            for i in range(start, size):
                tile = _add_outer(tile, block + (k * size + i), size, errors + (i * PANEL + lane))
            _store_tile(tile, sums + (k * PANEL + lane))


@inline
def _tile_columns() -> int:
    """With `_tile_vectors`, as many sums as fit in registers."""
    return BLOCK if has_wide_registers() else BLOCK // 2


@inline
def _tile_vectors() -> int:
    return PANEL // LANES if has_wide_registers() else 1


@inline
def _zero_tile() -> tuple[Vector, ...]:
    return (splat(0),) * (_tile_columns() * _tile_vectors())


@inline
def _add_outer(tile: Any, factors: Pointer, stride: int, errors: Pointer) -> tuple[Vector, ...]:
    vectors = [load(errors + index * LANES) for index in range(_tile_vectors())]
    pairs = [(factors[k * stride], vector) for k in range(_tile_columns()) for vector in vectors]
    return tuple(fma(vector, factor, s) for (factor, vector), s in zip(pairs, tile, strict=True))


@inline
def _store_tile(tile: Any, sums: Pointer) -> None:
    for index, vector in enumerate(tile):
        k, within = divmod(index, _tile_vectors())
        store(sums + k * PANEL + within * LANES, vector)
