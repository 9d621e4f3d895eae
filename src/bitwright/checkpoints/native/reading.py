"""Putting the arrays of our own file together into tensors."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bitwright.checkpoints import sparse
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.mapping import checked_shape
from bitwright.checkpoints.native.keys import (
    FILE_PREFIX,
    TENSORS_KEY,
    TIES_KEY,
    VERSION,
    VERSION_KEY,
)
from bitwright.checkpoints.safetensors_file import LONGEST_HEADER
from bitwright.checkpoints.side_files import CONFIG, is_side_file
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError, naming
from bitwright.formats import Format, as_format
from bitwright.formats.format import Shape
from bitwright.quantization import QuantizedTensor
from bitwright.quantization.tensor import swapped
from bitwright.settings_files import parse_json_object

MOST_FILES = 64


def read_native(raw: Checkpoint) -> Checkpoint:
    """The checkpoint that a safetensors file with our metadata stands for."""
    metadata = raw.metadata
    if metadata[VERSION_KEY] != VERSION:
        raise CheckpointError(
            f"has format version {metadata[VERSION_KEY]!r:.20}, and this bitwright reads {VERSION}"
        )
    tensors = dict(raw.tensors)
    packed = {}
    for name, record in parse_json_object(metadata.get(TENSORS_KEY, ""), TENSORS_KEY).items():
        with naming(name):
            packed[name] = _packed_tensor(name, record, tensors)
    if twice := packed.keys() & tensors.keys():
        raise CheckpointError(f"{min(twice)} is stored both packed and plain")
    tensors |= packed
    ties = parse_json_object(metadata.get(TIES_KEY, ""), TIES_KEY)
    for name, original in ties.items():
        if name in tensors or not isinstance(original, str) or original not in tensors:
            raise CheckpointError(f"{name} cannot be tied to {original!r:.80}")
    carried = (key.removeprefix(FILE_PREFIX) for key in metadata if key.startswith(FILE_PREFIX))
    names = sorted(filter(is_side_file, carried))
    if len(names) > MOST_FILES:
        raise CheckpointError(f"carries {len(names):,} files, and the limit is {MOST_FILES}")
    files = {name: _inflate(name, metadata[FILE_PREFIX + name]) for name in names}
    return replace(
        raw,
        kind="bitwright" if packed else raw.kind,
        tensors=tensors,
        config=parse_json_object(files[CONFIG], CONFIG) if CONFIG in files else {},
        folder=None,
        metadata={VERSION_KEY: VERSION},
        ties=ties,
        carried_files=files,
    )


def _packed_tensor(name: str, record: Any, arrays: dict[str, Tensor]) -> Tensor:
    """Takes the tensor's parts out of `arrays`."""
    if not isinstance(record, dict) or not isinstance(record.get("transposed"), bool):
        raise CheckpointError("its record needs a format, a shape and whether it is transposed")
    format = as_format(record.get("format", ""))
    shape, transposed = checked_shape(record.get("shape")), record["transposed"]
    if transposed and len(shape) < 2:
        raise CheckpointError(f"shape {shape} cannot be transposed")
    encoded_shape = swapped(shape) if transposed else shape
    stored, kept = _sparse_layout(format, record.get("kept"), transposed)
    parts = {}
    for part, expected in sparse.stored_parts(stored, encoded_shape, kept).items():
        array = arrays.pop(f"{name}.{part}", None)
        if array is None or (array.stored, array.shape) != expected:
            raise CheckpointError(f"{format} needs {part} of {expected.dtype}, {expected.shape}")
        parts[part] = array
    load = partial(_load, name, stored, encoded_shape, kept, parts, transposed)
    nbytes = sum(part.nbytes for part in parts.values())
    return Tensor(
        name, shape, stored, nbytes, load, transposed=transposed, is_sparse=kept is not None
    )


def _sparse_layout(format: Format, kept: Any, transposed: bool) -> tuple[sparse.Stored, int | None]:
    if kept is None:
        return format, None
    is_plain = format.plain_dtype is not None
    if type(kept) is not int or kept < 0:
        raise CheckpointError(f"cannot have kept {kept!r:.20} weights")
    if not sparse.can_be_sparse(format) or (is_plain and transposed):
        raise CheckpointError(f"{format} cannot be stored sparse in this way")
    return format if format.plain_dtype is None else format.plain_dtype, kept


def _load(
    name: str,
    stored: sparse.Stored,
    shape: Shape,
    kept: int | None,
    parts: Mapping[str, Tensor],
    transposed: bool,
) -> np.ndarray | QuantizedTensor:
    arrays = {key: part.values() for key, part in parts.items()}
    if kept is not None:
        with naming(name):
            arrays = sparse.unpack(stored, shape, kept, arrays)
    if not isinstance(stored, Format):
        return arrays["data"]
    packed = QuantizedTensor(stored, shape, arrays)
    return packed.T if transposed else packed


def _inflate(name: str, text: str) -> bytes:
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(base64.b64decode(text), LONGEST_HEADER)
    except (ValueError, zlib.error) as error:
        raise CheckpointError(f"its copy of {name} is damaged ({error})") from None
    if not inflater.eof:
        raise CheckpointError(f"its copy of {name} is cut short, or over {LONGEST_HEADER:,} bytes")
    return content
