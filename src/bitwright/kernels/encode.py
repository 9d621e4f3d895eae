"""The encoder: for each tile, choose parameters, then pack its codes or measure its error."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from bitwright.formats import Format
from bitwright.kernels.codes import Levels, load_levels
from bitwright.kernels.compiler import Floats, OutBytes, helper, kernel
from bitwright.kernels.error_sums import add_run, no_sums
from bitwright.kernels.floats import (
    RawMatrix,
    Row,
    is_clean,
    read,
    row_of,
    row_over,
)
from bitwright.kernels.packing import (
    SideArrays,
    codes_are_bytes,
    fills_blocks,
    pack_tile,
    packed_room,
    read_parameters,
    read_super_scales,
    write_parameters,
)
from bitwright.kernels.ranges import run_range, tile_ranges
from bitwright.kernels.scales import (
    divisor_of,
    encode,
    minmax,
    poison_if_overflowing,
    round_trip,
    spread,
)
from bitwright.kernels.search import Groups, search
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    address,
    copy_bytes,
    inline,
    load,
    prefetch,
    scratch,
    splat,
    store,
)
from bitwright.kernels.tiles import (
    group_index,
    has_long_groups,
    lane_length,
    packed_bytes,
    packed_offset,
    tile_at,
    tile_length,
    tile_room,
    tile_runs,
    transpose_square,
)

#: Where parameters come from. `given` reads those already in the output and chooses only codes.
Fit = Literal["minmax", "mse", "given"]


@kernel
def encoder(format: Format, fit: Fit) -> Callable[..., tuple[Any, ...]]:
    """Encode a piece that starts at (`top`, `left`) of a matrix with `columns` columns.

    The outputs are those of the whole matrix. An empty `data` or `scales` is not written, and a
    negative `threshold` skips measuring. `importance` and `error_scales` have a value per column,
    repeated for a tile past the end of the row.
    The loop returns whether everything was finite, then the error sums.
    """
    given, searching = fit == "given", fit == "mse"
    long, in_blocks = has_long_groups(format), format.layout is not None
    room, square_room = tile_room(format), LANES * (lane_length(format) + LANES)

    def encode_piece(
        piece: RawMatrix,
        kind: int,
        top: int,
        left: int,
        columns: int,
        data: OutBytes,
        scales: OutBytes,
        zero_points: OutBytes,
        super_scales: Floats,
        table: Floats,
        importance: Floats,
        uniform: bool,
        threshold: float,
        error_scales: Floats,
    ) -> tuple[Any, ...]:
        values, spare = scratch(np.float32, room), scratch(np.float32, room)
        by_lane, weights = scratch(np.float32, square_room), scratch(np.float32, square_room)
        steps, offsets = scratch(np.float32, LANES), scratch(np.float32, LANES)
        codes, staging = scratch(np.uint8, room), scratch(np.uint8, packed_room(format))
        side = SideArrays(address(scales), address(zero_points), address(super_scales))
        importance_row, levels = row_over(importance), load_levels(format, table)
        sums, finite, poisoned = no_sums(), True, splat(0)
        weights_are_ones = False
        end = left + piece.shape[1]

        for row in range(top, top + piece.shape[0]):
            source = row_of(piece, kind, row - top)
            column = left
            while column < end:
                at = column - left
                count, groups, grouped = tile_at(format, column, end)
                first = group_index(format, row, column, columns)
                nbytes = packed_bytes(format, count)
                target = address(data) + packed_offset(format, row, column, columns)
                in_place = data.size > 0 and fills_blocks(format, count)
                packed = target if in_place else staging

                low = high = splat(0)
                ranging = long and groups > 0 and not given
                if ranging:
                    lowest, highest, all_finite = run_range(source, at, grouped, values)
                    low, high = splat(min(lowest, 0)), splat(max(highest, 0))
                    finite &= all_finite
                if not ranging or grouped > count:
                    finite &= read(source, at, count, values)
                _clear(values, count, count + 1 if long else tile_length(format))

                if given:
                    if in_blocks and not in_place:
                        copy_bytes(staging, target, nbytes)
                    stored = read_parameters(format, packed, side, first, groups)
                    spread(format, stored, steps, offsets)
                elif groups:
                    if not long:
                        low, high = tile_ranges(format, values, searching)
                    super_scale = read_super_scales(format, side, first, groups)
                    if searching:
                        within = column % columns
                        if not long:
                            _give_each_group_a_lane(format, values, by_lane)
                            if not weights_are_ones or count < tile_length(format):
                                read(importance_row, within, count, spare)
                                _clear(spare, count, tile_length(format))
                                _give_each_group_a_lane(format, spare, weights)
                                weights_are_ones = uniform and count == tile_length(format)
                        tile = Groups(
                            by_lane, weights, source, at, grouped, importance_row, within, uniform
                        )
                        stored = search(format, levels, tile, low, high, super_scale)
                    else:
                        stored = minmax(format, levels, low, high, super_scale)
                    poisoned = poison_if_overflowing(format, levels, stored, (low, high), poisoned)
                    spread(format, stored, steps, offsets)
                    if in_blocks or scales.size:
                        write_parameters(format, stored, packed, side, first, groups)

                # A long group is read in one burst, so fetch the next during the arithmetic.
                upcoming = row_of(piece, kind, row - top + 1)
                if data.size:
                    out = target if in_place and codes_are_bytes(format) else codes
                    _round_tile(format, levels, values, count, steps, offsets, out, upcoming, at)
                    if not (in_place and codes_are_bytes(format)):
                        store(codes + count, splat(0, np.int32))  # a last byte's spare bits
                        pack_tile(format, codes, count, packed)
                    if not in_place:
                        copy_bytes(target, staging, nbytes)
                if threshold >= 0:
                    _round_tile(format, levels, values, count, steps, offsets, spare, upcoming, at)
                    store(spare + count, splat(0))
                    if error_scales.size:
                        _scale(values, address(error_scales) + column % columns, count)
                        _scale(spare, address(error_scales) + column % columns, count)
                    sums = add_run(sums, values, spare, count, threshold)
                column += count
        return finite and is_clean(poisoned), sums[0], sums[1], sums[2], sums[3], sums[4]

    return encode_piece


@helper
def _clear(values: Pointer, start: int, end: int) -> None:
    for index in range(start, end, LANES):
        store(values + index, splat(0))


@helper
def _scale(values: Pointer, factors: Pointer, count: int) -> None:
    for index in range(0, count, LANES):
        store(values + index, load(values + index) * load(factors + index))


@helper
def _give_each_group_a_lane(format: Format, values: Pointer, out: Pointer) -> None:
    for start in range(0, lane_length(format), LANES):
        transpose_square(values + start, lane_length(format), out + start * LANES, LANES)


@helper
def _round_tile(
    format: Format,
    levels: Levels | None,
    values: Pointer,
    count: int,
    steps: Pointer,
    offsets: Pointer,
    out: Pointer,
    upcoming: Row,
    at: int,
) -> None:
    """Into codes, if `out` holds bytes, and otherwise into the weights that those stand for."""
    divisors = scratch(np.float32, LANES)
    store(divisors, divisor_of(load(steps)))
    runs, length = tile_runs(format, count)
    for lane in range(runs):
        grid = splat(divisors[lane]), splat(steps[lane]), splat(offsets[lane])
        for within in range(0, length, LANES):
            index = lane * length + within
            if has_long_groups(format):
                prefetch(upcoming.start + (at + index) * upcoming.stride)
            _store_rounded(format, levels, out + index, load(values + index), grid)


@inline
def _store_rounded(
    format: Format, levels: Levels | None, out: Pointer, weights: Vector, grid: tuple[Vector, ...]
) -> None:
    divisor, step, offset = grid
    if out.dtype == np.uint8:
        store(out, encode(format, levels, weights, divisor, offset))
    else:
        store(out, round_trip(format, levels, weights, divisor, step, offset))
