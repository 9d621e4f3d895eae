"""Our own file: valid safetensors, whose metadata says how its arrays make up packed tensors.

docs/checkpoints.md specifies it. With nothing packed, it is an ordinary checkpoint.
"""

import base64
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bitwright.atomic import atomic_file
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor, Request, SlabSource
from bitwright.checkpoints.mapping import checked_shape
from bitwright.checkpoints.safetensors_file import LONGEST_HEADER, SafetensorsLayout
from bitwright.checkpoints.selection import (
    nearest_fit,
    plan_tensor,
    refuse_gguf_options,
    requested_format,
)
from bitwright.checkpoints.side_files import CONFIG, SIDE_FILES, parse_json_object, side_files
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import for_other_loaders, is_token_embedding
from bitwright.errors import CheckpointError, naming
from bitwright.formats import Format, Part, as_format
from bitwright.formats.format import Shape

if TYPE_CHECKING:
    from bitwright.quantization import QuantizedTensor

VERSION = "1"
DEFAULT_FORMAT = "int4-g32-asym-f16"
#: With no format named, what makes the logits gets this: it can cause most of a model's error.
DEFAULT_HEAD_FORMAT = "int8-g32-f16"
VERSION_KEY = "bitwright.version"
_TENSORS_KEY = "bitwright.tensors"
_TIES_KEY = "bitwright.ties"
_FILE_KEY = "bitwright.file.{}"
_REPEATED_BY_TOKENIZER_JSON = ("vocab.json", "merges.txt", "vocab.txt")


class NativeFile:
    def __init__(self, checkpoint: Checkpoint, path: Path, request: Request) -> None:
        refuse_gguf_options(request)
        format = as_format(request.format or DEFAULT_FORMAT)
        if format.plain_dtype is not None:
            checkpoint = for_other_loaders(checkpoint)
        self.format_name = format.name
        heads = [] if request.format else _heads(checkpoint)
        self.tensors = []
        for tensor in checkpoint.tensors.values():
            default = as_format(DEFAULT_HEAD_FORMAT) if tensor in heads else format
            wanted = requested_format(tensor, request, default)
            self.tensors.append(plan_tensor(tensor, wanted, request, nearest_fit))
        entries = [
            (_array_name(planned, part), layout)
            for planned in self.tensors
            for part, layout in _parts(planned).items()
        ]
        self._layout = SafetensorsLayout(entries, _metadata(checkpoint, self.tensors))
        self.nbytes = self._layout.nbytes
        self._path, self._inputs = path, checkpoint.paths

    def write(self, slabs_of: SlabSource) -> list[Path]:
        with atomic_file(self._path, self._inputs) as staged:
            self._layout.write(staged, self._pieces(slabs_of))
        return [self._path]

    def _pieces(self, slabs_of: SlabSource) -> Iterator[tuple[str, np.ndarray]]:
        for planned in self.tensors:
            for slab in slabs_of(planned):
                yield from ((_array_name(planned, part), rows) for part, rows in slab.items())


def _heads(checkpoint: Checkpoint) -> list[Tensor]:
    """Where a file holds no head, the token embedding serves as one."""
    tensors = checkpoint.tensors.values()
    return [t for t in tensors if t.role == "head"] or list(filter(is_token_embedding, tensors))


def _parts(planned: PlannedTensor) -> dict[str, Part]:
    stored = planned.stored
    if isinstance(stored, Format):
        return stored.parts(planned.shape)
    return {"data": Part(np.dtype(stored), planned.shape)}


def _array_name(planned: PlannedTensor, part: str) -> str:
    return f"{planned.name}.{part}" if isinstance(planned.stored, Format) else planned.name


def _metadata(checkpoint: Checkpoint, tensors: list[PlannedTensor]) -> dict[str, str]:
    packed = {
        planned.name: {
            "format": planned.stored.name,
            "shape": planned.source.shape,
            "transposed": planned.transposed,
        }
        for planned in tensors
        if isinstance(planned.stored, Format)
    }
    files = side_files(checkpoint)
    if "tokenizer.json" in files:
        files = {name: files[name] for name in files if name not in _REPEATED_BY_TOKENIZER_JSON}
    return {
        "format": "pt",  # older versions of transformers insist on it
        VERSION_KEY: VERSION,
        _TENSORS_KEY: json.dumps(packed, separators=(",", ":")),
        _TIES_KEY: json.dumps(dict(checkpoint.ties)),
        **{
            _FILE_KEY.format(name): base64.b64encode(zlib.compress(content, 1)).decode()
            for name, content in sorted(files.items())
        },
    }


def read_native(raw: Checkpoint) -> Checkpoint:
    """The checkpoint that a safetensors file with our metadata stands for."""
    metadata = raw.metadata
    if metadata[VERSION_KEY] != VERSION:
        raise CheckpointError(
            f"has format version {metadata[VERSION_KEY]!r:.20}, and this bitwright reads {VERSION}"
        )
    tensors = dict(raw.tensors)
    packed = {}
    for name, record in parse_json_object(metadata.get(_TENSORS_KEY, ""), _TENSORS_KEY).items():
        with naming(name):
            packed[name] = _packed_tensor(name, record, tensors)
    if twice := packed.keys() & tensors.keys():
        raise CheckpointError(f"{min(twice)} is stored both packed and plain")
    tensors |= packed
    ties = parse_json_object(metadata.get(_TIES_KEY, ""), _TIES_KEY)
    for name, original in ties.items():
        if name in tensors or not isinstance(original, str) or original not in tensors:
            raise CheckpointError(f"{name} cannot be tied to {original!r:.80}")
    keys = {name: _FILE_KEY.format(name) for name in SIDE_FILES}
    files = {name: _inflate(name, metadata[key]) for name, key in keys.items() if key in metadata}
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
    encoded_shape = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
    parts = {}
    for part, expected in format.parts(encoded_shape).items():
        array = arrays.pop(f"{name}.{part}", None)
        if array is None or (array.stored, array.shape) != expected:
            raise CheckpointError(f"{format} needs {part} of {expected.dtype}, {expected.shape}")
        parts[part] = array
    load = partial(_load, format, encoded_shape, parts, transposed)
    return Tensor(name, shape, format, format.nbytes(encoded_shape), load, transposed=transposed)


def _load(
    format: Format, shape: Shape, parts: Mapping[str, Tensor], transposed: bool
) -> "QuantizedTensor":
    from bitwright.checkpoints.stacks import transposed_stack
    from bitwright.quantization import QuantizedTensor

    packed = QuantizedTensor(format, shape, {name: part.values() for name, part in parts.items()})
    return transposed_stack(packed) if transposed else packed


def _inflate(name: str, text: str) -> bytes:
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(base64.b64decode(text), LONGEST_HEADER)
    except (ValueError, zlib.error) as error:
        raise CheckpointError(f"its copy of {name} is damaged ({error})") from None
    if not inflater.eof:
        raise CheckpointError(f"its copy of {name} is cut short, or over {LONGEST_HEADER:,} bytes")
    return content
