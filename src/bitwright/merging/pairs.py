"""Matching the layers of a quantized model with those that it was made from."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.gguf.reversal import as_transformers
from bitwright.checkpoints.gguf.tensor_map import TensorMap
from bitwright.checkpoints.opening import require_readable_weights
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError, naming


class Pair:
    """A float model and its quantized copy, by the float model's names."""

    def __init__(self, original: Checkpoint, quantized: Checkpoint) -> None:
        require_readable_weights(original)
        require_readable_weights(quantized)
        if original.kind == "gguf" or any(t.is_quantized for t in original.tensors.values()):
            raise CheckpointError(f"{original.name}: give the float transformers model first")
        self.original, self._link = original, _hf_names(original)
        self.copies: dict[str, Tensor] = {}
        with naming(quantized.name):
            if quantized.kind == "gguf":
                quantized = as_transformers(quantized, original)
            for name, tensor in original.tensors.items():
                copy = quantized.tensors.get(name) or quantized.tensors.get(self.full_name(name))
                if tensor.role != "other" and (not copy or copy.shape != tensor.shape):
                    raise CheckpointError(f"lacks {original.name}'s {name} of shape {tensor.shape}")
                if copy and copy.is_quantized:
                    self.copies[name] = copy
            self.layers = [name for name in self.copies if _is_layer(original.tensors[name])]
            if not self.layers:
                raise CheckpointError("has no quantized linear layer")

    def full_name(self, name: str) -> str:
        """With the prefix that transformers' class has, and some files lack."""
        link = self._link(name)
        return link.hf_name if link else name

    def error(self, name: str) -> np.ndarray:
        """What the copy of a layer lacks, as (out, in)."""
        original, rounded = self.original.tensors[name], self.matrix(self.copies[name], name)
        values = original.values().T if original.transposed else original.values()
        return np.subtract(values, rounded, out=rounded, dtype=np.float32)

    def matrix(self, tensor: Tensor, name: str) -> np.ndarray:
        values = tensor.values().astype(np.float32, copy=False)
        return values.T if self.original.tensors[name].transposed else values


def _hf_names(original: Checkpoint) -> Callable[[str], Any]:
    with suppress(CheckpointError):
        return TensorMap(original.config).by_hf_name
    return lambda _: None


def _is_layer(tensor: Tensor) -> bool:
    is_matrix = len(tensor.shape) == 2 and tensor.name.endswith(".weight")
    return is_matrix and tensor.role in ("linear", "head")
