"""Our own file as an output."""

import base64
import json
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from bitwright.atomic import atomic_file
from bitwright.checkpoints import sparse
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor, Request, SlabSource
from bitwright.checkpoints.native.keys import (
    FILE_PREFIX,
    TENSORS_KEY,
    TIES_KEY,
    VERSION,
    VERSION_KEY,
)
from bitwright.checkpoints.safetensors_file import SafetensorsLayout
from bitwright.checkpoints.selection import (
    nearest_fit,
    plan_tensor,
    refuse_gguf_options,
    requested_format,
)
from bitwright.checkpoints.side_files import side_files
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import for_other_loaders, is_token_embedding
from bitwright.formats import Format, Part, as_format

DEFAULT_FORMAT = "int4-g32-asym-f16"
#: With no format named, what makes the logits gets this: it can cause most of a model's error.
DEFAULT_HEAD_FORMAT = "int8-g32-f16"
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
            if tensor.name in request.kept:
                masked = replace(planned, kept=request.kept[tensor.name])
                planned = masked if masked.nbytes < planned.nbytes else planned
            self.tensors.append(planned)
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
                slabs = iter(sparse.pack(_stored(planned), planned.shape, slabs))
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
        TENSORS_KEY: json.dumps(packed, separators=(",", ":")),
        TIES_KEY: json.dumps(dict(checkpoint.ties)),
        **{
            FILE_PREFIX + name: base64.b64encode(zlib.compress(content, 1)).decode()
            for name, content in sorted(files.items())
        },
    }
