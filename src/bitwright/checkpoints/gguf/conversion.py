"""A checkpoint as the metadata and tensors of a GGUF model."""

import math
import re
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from gguf import GGUFType, Keys, size_label

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor
from bitwright.checkpoints.gguf import reader
from bitwright.checkpoints.gguf.architectures import DERIVED_BUFFERS, Unconvertible
from bitwright.checkpoints.gguf.hyperparameters import Hyperparameters
from bitwright.checkpoints.gguf.metadata import Metadata
from bitwright.checkpoints.gguf.names import EMBEDDINGS, OUTPUT, is_quantizable
from bitwright.checkpoints.gguf.rope import rope_of
from bitwright.checkpoints.gguf.tensor_map import TensorLink, TensorMap
from bitwright.checkpoints.gguf.tokenizer import tokenizer_metadata
from bitwright.checkpoints.side_files import side_files
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError, TensorError
from bitwright.quantization.inputs import first_unusable

Conversion = tuple[Metadata, list[PlannedTensor]]
# A plan lays out one checkpoint many times, and a tokenizer is slow to convert.
_conversions: WeakKeyDictionary[Checkpoint, tuple[dict[str, bytes], Conversion]]
_conversions = WeakKeyDictionary()


def convert(checkpoint: Checkpoint) -> Conversion:
    """Everything but the matrices' formats. No weights are read."""
    if checkpoint.kind == reader.KIND:
        return Metadata(checkpoint.metadata), [*map(_copied, checkpoint.tensors.values())]
    try:
        files, known = side_files(checkpoint), _conversions.get(checkpoint)
        if known is None or known[0] != files:
            known = _conversions[checkpoint] = files, _from_hugging_face(checkpoint)
        metadata, tensors = known[1]
        return Metadata(metadata), list(tensors)
    except Unconvertible as error:
        raise CheckpointError(
            f"{error}. Take the GGUF-to-GGUF route: make a float GGUF with llama.cpp's "
            "convert_hf_to_gguf.py, or download one, and quantize that file"
        ) from None


def conversion_notes(checkpoint: Checkpoint) -> tuple[str, ...]:
    """What the user should know of a checkpoint that `convert` accepts."""
    if checkpoint.kind == reader.KIND:
        return ()
    model = Hyperparameters.from_config(checkpoint.config)
    window, context = model.sliding_window(), rope_of(model).context
    if window is None or window >= context:
        return ()
    return (
        f"The file declares a context of {window:,} tokens, not {context:,}: llama.cpp's "
        f"{model.architecture.name} has no sliding window, and its results differ beyond that",
    )


def _from_hugging_face(checkpoint: Checkpoint) -> Conversion:
    links = TensorMap(checkpoint.config)
    model = links.model
    model.require_runnable()
    tensors = [_planned(link, source) for link, source in _match(checkpoint, links).items()]
    rope = rope_of(model)
    tensors += [PlannedTensor(name, Tensor.from_array(name, a)) for name, a in rope.tensors.items()]

    architecture = model.architecture.name
    values: dict[str, Any] = {
        Keys.General.ARCHITECTURE: architecture,
        Keys.General.TYPE: GGUFType.MODEL,
        Keys.General.NAME: _model_name(checkpoint),
        Keys.General.SIZE_LABEL: size_label(sum(t.source.size for t in tensors), 0, 0, 0),
    }
    for key, value in {**model.metadata(rope.context), **rope.metadata}.items():
        values[key.format(arch=architecture)] = value
    return Metadata(values) | tokenizer_metadata(checkpoint, model.vocabulary), tensors


def _model_name(checkpoint: Checkpoint) -> str:
    name = PurePath(checkpoint.name).name.encode(errors="replace").decode()
    # llama.cpp changes how it tokenizes any model whose name holds "phi-3" or "phi3".
    return re.sub(r"(?i)(phi)-?3", r"\1 3", name) or "model"


def _match(checkpoint: Checkpoint, links: TensorMap) -> dict[TensorLink, Tensor]:
    """Each tensor that llama.cpp will look for, with nothing left over."""
    found: dict[str, Tensor] = {}
    for name, tensor in checkpoint.tensors.items():
        link = links.by_hf_name(name)
        if link and link.gguf_name not in found:
            found[link.gguf_name] = tensor
        elif not name.endswith(DERIVED_BUFFERS):
            architecture = links.model.architecture.name
            raise Unconvertible(f"llama.cpp's {architecture} has no place for the tensor {name!r}")
    is_tied = links.model.config.get("tie_word_embeddings") or bool(checkpoint.ties)
    if is_tied and EMBEDDINGS[0] not in found and OUTPUT in found:
        found[EMBEDDINGS[0]] = found.pop(OUTPUT)
    for link in links:
        source = found.get(link.gguf_name)
        if source is None:
            if not (is_tied and link.gguf_name == OUTPUT):
                raise CheckpointError(f"config.json implies {link.hf_name}, which is missing")
        elif source.shape != link.hf_shape:
            raise CheckpointError(
                f"{source.name} has shape {source.shape}, but config.json implies {link.hf_shape}"
            )
        elif not source.is_float:
            raise Unconvertible(f"{source.name} holds {source.type_name}, not plain floats")
    return {link: found[link.gguf_name] for link in links if link.gguf_name in found}


def _planned(link: TensorLink, source: Tensor) -> PlannedTensor:
    if is_quantizable(link.gguf_name, link.shape):
        return PlannedTensor(
            link.gguf_name, source, transposed=link.transposed, row_order=link.row_order
        )

    def load() -> np.ndarray:
        return link.to_gguf(_finite_values(source).astype(np.float32, copy=False))

    # llama.cpp computes with norms, biases and positions in float32 only.
    widened = Tensor(source.name, link.shape, np.dtype(np.float32), 4 * math.prod(link.shape), load)
    return PlannedTensor(link.gguf_name, widened)


def _copied(source: Tensor) -> PlannedTensor:
    """Floats that no encoder will see are checked on their way through."""
    if source.role == "other" and source.is_float and not source.is_quantized:
        return PlannedTensor(source.name, replace(source, load=partial(_finite_values, source)))
    return PlannedTensor(source.name, source)


def _finite_values(source: Tensor) -> np.ndarray:
    values = source.values()
    if problem := first_unusable(values):
        raise TensorError(f"{source.name}: found {problem}")
    return values
