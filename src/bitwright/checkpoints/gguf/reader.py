"""A GGUF model, in one file or several, as a checkpoint."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import gguf
import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.gguf.header import Entry
from bitwright.checkpoints.gguf.names import role_of
from bitwright.checkpoints.gguf.split import read_parts, without_marks
from bitwright.checkpoints.gguf.tensor_types import stored_as
from bitwright.checkpoints.mapping import map_array
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError
from bitwright.formats import Format

if TYPE_CHECKING:
    from bitwright.quantization import QuantizedTensor

KIND = "gguf"

# The gguf package's decoders make several temporary arrays the size of their output.
_BLOCKS_AT_ONCE = 1 << 12


def read_gguf(path: Path) -> Checkpoint:
    """Read the headers alone. Of a split model, `path` may be any part."""
    parts = read_parts(path)
    tensors = {
        entry.name: _tensor(part, entry, offset)
        for part, header in parts.items()
        for entry, offset in header.offsets.items()
    }
    metadata = without_marks(next(iter(parts.values())).metadata)
    return Checkpoint(str(path), KIND, tensors, paths=tuple(parts), metadata=metadata)


def _tensor(path: Path, entry: Entry, offset: int) -> Tensor:
    stored = stored_as(entry.type)
    if isinstance(stored, np.dtype):
        role = "other" if stored.kind == "i" else role_of(entry.name, entry.shape)
        load = partial(map_array, path, offset, stored, entry.shape)
        return Tensor(entry.name, entry.shape, stored, entry.nbytes, load, role)
    packed = partial(_map_packed, path, entry, offset)
    load_quantized = partial(_load_quantized, path, entry, offset)
    role = role_of(entry.name, entry.shape)
    return Tensor(
        entry.name, entry.shape, stored, entry.nbytes, load_quantized, role, load_packed=packed
    )


def _map_packed(path: Path, entry: Entry, offset: int) -> np.ndarray:
    shape = gguf.quant_shape_to_byte_shape(entry.shape, entry.type)
    return map_array(path, offset, np.dtype(np.uint8), shape)


def _load_quantized(path: Path, entry: Entry, offset: int) -> "np.ndarray | QuantizedTensor":
    stored, packed = stored_as(entry.type), _map_packed(path, entry, offset)
    if not isinstance(stored, Format):
        return _decode(packed, entry)
    from bitwright.quantization import QuantizedTensor

    return QuantizedTensor(stored, entry.shape, {"data": packed})


def _decode(packed: np.ndarray, entry: Entry) -> np.ndarray:
    """Decode a type for which we have no kernel."""
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[entry.type]
    blocks = packed.reshape(-1, block_bytes)
    values = np.empty((len(blocks), block_size), np.float32)
    try:
        for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
            some = slice(start, start + _BLOCKS_AT_ONCE)
            with np.errstate(all="ignore"):
                values[some] = gguf.dequantize(blocks[some], entry.type)
    except NotImplementedError:
        raise CheckpointError(f"{entry.name}: {entry.type.name} cannot be decoded") from None
    return values.reshape(entry.shape)
