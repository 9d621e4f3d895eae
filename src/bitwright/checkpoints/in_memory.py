"""Weights that are already loaded, as a `Checkpoint`."""

from collections.abc import Mapping
from typing import Any

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.loading import Weights
from bitwright.checkpoints.roles import assign_roles
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import merge_ties
from bitwright.errors import naming
from bitwright.quantization.inputs import as_array


def is_in_memory(model: Any) -> bool:
    return isinstance(model, Mapping) or hasattr(model, "state_dict")


def from_memory(model: Any) -> Checkpoint:
    """For a torch module, a mapping of names to arrays, or what `load` returns."""
    if isinstance(model, Weights):
        return model.checkpoint
    tensors = {}
    for key, values in (model if isinstance(model, Mapping) else model.state_dict()).items():
        with naming(name := str(key)):
            tensors[name] = Tensor.from_array(name, as_array(values))
    config = getattr(model, "config", None)
    settings = config.to_dict() if config and hasattr(config, "to_dict") else {}
    return merge_ties(assign_roles(Checkpoint(type(model).__name__, "memory", tensors, settings)))
