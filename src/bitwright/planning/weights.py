"""The bytes of a model's weights in a format or preset, without reading them or a tokenizer."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container, Request
from bitwright.checkpoints.gguf import GgufContainer, TensorMap, as_preset
from bitwright.checkpoints.gguf.architectures import DERIVED_BUFFERS, is_convertible
from bitwright.checkpoints.gguf.names import EMBEDDINGS, OUTPUT
from bitwright.checkpoints.gguf.rope import rope_of
from bitwright.checkpoints.native.writing import NativeFile
from bitwright.checkpoints.opening import require_readable_weights
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import is_token_embedding
from bitwright.errors import FormatError
from bitwright.formats import Format, as_format
from bitwright.planning.dimensions import Dimensions
from bitwright.planning.layer_kinds import kind_of, layer_of


class WeightBytes(NamedTuple):
    nbytes: int
    #: Such as "q4_k_m in GGUF".
    stored_as: str
    is_exact: bool = True


def weight_bytes(
    checkpoint: Checkpoint, model: Dimensions | None, format: Format | str | None
) -> WeightBytes:
    """A preset's name means a GGUF file if llama.cpp could run the model; else our own file."""
    if format is None:
        return WeightBytes(checkpoint.nbytes, "stored")
    require_readable_weights(checkpoint)
    request = Request(format, allow_requantize=True)
    is_gguf = checkpoint.kind == "gguf"
    container: Container
    if _means_gguf(str(format), runs=is_gguf or bool(model and model.generates)):
        source = checkpoint if is_gguf else as_gguf(checkpoint, model)
        container = GgufContainer(source, Path(), request)
        is_exact = is_gguf or is_convertible(checkpoint.config)
        nbytes = sum(tensor.nbytes for tensor in container.tensors)
        return WeightBytes(nbytes, f"{container.format_name} in GGUF", is_exact)
    container = NativeFile(replace(checkpoint, folder=None, carried_files={}), Path(), request)
    nbytes = sum(t.nbytes for t in container.tensors if t.name not in checkpoint.ties)
    return WeightBytes(nbytes, f"{container.format_name} in safetensors")


def _means_gguf(name: str, runs: bool) -> bool:
    try:
        as_preset(name)
    except FormatError:
        return False
    try:
        return runs or not as_format(name)
    except FormatError:
        return True


def as_gguf(checkpoint: Checkpoint, model: Dimensions | None) -> Checkpoint:
    """Names, shapes and the few keys that a preset looks at."""
    if is_convertible(checkpoint.config):
        tensors = _converted(checkpoint)
    else:
        tensors = _named_by_kind(checkpoint)
    family = "qwen2" if "qwen" in str(checkpoint.config.get("model_type")) else "llama"
    metadata = {
        "general.architecture": family,
        f"{family}.block_count": model.layers if model else 0,
        f"{family}.attention.head_count": model.heads if model else 0,
        f"{family}.attention.head_count_kv": model.key_heads if model else 0,
        f"{family}.expert_count": model.experts if model else 0,
    }
    return Checkpoint(checkpoint.name, "gguf", {t.name: t for t in tensors}, metadata=metadata)


def _converted(checkpoint: Checkpoint) -> Iterator[Tensor]:
    links = TensorMap(checkpoint.config)
    stored = {links.by_hf_name(name) for name in checkpoint.tensors}
    has_both = {links.by_gguf_name(OUTPUT), links.by_gguf_name(EMBEDDINGS[0])} <= stored
    for link in links:
        if has_both or link.gguf_name != OUTPUT:
            yield _float_tensor(link.gguf_name, link.shape)
    for name, values in rope_of(links.model).tensors.items():
        yield _float_tensor(name, values.shape)


def _named_by_kind(checkpoint: Checkpoint) -> Iterator[Tensor]:
    """For an architecture that only llama.cpp's converter knows."""
    taken = set()
    for number, (name, tensor) in enumerate(checkpoint.tensors.items()):
        if not tensor.is_float or name.endswith(DERIVED_BUFFERS):
            continue
        new_name = f"blk.{max(0, layer_of(name))}.{number}.{kind_of(name)}.weight"
        if tensor.role == "other":
            new_name = str(number)
        elif tensor.role == "head" or is_token_embedding(tensor):
            special = OUTPUT if tensor.role == "head" else EMBEDDINGS[0]
            new_name = new_name if special in taken else special
            taken.add(special)
        yield _float_tensor(new_name, tensor.out_in_shape)


def _float_tensor(name: str, shape: tuple[int, ...]) -> Tensor:
    return Tensor.unread(name, shape, np.dtype(np.float32))
