"""The decoder: for each tile, read its parameters, unpack its codes and write its weights."""

from collections.abc import Callable

import numpy as np

from bitwright.formats import Format
from bitwright.kernels.codes import Levels, load_levels
from bitwright.kernels.compiler import Bytes, Floats, OutFloats, helper, kernel
from bitwright.kernels.floats import FLOAT32, READ_AHEAD, RawMatrix, is_clean, poison, row_of, write
from bitwright.kernels.packing import (
    SideArrays,
    fills_blocks,
    packed_room,
    prefetch_later_tile,
    read_parameters,
    unpack_tile,
)
from bitwright.kernels.scales import decode, spread
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    address,
    copy_bytes,
    load,
    prefetch,
    scratch,
    splat,
    store,
)
from bitwright.kernels.tiles import (
    group_index,
    packed_bytes,
    packed_offset,
    tile_at,
    tile_room,
    tile_runs,
)


@kernel
def decoder(format: Format) -> Callable[..., bool]:
    """Fill a piece that starts at (`top`, `left`). Returns whether every value is finite.

    Given room in `group_steps` and `group_offsets`, it writes each group's parameters instead.
    """
    room = tile_room(format)

    def decode_piece(
        piece: RawMatrix,
        kind: int,
        top: int,
        left: int,
        columns: int,
        data: Bytes,
        scales: Bytes,
        zero_points: Bytes,
        super_scales: Floats,
        table: Floats,
        group_steps: OutFloats,
        group_offsets: OutFloats,
    ) -> bool:
        values, codes = scratch(np.float32, room), scratch(np.uint8, room)
        steps, offsets = scratch(np.float32, LANES), scratch(np.float32, LANES)
        staging = scratch(np.uint8, packed_room(format))
        side = SideArrays(address(scales), address(zero_points), address(super_scales))
        levels = load_levels(format, table)
        finite = True
        end = left + piece.shape[1]

        for row in range(top, top + piece.shape[0]):
            target = row_of(piece, kind, row - top)
            column = left
            while column < end:
                at = column - left
                count, groups, _ = tile_at(format, column, end)
                first = group_index(format, row, column, columns)
                packed = address(data) + packed_offset(format, row, column, columns)
                prefetch_later_tile(format, packed)
                in_place = fills_blocks(format, count)
                if not in_place:
                    copy_bytes(staging, packed, packed_bytes(format, count))
                    packed = staging
                spread(format, read_parameters(format, packed, side, first, groups), steps, offsets)
                column += count
                if group_steps.size:
                    store(address(group_steps) + first, load(steps), groups)
                    store(address(group_offsets) + first, load(offsets), groups)
                    continue
                unpack_tile(format, packed, count, codes)
                direct = in_place and kind == FLOAT32
                out = address(target.start, np.float32) + at if direct else values
                all_finite = _decode_tile(format, levels, codes, count, steps, offsets, out)
                finite &= all_finite if direct else write(values, count, target, at)
        return finite

    return decode_piece


@helper
def _decode_tile(
    format: Format,
    levels: Levels | None,
    codes: Pointer,
    count: int,
    steps: Pointer,
    offsets: Pointer,
    out: Pointer,
) -> bool:
    poisoned = splat(0)
    runs, length = tile_runs(format, count)
    for lane in range(runs):
        step, offset = splat(steps[lane]), splat(offsets[lane])
        for within in range(0, length, LANES):
            index = lane * length + within
            decoded = decode(format, levels, load(codes + index), step, offset)
            prefetch(address(out + index, np.uint8) + READ_AHEAD)
            store(out + index, decoded)
            poisoned = poison(poisoned, decoded)
    return is_clean(poisoned)
