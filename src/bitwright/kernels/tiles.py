"""The unit of work: sixteen groups, one to a lane.

A group too long for that is cut into tiles whose lanes all carry the same scale.
"""

from collections.abc import Callable
from typing import Any

from bitwright.formats import Format
from bitwright.formats.format import LONGEST_SHORT_GROUP
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    inline,
    load,
    minimum,
    shuffle,
    store,
)

#: A row up to this long is read once, and stays in the L1 cache while it is encoded.
LONG_TILE = 4096
#: Room after a tile, so that loops may finish the vector or the packed word that they began.
_SLACK = 64


@inline
def has_long_groups(format: Format) -> bool:
    return not 0 < format.group_size <= LONGEST_SHORT_GROUP


@inline
def lane_length(format: Format) -> int:
    return LONG_TILE // LANES if has_long_groups(format) else format.group_size


@inline
def tile_length(format: Format) -> int:
    return LANES * lane_length(format)


@inline
def tile_runs(format: Format, count: Any) -> tuple[Any, Any]:
    """A tile of `count` weights as runs that each have one scale: how many, and how long."""
    if has_long_groups(format):
        return 1, count
    return (count + format.group_size - 1) // format.group_size, format.group_size


@inline
def tile_room(format: Format) -> int:
    return tile_length(format) + _SLACK


@inline
def tile_at(format: Format, column: Any, end: Any) -> tuple[Any, Any, Any]:
    """How many weights the tile at `column` has, how many groups it starts, and their weights."""
    left = end - column
    size = format.group_size
    if not has_long_groups(format):
        count = minimum(left, tile_length(format))
        return count, tile_runs(format, count)[0], count
    within = column % size if size else column
    if size:
        left = minimum(left, size - within)
    return minimum(left, LONG_TILE), (within == 0).astype(left.dtype), left


@inline
def group_index(format: Format, row: Any, column: Any, columns: Any) -> Any:
    """The place among the stored scales of the group at (row, column)."""
    if size := format.group_size:
        return row * ((columns + size - 1) // size) + column // size
    return row if format.granularity == "channel" else 0


@inline
def packed_bytes(format: Format, count: Any) -> Any:
    if format.layout:
        return count // format.layout.size * format.layout.nbytes
    return (count * format.bits + 7) // 8


@inline
def packed_offset(format: Format, row: Any, column: Any, columns: Any) -> Any:
    return row * packed_bytes(format, columns) + packed_bytes(format, column)


def rows_run_together(format: Format, columns: int) -> bool:
    """Whether a matrix is stored just as one long row would be, so that tiles may cross rows."""
    size = format.group_size
    return size > 0 and columns % size == 0 and columns * format.bits % 8 == 0


def _interleave(first: Vector, second: Vector, stride: int) -> tuple[Vector, Vector]:
    """Swap the off-diagonal runs of `stride` lanes: one of four steps of a transposition."""
    low = [lane + LANES - stride if lane & stride else lane for lane in range(LANES)]
    return shuffle(first, second, low), shuffle(first, second, [lane + stride for lane in low])


def fold_rows(rows: list[Vector], combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """Lane i is all of `rows[i]` combined: three steps a row, where one at a time takes eight."""
    while (half := len(rows) // 2) > 0:
        rows = [combine(*_interleave(rows[i], rows[i + half], half)) for i in range(half)]
    return rows[0]


@inline
def transpose_square(source: Pointer, source_stride: Any, out: Pointer, out_stride: Any) -> None:
    store_transposed([load(source + row * source_stride) for row in range(LANES)], out, out_stride)


def store_transposed(rows: list[Vector], out: Pointer, out_stride: Any) -> None:
    for stride in (8, 4, 2, 1):
        for row in range(LANES):
            if not row & stride:
                rows[row], rows[row + stride] = _interleave(rows[row], rows[row + stride], stride)
    for row, vector in enumerate(rows):
        store(out + row * out_stride, vector)
