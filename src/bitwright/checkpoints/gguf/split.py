"""A model spread over several GGUF files, named and marked as llama-gguf-split does."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from gguf import Keys

from bitwright.checkpoints.gguf.header import (
    Entry,
    Header,
    aligned,
    alignment_of,
    encode_header,
    read_header,
)
from bitwright.checkpoints.gguf.metadata import Metadata
from bitwright.checkpoints.gguf.writer import OutputFile
from bitwright.errors import CheckpointError, naming

MOST_FILES = (1 << 16) - 1

_NUMBER = Keys.Split.LLM_KV_SPLIT_NO
_COUNT = Keys.Split.LLM_KV_SPLIT_COUNT
_TENSOR_COUNT = Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT
_SUFFIX = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)


def part_path(path: Path, number: int, count: int) -> Path:
    return path.with_name(f"{_SUFFIX.sub('', path.name)}-{number + 1:05}-of-{count:05}.gguf")


def read_parts(path: Path) -> dict[Path, Header]:
    """The headers of all of a model's files, in order, given any one of them."""
    header = read_header(path)
    number, count, tensor_count = _marks(path, header)
    if count <= 1:
        return {path: header}
    if count > MOST_FILES or not 0 <= number < count or path != part_path(path, number, count):
        raise CheckpointError(
            f"{path}: it says that it is part {number + 1} of {count}, so its name must end in "
            f"-{number + 1:05}-of-{count:05}.gguf"
        )
    parts = {}
    for index in range(count):
        part = part_path(path, index, count)
        if not part.is_file():
            raise CheckpointError(f"{part}: this part of the split model is missing")
        parts[part] = header if index == number else read_header(part)
        if _marks(part, parts[part]) != (index, count, tensor_count):
            raise CheckpointError(f"{part}: it is not part {index + 1} of the same split as {path}")
    names = [entry.name for part in parts.values() for entry in part.offsets]
    if not len(names) == len(set(names)) == tensor_count:
        raise CheckpointError(
            f"{path}: the parts should hold {tensor_count:,} different tensors, but hold "
            f"{len(names):,} under {len(set(names)):,} names"
        )
    return parts


def without_marks(metadata: Metadata) -> Metadata:
    metadata = Metadata(metadata)
    for key in (_NUMBER, _COUNT, _TENSOR_COUNT):
        if key in metadata:
            del metadata[key]
    return metadata


def divide(
    metadata: Metadata, entries: Sequence[Entry], max_size: int | None, max_tensors: int | None
) -> list[int]:
    """How many tensors go in each file. Only a tensor that fits in none makes a file too large."""
    for limit in (max_size, max_tensors):
        if limit is not None and limit < 1:
            raise CheckpointError(f"a limit on split files must be positive, not {limit}")
    if max_size is None and max_tensors is None:
        return [len(entries)]
    alignment = alignment_of(metadata)
    size, later_size = (
        len(encode_header(_marked(metadata, number, 0, 0), [])) + alignment for number in (0, 1)
    )
    counts = [0]
    for entry in entries:
        cost = len(entry.to_bytes(0)) + aligned(entry.nbytes, alignment)
        if counts[-1] == max_tensors or (max_size and size + cost > max_size):
            counts.append(0)
            size = later_size
        counts[-1] += 1
        size += cost
    if len(counts) > MOST_FILES:
        raise CheckpointError(f"{len(counts):,} files are more than a split's {MOST_FILES:,}")
    return counts


def lay_out(
    path: Path, metadata: Metadata, entries: Sequence[Entry], counts: Sequence[int]
) -> list[OutputFile]:
    """Files that hold `counts` tensors each. One file alone keeps the plain name."""
    if len(counts) == 1:
        return [OutputFile(path, metadata, entries)]
    remaining = iter(entries)
    return [
        OutputFile(
            part_path(path, number, len(counts)),
            _marked(metadata, number, len(counts), len(entries)),
            [next(remaining) for _ in range(count)],
        )
        for number, count in enumerate(counts)
    ]


def _marks(path: Path, header: Header) -> tuple[int, ...]:
    with naming(str(path)):
        return tuple(header.metadata.integer(key, 0) for key in (_NUMBER, _COUNT, _TENSOR_COUNT))


def _marked(metadata: Metadata, number: int, count: int, tensor_count: int) -> Metadata:
    """The first file has all the metadata; the others have what it takes to read them."""
    marked = Metadata(metadata if number == 0 else None)
    if Keys.General.ALIGNMENT in metadata:
        marked[Keys.General.ALIGNMENT] = alignment_of(metadata)
    marked[_NUMBER], marked[_COUNT] = np.uint16(number), np.uint16(count)
    marked[_TENSOR_COUNT] = np.int32(tensor_count)
    return marked
