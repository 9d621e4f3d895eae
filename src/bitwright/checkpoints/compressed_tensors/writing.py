"""A folder with weights, config and tokenizer, for `transformers.from_pretrained`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from bitwright.atomic import atomic_folder
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.compressed_tensors import layout
from bitwright.checkpoints.container import PlannedTensor, Request, SlabSource
from bitwright.checkpoints.safetensors_file import SafetensorsLayout
from bitwright.checkpoints.selection import plan_tensor, refuse_gguf_options, requested_format
from bitwright.checkpoints.side_files import side_files, write_side_files
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import for_other_loaders
from bitwright.errors import CheckpointError, FormatError, naming
from bitwright.formats import Format, Part, as_format
from bitwright.formats.grids import F32, FLOATS

DEFAULT_FORMAT = "int4-g32"
_OTHER_OUTPUTS = "write a .safetensors or .gguf file instead"


class ModelFolder:
    def __init__(self, checkpoint: Checkpoint, path: Path, request: Request) -> None:
        refuse_gguf_options(request)
        if checkpoint.kind == "gguf":
            raise CheckpointError(f"transformers has no use for GGUF's names; {_OTHER_OUTPUTS}")
        format = as_format(request.format or DEFAULT_FORMAT)
        self._head_is_tied = bool(checkpoint.ties or checkpoint.config.get("tie_word_embeddings"))
        self._checkpoint = checkpoint = for_other_loaders(checkpoint)
        self._model_dtype = _model_dtype(checkpoint)
        self.format_name = format.name
        self.tensors = [self._plan(t, format, request) for t in checkpoint.tensors.values()]

        config = dict(checkpoint.config)
        if any(isinstance(planned.stored, Format) for planned in self.tensors):
            config["quantization_config"] = _quantization_config(self.tensors)
        elif format.plain_dtype is not None and "model_type" in config:
            config.pop("torch_dtype", None)
            config["dtype"] = format.plain_dtype.name
        self._files = side_files(replace(checkpoint, config=config))
        entries = [entry for planned in self.tensors for entry in _arrays(planned).items()]
        self._layout = SafetensorsLayout(entries, {"format": "pt"})
        self.nbytes = self._layout.nbytes + sum(map(len, self._files.values()))
        self._path = path

    def write(self, slabs_of: SlabSource) -> list[Path]:
        with atomic_folder(self._path) as staged:
            pieces = (piece for planned in self.tensors for piece in _pieces(planned, slabs_of))
            self._layout.write(staged / "model.safetensors", pieces)
            write_side_files(staged, self._files)
        return [self._path]

    def _plan(self, tensor: Tensor, format: Format, request: Request) -> PlannedTensor:
        default: Format | None = format
        if format.plain_dtype is None:
            layout.require_supported(format)
            # Inference engines expect these two in floating point.
            default = None if tensor.role in ("embedding", "head") else format
        wanted = requested_format(tensor, request, default)
        planned = plan_tensor(tensor, wanted, request, self._fit)
        if isinstance(stored := planned.stored, Format) and not planned.format:
            with naming(tensor.name):
                if wanted is None or self._fit(planned, stored) != (stored, None):
                    note = f"decoded from {stored}, which the folder cannot keep"
                    return PlannedTensor(tensor.name, tensor, self._model_dtype, fallback=note)
        return planned

    def _fit(self, planned: PlannedTensor, format: Format) -> tuple[Format | None, str | None]:
        layout.require_supported(format)
        tensor = planned.source
        if "model_type" not in self._checkpoint.config:
            raise FormatError(
                f"transformers needs a config.json with a model_type; {_OTHER_OUTPUTS}"
            )
        if "experts" in tensor.name.split(".") or tensor.role == "experts":
            raise FormatError(f"expert layers are not supported in a folder; {_OTHER_OUTPUTS}")
        if tensor.transposed:
            raise FormatError(f"compressed-tensors cannot hold a Conv1D layer; {_OTHER_OUTPUTS}")
        # compressed-tensors can pack an embedding, but transformers then fails to load it.
        is_linear = tensor.role in ("linear", "head") and tensor.name.endswith(".weight")
        if not is_linear or len(tensor.shape) != 2:
            return None, "transformers loads only linear layers packed"
        if tensor.role == "head" and self._head_is_tied:
            return None, "a tied head stays in floating point, with the embedding"
        if format.scale_type == F32:
            # transformers casts scales to the model's type, so choose codes against such scales.
            format = _with_scales_as(format, self._model_dtype)
        columns, size = tensor.shape[1], format.group_size
        if not size or columns % size == 0:
            return format, None
        reason = f"rows of {columns} do not divide into groups of {size}"
        for smaller in (128, 64, 32, 16):
            if smaller < size and columns % smaller == 0:
                return replace(format, group_size=smaller), reason
        return replace(format, granularity="channel", group_size=0), reason


@lru_cache
def _with_scales_as(format: Format, floats: Format) -> Format:
    return replace(format, scale_type=FLOATS[floats.name])


def _model_dtype(checkpoint: Checkpoint) -> Format:
    """The type that transformers loads the model in: the config's, else the first float's."""
    config = checkpoint.config
    stored = (str(tensor.stored) for tensor in checkpoint.tensors.values())
    names = chain([config.get("dtype"), config.get("torch_dtype")], stored, ["float32"])
    return as_format(next(name for name in names if name in ("float32", "float16", "bfloat16")))


def _quantization_config(tensors: list[PlannedTensor]) -> dict[str, Any]:
    layers: dict[Format, list[str]] = defaultdict(list)
    kept = []
    for planned in tensors:
        layer = planned.name.removesuffix(".weight")
        if isinstance(planned.stored, Format):
            layers[planned.stored].append(layer)
        elif layer != planned.name:
            kept.append(layer)
    # A model's class may add or drop a prefix, so the commonest format targets last names alone.
    # Unlike "Linear", that spares a tied or new head, which is in no file. Exact names outrank it.
    commonest = max(layers, key=lambda format: len(layers[format]))
    last_names = {layer.rpartition(".")[2] for layer in layers[commonest]}
    layers[commonest] = [rf"re:(.*\.)?{re.escape(name)}$" for name in sorted(last_names)]
    groups = {
        f"group_{number}": {
            "targets": targets,
            "weights": layout.weight_arguments(format),
            "format": layout.compression_name(format),
        }
        for number, (format, targets) in enumerate(layers.items())
    }
    compressions = set(map(layout.compression_name, layers))
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": compressions.pop() if len(compressions) == 1 else "mixed-precision",
        "config_groups": groups,
        "ignore": [layer for layer in kept if layer.rpartition(".")[2] in last_names],
    }


def _arrays(planned: PlannedTensor) -> dict[str, Part]:
    if not isinstance(stored := planned.stored, Format):
        return {planned.name: Part(np.dtype(stored), planned.shape)}
    layer = planned.name.removesuffix("weight")
    return {layer + name: part for name, part in layout.layer_arrays(stored, planned.shape).items()}


def _pieces(planned: PlannedTensor, slabs_of: SlabSource) -> Iterator[tuple[str, np.ndarray]]:
    if not isinstance(format := planned.stored, Format):
        yield from ((planned.name, slab["data"]) for slab in slabs_of(planned))
        return
    layer = planned.name.removesuffix("weight")
    zero_points = []
    for slab in slabs_of(planned):
        name, codes = layout.to_stored_codes(format, slab["data"])
        yield layer + name, codes
        if "scales" in slab:
            yield f"{layer}weight_scale", slab["scales"]
        if "zero_points" in slab:
            zero_points.append(slab["zero_points"])
    if zero_points:
        packed = layout.to_stored_zero_points(format, np.concatenate(zero_points))
        yield f"{layer}weight_zero_point", packed
    if "weight_shape" in layout.layer_arrays(format, planned.shape):
        yield f"{layer}weight_shape", np.array(planned.shape, np.int64)
