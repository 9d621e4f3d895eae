"""Between a tile's codes, one to a byte, and the bytes that are stored."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from bitwright.formats import Format
from bitwright.formats.format import DOUBLE_QUANTIZATION_SPAN
from bitwright.formats.grids import F16
from bitwright.formats.layouts import Fields, Stream
from bitwright.kernels.codes import code_of, value_of
from bitwright.kernels.compiler import helper
from bitwright.kernels.scales import Stored, groups_per_block
from bitwright.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    from_bitmask,
    gather,
    inline,
    load,
    minimum,
    prefetch,
    scratch,
    shuffle,
    splat,
    store,
    to_bitmask,
)
from bitwright.kernels.tiles import has_long_groups, tile_length

_STREAM_CODES = 64  # packed at a time, in formats with no blocks


class SideArrays(NamedTuple):
    """The parameters that a format without blocks keeps beside its codes."""

    scales: Pointer
    zero_points: Pointer
    super_scales: Pointer


@inline
def packed_room(format: Format) -> int:
    return _block_count(format, tile_length(format)) * _block(format)[1]


@inline
def codes_are_bytes(format: Format) -> bool:
    """Whether packing would only copy them."""
    return format.bits == 8 and not format.layout


@inline
def fills_blocks(format: Format, count: Any) -> Any:
    """Whether a tile's vectors and blocks end exactly where its bytes do, so that it can be
    packed or unpacked where it is stored, and not in scratch memory."""
    if has_long_groups(format):
        return count % _STREAM_CODES == 0
    return (count == tile_length(format)) & (format.group_size % LANES == 0)


@inline
def prefetch_later_tile(format: Format, packed: Pointer) -> None:
    """Blocks are read in small fields, which would each wait for their cache line."""
    if not has_long_groups(format):
        for offset in range(0, packed_room(format), 64):
            prefetch(packed + 4 * packed_room(format) + offset)


@helper
def pack_tile(format: Format, codes: Pointer, count: int, packed: Pointer) -> None:
    for block in range(_block_count(format, count)):
        _pack_block(format, codes, packed, block)


@helper
def unpack_tile(format: Format, packed: Pointer, count: int, codes: Pointer) -> None:
    for block in range(_block_count(format, count)):
        _unpack_block(format, packed, codes, block)


@inline
def _block_count(format: Format, count: Any) -> Any:
    count = count if has_long_groups(format) else tile_length(format)  # a constant unrolls
    return (count + _block(format)[0] - 1) // _block(format)[0]


@inline
def _pack_block(format: Format, codes: Pointer, packed: Pointer, block: Any) -> None:
    size, nbytes, fields = _block(format)
    _pack(fields, codes + block * size, packed + block * nbytes)


@inline
def _unpack_block(format: Format, packed: Pointer, codes: Pointer, block: Any) -> None:
    size, nbytes, fields = _block(format)
    _unpack(fields, packed + block * nbytes, codes + block * size)


@inline
def write_parameters(
    format: Format, stored: Stored, packed: Pointer, side: SideArrays, first: Any, count: Any
) -> None:
    """Put `count` groups' parameters into the tile's blocks, or into `side` from `first` on."""
    if not format.layout:
        store(side.scales.view(_scale_dtype(format)) + first, stored.scale, count)
        if format.offset:
            store(side.zero_points + first, stored.offset, count)
        return
    span = groups_per_block(format)
    heads = [stored.scale, stored.offset]
    if span > 1:
        group_codes = scratch(np.uint8, 2 * LANES)
        for block, start in _blocks(format, packed):
            lanes = range(block * span, (block + 1) * span)
            both = [*lanes, *(lane + LANES for lane in lanes)]
            store(group_codes, shuffle(stored.scale, stored.offset, both))
            _pack(format.layout.group_codes, group_codes, start)
        heads = [code_of(F16, stored.super_scale), code_of(F16, -stored.super_offset)]
    for codes, position in zip(heads, _head_positions(format), strict=False):
        spilled = scratch(_scale_dtype(format), LANES)
        store(spilled, codes)
        for block, start in _blocks(format, packed):
            (start + position).view(spilled.dtype)[0] = spilled[block * span]


@inline
def read_parameters(
    format: Format, packed: Pointer, side: SideArrays, first: Any, count: Any
) -> Stored:
    zeros, ones = splat(0, np.int32), splat(1)
    if not format.layout:
        scale = _load_groups(format, side.scales.view(_scale_dtype(format)) + first, count)
        offset = _load_groups(format, side.zero_points + first, count) if format.offset else zeros
        return Stored(scale, offset, read_super_scales(format, side, first, count), ones)
    span = groups_per_block(format)
    starts = [start for _, start in _blocks(format, packed) for _ in range(span)]
    scale, offset, *_ = [
        gather([(start + position).view(_scale_dtype(format))[0] for start in starts]).astype(
            np.int32
        )
        for position in _head_positions(format)
    ] + [zeros]
    if span == 1:
        return Stored(scale, offset, ones, ones)
    group_codes = scratch(np.uint8, 2 * LANES)
    for block, start in _blocks(format, packed):
        _unpack(format.layout.group_codes, start, group_codes + 2 * span * block)
    both = load(group_codes, lanes=2 * LANES).astype(np.int32)
    lanes = [lane + lane // span * span for lane in range(LANES)]
    return Stored(
        shuffle(both, both, lanes),
        shuffle(both, both, [lane + span for lane in lanes]) if format.offset else zeros,
        value_of(F16, scale),
        -value_of(F16, offset),
    )


@inline
def read_super_scales(format: Format, side: SideArrays, first: Any, count: Any) -> Vector:
    """The super-scales that are chosen before any tile is encoded."""
    if format.super_scale == "span":
        last = 0 if has_long_groups(format) else count - 1
        groups = [minimum(first + lane, first + last) for lane in range(LANES)]
        return gather([side.super_scales[group // DOUBLE_QUANTIZATION_SPAN] for group in groups])
    return splat(side.super_scales[0] if format.super_scale == "tensor" else 1)


def _load_groups(format: Format, pointer: Pointer, count: Any) -> Vector:
    if has_long_groups(format):
        return splat(pointer[0], np.int32)
    return load(pointer, count).astype(np.int32)


def _scale_dtype(format: Format) -> np.dtype:
    bits = 16 if format.super_scale == "block" else format.scale_type.bits
    return np.dtype(f"u{bits // 8}")


def _head_positions(format: Format) -> list[int]:
    assert format.layout
    return [at for at in (format.layout.scale_at, format.layout.offset_at) if at is not None]


def _block(format: Format) -> tuple[int, int, Fields]:
    if layout := format.layout:
        return layout.size, layout.nbytes, layout.codes
    return _STREAM_CODES, _STREAM_CODES * format.bits // 8, (Stream(_STREAM_CODES, 0, format.bits),)


def _blocks(format: Format, packed: Pointer) -> Iterator[tuple[int, Pointer]]:
    count = LANES // groups_per_block(format)
    return ((block, packed + block * _block(format)[1]) for block in range(count))


def _pack(fields: Fields, codes: Pointer, block: Pointer) -> None:
    merged = defaultdict(list)
    for field in fields:
        first = 0 if isinstance(field, Stream) else field.first
        bits = load(codes + first, lanes=field.count) >> field.shift & (1 << field.width) - 1
        if isinstance(field, Stream):
            _store_stream(block + field.byte, bits, field.width)
        else:
            merged[field.byte].append(bits << field.position)
    for byte, pieces in merged.items():
        store(block + byte, reduce(or_, pieces))


def _unpack(fields: Fields, block: Pointer, codes: Pointer) -> None:
    length = min(field.count for field in fields)
    merged = defaultdict(list)
    for field in fields:
        if isinstance(field, Stream):
            first, bits = 0, _load_stream(block + field.byte, field.count, field.width)
        else:
            stored = load(block + field.byte, lanes=field.count)
            first, bits = field.first, stored >> field.position & (1 << field.width) - 1
        bits = bits << field.shift
        for start in range(0, field.count, length):
            merged[first + start].append(shuffle(bits, bits, range(start, start + length)))
    for first, pieces in merged.items():
        store(codes + first, reduce(or_, pieces))


def _merges(width: int) -> list[tuple[int, int]]:
    """Join neighbours until their bits fill whole bytes: (bytes each has, bits each uses)."""
    return [(size, width * size) for size in (1, 2, 4) if width * size % 8]


def _store_stream(target: Pointer, codes: Vector, width: int) -> None:
    if width == 1:
        mask = to_bitmask(codes != 0)
        target.view(mask.dtype)[0] = mask
        return
    for size, used in _merges(width):
        pairs = codes.view(f"u{2 * size}")
        low = (1 << used) - 1
        codes = pairs & low | pairs >> 8 * size - used & low << used
    size = codes.dtype.itemsize
    loose = codes.view(np.uint8)
    filled = [byte for byte in range(loose.lanes or 0) if byte % size < width * size // 8]
    store(target, shuffle(loose, loose, filled))


def _load_stream(source: Pointer, count: int, width: int) -> Vector:
    if width == 1:
        return from_bitmask(source.view(f"u{count // 8}")[0]).astype(np.uint8)
    merges = _merges(width)
    size = 1 << len(merges)
    filled = width * size // 8
    packed = load(source, lanes=count * width // 8)
    # Bytes past the filled ones repeat the last; the masks below drop them.
    order = [byte // size * filled + min(byte % size, filled - 1) for byte in range(count)]
    codes = shuffle(packed, packed, order)
    for size, used in reversed(merges):
        pairs = codes.view(f"u{2 * size}")
        low = (1 << used) - 1
        codes = pairs & low | (pairs >> used & low) << 8 * size
    return codes.view(np.uint8)
