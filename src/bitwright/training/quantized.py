"""Training a network whose weights are rounded just as an output will store them."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.utils import parametrize

from bitwright.checkpoints import tensor
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container, PlannedTensor, Request
from bitwright.checkpoints.hub import locate
from bitwright.checkpoints.roles import assign_roles
from bitwright.errors import FormatError, naming
from bitwright.formats import Format
from bitwright.paths import as_path
from bitwright.pipeline import CompressionReport, plan_output, write_output
from bitwright.pipeline.outputs import require_writable
from bitwright.pipeline.rules import Rules, apply_rules
from bitwright.quantization.calibrators import fake_quantize
from bitwright.quantization.inputs import as_array
from bitwright.training.straight_through import StraightThrough


class QuantizedTraining:
    """From now on `model` computes with the weights that `export` would write to `output`.

    The other arguments are those of `compress`. The optimizer goes on updating the float weights.
    `folder` holds the tokenizer; by default it is where a transformers model was loaded from.
    """

    def __init__(
        self,
        model: nn.Module,
        output: str | Path,
        format: Format | str | None = None,
        *,
        method: str | None = None,
        rules: Rules = (),
        folder: str | Path | None = None,
    ) -> None:
        self._model, self._path = model, as_path(output)
        source = folder or getattr(model, "name_or_path", None)
        self._folder = locate(source) if source else None
        self._rounded: dict[str, tuple[nn.Module, str]] = {}
        checkpoint = self._checkpoint()
        self._request = Request(format, method, formats=apply_rules(checkpoint, rules))
        container = self._plan(checkpoint)
        require_writable(container)
        planned = {p.source.name: p for p in container.tensors if p.format}
        plans = {n: planned[o] for n, o in checkpoint.ties.items() if o in planned} | planned
        if not plans:
            raise FormatError(f"{container.format_name} rounds no weight of this model")
        for name, plan in plans.items():
            path, _, leaf = name.rpartition(".")
            layer = model.get_submodule(path)
            if not parametrize.is_parametrized(layer, leaf):  # A shared layer has two names.
                parametrize.register_parametrization(layer, leaf, _Rounding(plan))
            self._rounded[name] = layer, leaf

    def export(self) -> CompressionReport:
        checkpoint = self._checkpoint()
        return write_output(checkpoint, self._plan(checkpoint))

    def remove(self) -> None:
        """Give the model its float weights back."""
        for layer, leaf in set(self._rounded.values()):
            parametrize.remove_parametrizations(layer, leaf, leave_parametrized=False)
        self._rounded = {}

    def _plan(self, checkpoint: Checkpoint) -> Container:
        return plan_output(checkpoint, self._path, self._request)

    def _checkpoint(self) -> Checkpoint:
        """The float weights as they are now, under their plain names."""
        plain = {
            ".parametrizations.".join(name.rpartition(".")[::2]).lstrip(".") + ".original": name
            for name in self._rounded
        }
        tensors, ties, first_names = {}, {}, dict[int, str]()
        for key, values in self._model.state_dict(keep_vars=True).items():
            if not isinstance(values, Tensor):
                continue
            name = plain.get(key, key)
            if (first := first_names.setdefault(id(values), name)) != name:
                ties[name] = first
                continue
            dtype = _as_array(values.new_empty(0)).dtype
            load = partial(_as_array, values)
            tensors[name] = tensor.Tensor(name, tuple(values.shape), dtype, values.nbytes, load)
        config: Any = getattr(self._model, "config", None)
        settings = (
            json.loads(config.to_json_string(use_diff=False))
            if isinstance(getattr(config, "model_type", None), str)
            else {}
        )
        name = type(self._model).__name__
        return assign_roles(Checkpoint(name, "torch", tensors, settings, self._folder, ties=ties))


class _Rounding(nn.Module):
    def __init__(self, planned: PlannedTensor) -> None:
        super().__init__()
        assert planned.format is not None
        self._name, self._transposed = planned.source.name, planned.transposed
        self._format = planned.format
        self._method = planned.method if planned.format.plain_dtype is None else None

    def forward(self, weight: Tensor) -> Tensor:
        return StraightThrough.apply(weight, self._rounded, None)

    def _rounded(self, weight: Tensor) -> Tensor:
        with naming(self._name):
            return self._turned(fake_quantize(self._turned(weight), self._format, self._method))

    def _turned(self, weight: Tensor) -> Tensor:
        return weight.mT if self._transposed else weight


def _as_array(values: Tensor) -> np.ndarray:
    return as_array(values.detach().cpu())
