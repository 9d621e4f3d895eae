"""GGUF as an output: from another GGUF, or from a Hugging Face checkpoint."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_VERSION, Keys

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor, Request, SlabSource
from bitwright.checkpoints.gguf import reader, split
from bitwright.checkpoints.gguf.conversion import conversion_notes, convert
from bitwright.checkpoints.gguf.header import Entry
from bitwright.checkpoints.gguf.imatrix import read_imatrix
from bitwright.checkpoints.gguf.metadata import Metadata
from bitwright.checkpoints.gguf.mixture import Choice, choose_formats, fit_to_rows
from bitwright.checkpoints.gguf.names import EMBEDDINGS, OUTPUT, is_quantizable
from bitwright.checkpoints.gguf.presets import DEFAULT_PRESET, as_preset
from bitwright.checkpoints.gguf.tensor_types import type_of
from bitwright.checkpoints.gguf.writer import write_files
from bitwright.errors import CheckpointError, naming
from bitwright.formats import Format, as_format

DEFAULT_METHOD = "mse"


class GgufContainer:
    def __init__(self, checkpoint: Checkpoint, path: Path, request: Request) -> None:
        preset = as_preset(str(request.format or DEFAULT_PRESET))
        with naming(checkpoint.name):
            metadata, tensors = convert(checkpoint)
            shapes = {
                tensor.name: tensor.shape
                for tensor in tensors
                if tensor.source.is_float and is_quantizable(tensor.name, tensor.shape)
            }
            choices = choose_formats(shapes, metadata, preset, request)
        tensors = [_plan(tensor, choices.get(tensor.name), request) for tensor in tensors]
        metadata[Keys.General.QUANTIZATION_VERSION] = GGML_QUANT_VERSION
        metadata[Keys.General.FILE_TYPE] = int(preset.file_type)
        if request.imatrix:
            tensors = _with_imatrix(tensors, request.imatrix, metadata)
        entries = [Entry(t.name, t.shape, type_of(t.stored)) for t in tensors]
        counts = _tensors_per_file(checkpoint, metadata, entries, request)

        self.format_name = preset.base if request.pure else preset.name
        self.tensors: Sequence[PlannedTensor] = tensors
        self.notes = (*conversion_notes(checkpoint), *_head_notes(metadata, tensors))
        self._files = split.lay_out(path, metadata, entries, counts)
        self._inputs = (*checkpoint.paths, *filter(None, [request.imatrix]))

    @property
    def nbytes(self) -> int:
        return sum(file.nbytes for file in self._files)

    def write(self, slabs_of: SlabSource) -> list[Path]:
        planned = {tensor.name: tensor for tensor in self.tensors}
        return write_files(
            self._files,
            lambda entry: (slab["data"] for slab in slabs_of(planned[entry.name])),
            self._inputs,
        )


def _plan(tensor: PlannedTensor, choice: Choice | None, request: Request) -> PlannedTensor:
    source = tensor.source
    if choice is None:
        is_refused = request.formats.get(source.name) is not None
        return replace(tensor, fallback="llama.cpp needs it as floats") if is_refused else tensor
    is_rearranged = tensor.transposed or tensor.row_order is not None
    with naming(source.name):
        if rule := request.formats.get(source.name):
            choice = fit_to_rows(rule, tensor.shape[-1])
        elif source.name in request.formats:
            if source.is_quantized and not is_rearranged:
                return tensor
            choice = Choice(as_format(source.type_name.replace("f64", "f32")))
        format, fallback = choice
        type_of(format)
        if format.plain_dtype is not None:
            return replace(tensor, format=format, fallback=fallback)
        if isinstance(source.stored, Format) and source.stored == format and not is_rearranged:
            return replace(tensor, fallback=fallback)
        request.require_quantizable(source)
    method, percentile = request.method or DEFAULT_METHOD, request.percentile
    return replace(tensor, format=format, method=method, percentile=percentile, fallback=fallback)


def _head_notes(metadata: Metadata, tensors: Sequence[PlannedTensor]) -> tuple[str, ...]:
    formats = {tensor.name: tensor.format for tensor in tensors}
    head = formats.get(OUTPUT if OUTPUT in formats else EMBEDDINGS[0])
    if metadata.get(Keys.General.ARCHITECTURE) != "gpt2" or not head or head.block_size <= 32:
        return ()
    return (
        f"On a CPU, llama.cpp runs a GPT-2 head of type {head} with far more error than its "
        "weights have; --output-type q8_0 avoids that",
    )


def _with_imatrix(
    tensors: list[PlannedTensor], path: Path, metadata: Metadata
) -> list[PlannedTensor]:
    imatrix = read_imatrix(path)
    if not any(tensor.name in imatrix.mean_squares for tensor in tensors):
        raise CheckpointError(f"{path}: none of its entries names a tensor of this model")
    # Names alone: the folders would tell whoever gets the model about this machine.
    metadata["quantize.imatrix.file"] = path.name
    if imatrix.datasets:
        metadata["quantize.imatrix.dataset"] = Path(imatrix.datasets[0]).name
    metadata["quantize.imatrix.entries_count"] = len(imatrix.mean_squares)
    if imatrix.chunk_count:
        metadata["quantize.imatrix.chunks_count"] = imatrix.chunk_count
    with naming(str(path)):
        return [_weighted(tensor, imatrix.mean_squares.get(tensor.name)) for tensor in tensors]


def _weighted(tensor: PlannedTensor, importance: np.ndarray | None) -> PlannedTensor:
    if importance is None or tensor.format is None or tensor.format.plain_dtype is not None:
        return tensor
    shape = (*tensor.shape[-3:-2], tensor.shape[-1])
    if importance.size == math.prod(shape):
        return replace(tensor, importance=importance.reshape(shape))
    if tensor.name in EMBEDDINGS:  # older files count the embedding's rows
        return tensor
    raise CheckpointError(
        f"it has {importance.size:,} values for {tensor.name}, which has {math.prod(shape):,} "
        "inputs; it was made for another model"
    )


def _tensors_per_file(
    checkpoint: Checkpoint, metadata: Metadata, entries: Sequence[Entry], request: Request
) -> list[int]:
    limits = request.split_max_size, request.split_max_tensors
    if not request.keep_split:
        return split.divide(metadata, entries, *limits)
    if checkpoint.kind != reader.KIND or limits != (None, None):
        raise CheckpointError("--keep-split needs a GGUF input, and excludes other ways to split")
    return [len(header.offsets) for header in split.read_parts(checkpoint.paths[0]).values()]
