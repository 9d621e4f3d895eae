"""The header of one GGUF file: parsed strictly, or laid out for writing."""

import math
import mmap
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, Keys

from bitwright.checkpoints.gguf.cursor import Cursor
from bitwright.checkpoints.gguf.metadata import Metadata, encode_string
from bitwright.checkpoints.gguf.tensor_types import stored_size
from bitwright.errors import CheckpointError, naming
from bitwright.formats.format import Shape

MAGIC = b"GGUF"
MOST_KEYS = 1 << 16
MOST_TENSORS = 1 << 17
MOST_DIMENSIONS = 4
LARGEST_ALIGNMENT = 1 << 24


class Entry(NamedTuple):
    """A tensor as a header lists it. The shape is NumPy's: the file has it in reverse."""

    name: str
    shape: Shape
    type: GGMLQuantizationType

    @property
    def nbytes(self) -> int:
        return stored_size(self.type, self.shape)

    def to_bytes(self, offset: int) -> bytes:
        rank = len(self.shape)
        fields = struct.pack(f"<I{rank}QIQ", rank, *reversed(self.shape), self.type, offset)
        return encode_string(self.name) + fields


@dataclass(frozen=True)
class Header:
    metadata: Metadata
    #: Each tensor with the position of its data in the file.
    offsets: dict[Entry, int]


def read_header(path: Path) -> Header:
    """Every size is checked against the file's before anything is allocated for it."""
    with naming(str(path)), path.open("rb") as file:
        if (start := file.read(len(MAGIC))) != MAGIC:
            cause = f"it begins with {start!r}" if start else "it is empty"
            raise CheckpointError(f"not a GGUF file: {cause}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _parse(Cursor(data))


def encode_header(metadata: Metadata, entries: Sequence[Entry]) -> bytes:
    """All that comes before the first tensor's data, with the tensors laid end to end."""
    alignment = alignment_of(metadata)
    pieces = [MAGIC, struct.pack("<IQQ", 3, len(entries), len(metadata)), metadata.to_bytes()]
    offset = 0
    for entry in entries:
        pieces.append(entry.to_bytes(offset))
        offset += aligned(entry.nbytes, alignment)
    return b"".join([*pieces, bytes(-sum(map(len, pieces)) % alignment)])


def alignment_of(metadata: Metadata) -> int:
    alignment = metadata.integer(Keys.General.ALIGNMENT, GGUF_DEFAULT_ALIGNMENT)
    if not 0 < alignment <= LARGEST_ALIGNMENT or alignment.bit_count() != 1:
        raise CheckpointError(
            f"the alignment must be a power of two up to {LARGEST_ALIGNMENT:,}, not {alignment:,}"
        )
    return alignment


def aligned(size: int, alignment: int) -> int:
    return size + -size % alignment


def _parse(cursor: Cursor) -> Header:
    cursor.skip(len(MAGIC))
    version = cursor.integer("I")
    if version in (2 << 24, 3 << 24):
        raise CheckpointError("big-endian GGUF is not supported; convert it to little-endian")
    if version not in (2, 3):
        raise CheckpointError(f"GGUF version {version} is not supported, only 2 and 3")
    tensor_count, key_count = cursor.integer("Q"), cursor.integer("Q")
    if tensor_count > MOST_TENSORS or key_count > MOST_KEYS:
        raise CheckpointError(
            f"the header declares {tensor_count:,} tensors and {key_count:,} keys; "
            f"the limits are {MOST_TENSORS:,} and {MOST_KEYS:,}"
        )
    metadata = Metadata.read(cursor, key_count)
    alignment = alignment_of(metadata)
    listed: dict[str, tuple[Entry, int]] = {}
    for _ in range(tensor_count):
        name = cursor.name()
        if name in listed:
            raise CheckpointError(f"the tensor {name!r} appears twice")
        with naming(f"tensor {name!r}"):
            listed[name] = _read_entry(cursor, name, alignment)
    data_start = aligned(cursor.position, alignment)
    offsets = {entry: data_start + offset for entry, offset in listed.values()}
    _check_extents(offsets, len(cursor.data))
    return Header(metadata, offsets)


def _read_entry(cursor: Cursor, name: str, alignment: int) -> tuple[Entry, int]:
    rank = cursor.integer("I")
    if rank > MOST_DIMENSIONS:
        raise CheckpointError(f"{rank:,} dimensions, where GGUF allows {MOST_DIMENSIONS}")
    *lengths, kind, offset = struct.unpack(f"<{rank}QIQ", cursor.take(8 * rank + 12))
    shape = tuple(reversed(lengths))
    if kind not in GGML_QUANT_SIZES:
        raise CheckpointError(f"{kind} is not a known tensor type")
    if math.prod(filter(None, shape)) >= 1 << 60:
        raise CheckpointError(f"the size of shape {shape} overflows")
    if offset % alignment:
        raise CheckpointError(f"misaligned: offset {offset:,} is no multiple of {alignment}")
    entry = Entry(name, shape, GGMLQuantizationType(kind))
    stored_size(entry.type, shape)
    return entry, offset


def _check_extents(offsets: dict[Entry, int], file_size: int) -> None:
    extents = sorted((start, start + entry.nbytes, entry.name) for entry, start in offsets.items())
    for _, end, name in extents:
        if end > file_size:
            raise CheckpointError(
                f"truncated or damaged: tensor {name!r} ends at byte {end:,}, "
                f"past the file's {file_size:,} bytes"
            )
    for (_, end, first), (start, _, second) in pairwise(extents):
        if start < end:
            raise CheckpointError(f"the tensors {first!r} and {second!r} overlap")
