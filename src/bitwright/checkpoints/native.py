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
from bitwright.checkpoints import sparse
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
from bitwright.checkpoints.side_files import CONFIG, SIDE_FILES, side_files
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import for_other_loaders, is_token_embedding
from bitwright.errors import CheckpointError, naming
from bitwright.formats import Format, Part, as_format
from bitwright.formats.format import Shape
from bitwright.settings_files import parse_json_object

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
        heads = _heads(checkpoint)
        head_format = request.output_type or as_format(request.format or DEFAULT_HEAD_FORMAT)
        self.tensors = []
        for tensor in checkpoint.tensors.values():
            default = head_format if tensor in heads else format
            wanted = requested_format(tensor, request, default)
            planned = plan_tensor(tensor, wanted, request, nearest_fit)
            masked = replace(planned, kept=request.kept.get(tensor.name))
            self.tensors.append(masked if masked.nbytes < planned.nbytes else planned)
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
            slabs = slabs_of(planned)
            if planned.kept is not None:
                slabs = iter([sparse.pack(_stored(planned), planned.shape, slabs)])
            for slab in slabs:
                yield from ((_array_name(planned, part), rows) for part, rows in slab.items())


def _heads(checkpoint: Checkpoint) -> list[Tensor]:
    """Where a file holds no head, the token embedding serves as one."""
    tensors = checkpoint.tensors.values()
    return [t for t in tensors if t.role == "head"] or list(filter(is_token_embedding, tensors))


def _stored(planned: PlannedTensor) -> sparse.Stored:
    return planned.stored if isinstance(planned.stored, Format) else np.dtype(planned.stored)


def _parts(planned: PlannedTensor) -> dict[str, Part]:
    return sparse.stored_parts(_stored(planned), planned.shape, planned.kept)


def _is_packed(planned: PlannedTensor) -> bool:
    return isinstance(planned.stored, Format) or planned.kept is not None


def _array_name(planned: PlannedTensor, part: str) -> str:
    return f"{planned.name}.{part}" if _is_packed(planned) else planned.name


def _metadata(checkpoint: Checkpoint, tensors: list[PlannedTensor]) -> dict[str, str]:
    packed = {
        planned.name: {
            "format": as_format(str(planned.stored)).name,
            "shape": planned.source.shape,
            "transposed": planned.transposed,
            **({} if planned.kept is None else {"kept": planned.kept}),
        }
        for planned in tensors
        if _is_packed(planned)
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
) -> "np.ndarray | QuantizedTensor":
    from bitwright.checkpoints.stacks import transposed_stack
    from bitwright.quantization import QuantizedTensor

    arrays = {key: part.values() for key, part in parts.items()}
    if kept is not None:
        with naming(name):
            arrays = sparse.unpack(stored, shape, kept, arrays)
    if not isinstance(stored, Format):
        return arrays["data"]
    packed = QuantizedTensor(stored, shape, arrays)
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
