"""The decoder: for each tile, read its parameters, unpack its codes and write its weights."""

from collections.abc import Callable

import numpy as np

from bitwright.formats import Format
from bitwright.kernels.codes import load_levels
from bitwright.kernels.compiler import Bytes, Floats, OutFloats, kernel
from bitwright.kernels.floats import FLOAT32, READ_AHEAD, RawMatrix, is_clean, poison, row_of, write
from bitwright.kernels.packing import (
    SideArrays,
    block_count,
    packed_room,
    read_parameters,
    unpack_block,
)
from bitwright.kernels.scales import decode, spread
from bitwright.kernels.simd import LANES, address, copy_bytes, load, prefetch, scratch, splat, store
from bitwright.kernels.tiles import (
    group_index,
    lane_length,
    packed_bytes,
    tile_at,
    tile_room,
)


@kernel
def decoder(format: Format) -> Callable[..., bool]:
    """Fill a piece that starts at (`top`, `left`). Returns whether every value is finite.

    Given room in `group_steps` and `group_offsets`, it writes each group's parameters instead.
    """
    room, length = tile_room(format), lane_length(format)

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
        packed = scratch(np.uint8, packed_room(format))
        side = SideArrays(address(scales), address(zero_points), address(super_scales))
        levels = load_levels(format, table)
        finite = True
        end = left + piece.shape[1]

        for row in range(top, top + piece.shape[0]):
            column = left
            while column < end:
                count, groups, _ = tile_at(format, column, end)
                first = group_index(format, row, column, columns)
                start = row * packed_bytes(format, columns) + packed_bytes(format, column)
                copy_bytes(packed, address(data) + start, packed_bytes(format, count))
                spread(format, read_parameters(format, packed, side, first, groups), steps, offsets)
                if group_steps.size:
                    store(address(group_steps) + first, load(steps), groups)
                    store(address(group_offsets) + first, load(offsets), groups)
                else:
                    for block in range(block_count(format)):
                        unpack_block(format, packed, codes, block)
                    target = row_of(piece, kind, row - top)
                    direct = kind == FLOAT32 and count == LANES * length and length % LANES == 0
                    out = address(target.start, np.float32) + (column - left) if direct else values
                    poisoned = splat(0)
                    for lane in range((count + length - 1) // length):
                        step, offset = splat(steps[lane]), splat(offsets[lane])
                        for within in range(0, length, LANES):
                            index = lane * length + within
                            decoded = decode(format, levels, load(codes + index), step, offset)
                            prefetch(out + index + READ_AHEAD // 4)
                            store(out + index, decoded)
                            poisoned = poison(poisoned, decoded)
                    finite &= (
                        is_clean(poisoned)
                        if direct
                        else write(values, count, target, column - left)
                    )
                column += count
        return finite

    return decode_piece
