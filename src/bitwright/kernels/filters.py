"""Keeping some of an array's values, in their order. Each piece gives an array of its own."""

from collections.abc import Callable

import numpy as np

from bitwright.kernels.compiler import Bytes, OutBytes, OutFloats, kernel
from bitwright.kernels.floats import RUN, RawMatrix, raw, read, row_of
from bitwright.kernels.pieces import Piece, as_one_row, cut, map_pieces
from bitwright.kernels.simd import (
    LANES,
    address,
    append_where,
    lane_numbers,
    load,
    scratch,
    to_bitmask,
)
from bitwright.threads import map_in_threads

_NO_BYTES = np.empty(0, np.uint8)


def outside(matrix: np.ndarray, low: float, high: float) -> list[np.ndarray]:
    """As float32, the values under `low` or over `high`."""

    def filter_piece(values: np.ndarray, _: Piece) -> np.ndarray:
        room = np.empty(values.size + LANES, np.float32)
        return room[: _outside_keeper()(*raw(as_one_row(values)), low, high, room)].copy()

    return map_pieces(filter_piece, matrix)


def differing(
    elements: np.ndarray, usual: np.ndarray | None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The unsigned integers that differ from `usual`, or from 0, and a mask of bits for them."""
    mask = np.empty(-(-elements.size // LANES) * LANES // 8, np.uint8)
    loop = _differing_keeper(elements.dtype.type)

    def filter_piece(piece: Piece) -> np.ndarray:
        span = slice(piece.left, piece.right)
        room = np.empty(piece.right - piece.left + LANES, elements.dtype)
        others = _NO_BYTES if usual is None else usual[span].view(np.uint8)
        bits = mask[piece.left // 8 :]
        return room[: loop(elements[span].view(np.uint8), others, bits, room.view(np.uint8))]

    kept = map_in_threads(filter_piece, cut((1, elements.size)))
    return mask[: -(-elements.size // 8)], kept


def count_zeros(values: np.ndarray) -> int:
    """Of either sign, in floating point."""
    whole = values.ravel("K").view(f"u{values.itemsize}")
    loop, pieces = _zero_counter(whole.dtype.type), cut((1, whole.size))
    return sum(map_in_threads(lambda p: loop(whole[p.left : p.right].view(np.uint8)), pieces))


@kernel
def _outside_keeper() -> Callable[..., int]:
    def keep(piece: RawMatrix, kind: int, low: float, high: float, room: OutFloats) -> int:
        values, kept = scratch(np.float32, RUN), 0
        rows, columns, _ = piece.shape
        for row in range(rows):
            for column in range(0, columns, RUN):
                count = min(RUN, columns - column)
                read(row_of(piece, kind, row), column, count, values)
                for index in range(0, count, LANES):
                    vector = load(values + index)
                    chosen = ((vector < low) | (vector > high)) & (lane_numbers() < count - index)
                    kept += append_where(address(room) + kept, vector, chosen)
        return kept

    return keep


@kernel
def _differing_keeper(whole: type[np.unsignedinteger]) -> Callable[..., int]:
    itemsize = np.dtype(whole).itemsize

    def keep(elements: Bytes, usual: Bytes, mask: OutBytes, room: OutBytes) -> int:
        count, kept = elements.size // itemsize, 0
        for index in range(0, count, LANES):
            lanes = min(count - index, LANES)
            vector = load(address(elements, whole) + index, lanes)
            if usual.size:
                chosen = vector != load(address(usual, whole) + index, lanes)
            else:
                chosen = vector != 0
            address(mask, np.uint16)[index // LANES] = to_bitmask(chosen)
            kept += append_where(address(room, whole) + kept, vector, chosen)
        return kept

    return keep


@kernel
def _zero_counter(whole: type[np.unsignedinteger]) -> Callable[..., int]:
    itemsize = np.dtype(whole).itemsize

    def count_all(elements: Bytes) -> int:
        values, zeros = address(elements, whole), 0
        for index in range(elements.size // itemsize):
            zeros += whole(values[index] << whole(1)) == 0
        return zeros

    return count_all
