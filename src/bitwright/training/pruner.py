"""Prunes a network by magnitude, on a schedule, while it trains."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from bitwright.errors import BitwrightError, naming
from bitwright.models.modules import is_linear, matrix_of
from bitwright.pipeline.rules import matching
from bitwright.pruning import masks
from bitwright.pruning.patterns import Pattern
from bitwright.pruning.schedules import Schedule
from bitwright.quantization.inputs import as_floats, as_rows, converted

_VERSION = 1
_CONVOLUTIONS = (
    nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d,
)  # fmt: skip
_LIMITS = np.finfo(np.float32)


class Pruner:
    """Call `step` after each optimizer step. Making one is step 0, which may already prune.

    It takes the weights of linear, attention, recurrent and convolution layers, but for those
    that an `exclude` pattern matches. `pattern` and `scope` are as for `prune`, where "global" is
    one threshold over all layers. `masks`, by parameter name, are True where a weight stays.
    """

    def __init__(
        self,
        model: nn.Module,
        schedule: Schedule,
        *,
        pattern: str | tuple[int, int] | None = None,
        scope: str | None = None,
        exclude: Iterable[str] = (),
        embeddings: bool = False,
    ) -> None:
        self.schedule, self.current_step = schedule, 0
        final = schedule.sparsity_at_step(schedule.last_step)
        self.pattern = Pattern.of(final, pattern, scope)
        self._layers = _prunable(model, exclude, embeddings)
        self.masks = {
            name: torch.ones_like(weight, dtype=torch.bool)
            for name, (_, weight) in self._layers.items()
        }
        # Masked gradients keep pruned weights out of clipping norms and the optimizer's moments.
        self._hooks = [
            weight.register_hook(partial(self._masked, name))
            for name, (_, weight) in self._layers.items()
            if weight.requires_grad
        ]
        self._reached = 0.0
        self._prune_if_due()

    @property
    def sparsity(self) -> float:
        """Counted over the weights that it prunes."""
        total = sum(mask.numel() for mask in self.masks.values())
        return (total - sum(int(mask.count_nonzero()) for mask in self.masks.values())) / total

    def step(self) -> None:
        self.current_step += 1
        self._prune_if_due()

    def remove(self) -> None:
        """Stop masking gradients. The zeros stay until training moves them."""
        for hook in self._hooks:
            hook.remove()

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, so `torch.load` needs no pickled classes."""
        return {
            **self._settings(),
            "step": self.current_step,
            "reached": self._reached,
            "masks": dict(self.masks),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for key, value in self._settings().items():
            if state.get(key) != value:
                raise BitwrightError(f"the saved pruner's {key} is {state.get(key)}, not {value}")
        saved = state["masks"]
        for name in sorted({*saved, *self.masks}):
            if name not in saved or name not in self.masks:
                raise BitwrightError(
                    f"{name} is pruned by only one of this pruner and the saved one"
                )
            if saved[name].shape != self.masks[name].shape:
                raise BitwrightError(f"{name}: its saved mask has shape {tuple(saved[name].shape)}")
        self.masks = {name: saved[name].bool() for name in self.masks}
        self.current_step, self._reached = int(state["step"]), float(state["reached"])
        self._zero_pruned()

    def _settings(self) -> dict[str, Any]:
        schedule, pattern = self.schedule.to_dict(), str(self.pattern)
        return {"version": _VERSION, "schedule": schedule, "pattern": pattern}

    def _masked(self, name: str, values: Tensor) -> Tensor:
        return values if values.is_sparse else values.where(self._mask_for(name, values), 0)

    def _mask_for(self, name: str, values: Tensor) -> Tensor:
        """The model may have moved to another device."""
        self.masks[name] = self.masks[name].to(values.device)
        return self.masks[name]

    def _zero_pruned(self) -> None:
        for name, (_, weight) in self._layers.items() if self._reached else ():
            _keep_only(weight.detach(), self._mask_for(name, weight))

    def _prune_if_due(self) -> None:
        share = self.schedule.sparsity_at_step(self.current_step)
        if self.schedule.should_prune_at_step(self.current_step) and share > self._reached:
            self.masks = self._new_masks(replace(self.pattern, sparsity=share))
            self._reached = share
        self._zero_pruned()

    def _new_masks(self, pattern: Pattern) -> dict[str, Tensor]:
        counts: dict[str, int] = {}
        if pattern.scope == "global":
            size = sum(mask.numel() for mask in self.masks.values())
            sources = [lambda name=name: (self._scores(name), None) for name in self._layers]
            counts = dict(
                zip(
                    self._layers,
                    masks.global_counts(sources, size, pattern.count(size)),
                    strict=True,
                )
            )
        chosen = {}
        for name, (layer, weight) in self._layers.items():
            scores = self._scores(name)
            mask = (
                masks.drop(scores, counts[name]) if counts else masks.choose(scores, None, pattern)
            )
            if pattern.kind == "n:m" and pattern.sparsity < self.pattern.sparsity:
                # On the way to N:M, only weights that it would drop may go.
                count = min(pattern.count(mask.size), int(np.count_nonzero(~mask)))
                mask = masks.drop(np.where(mask, _LIMITS.max, scores), count)
            chosen[name] = matrix_of(layer, torch.from_numpy(mask)).reshape(weight.shape)
        return chosen

    def _scores(self, name: str) -> np.ndarray:
        """Pruned weights rank under all others, even under those that happen to be 0."""
        layer, weight = self._layers[name]
        with naming(name):
            values = as_floats(weight.cpu())
        scores = converted(values, np.float32, name)
        np.maximum(np.abs(scores, out=scores), _LIMITS.tiny, out=scores)
        scores *= self.masks[name].cpu().numpy()
        return np.ascontiguousarray(as_rows(matrix_of(layer, scores)))


def _keep_only(weight: Tensor, mask: Tensor) -> None:
    """On a CPU, NumPy does this five times as fast as torch."""
    if not weight.is_cpu or type(weight) is not Tensor:
        weight.masked_fill_(~mask, 0)
        return
    bits = as_floats(weight).view(f"i{weight.itemsize}")
    bits *= mask.numpy()
    torch.autograd.graph.increment_version(weight)


def _prunable(
    model: nn.Module, exclude: Iterable[str], embeddings: bool
) -> dict[str, tuple[nn.Module, nn.Parameter]]:
    """Each weight once, by its first name. As in a checkpoint, a head counts as an embedding."""
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    found, skipped = {}, set()
    for path, layer in model.named_modules():
        is_table = isinstance(layer, nn.Embedding | nn.EmbeddingBag) or layer is head
        others = (*_CONVOLUTIONS, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase)
        if not (is_table or is_linear(layer) or isinstance(layer, others)):
            continue
        for leaf, weight in _own_parameters(layer).items():
            if "weight" in leaf and weight.ndim > 1 and weight.numel():
                found[f"{path}.{leaf}".lstrip(".")] = layer, weight
                skipped |= {id(weight)} if is_table and not embeddings else set()
    for pattern in [exclude] if isinstance(exclude, str) else exclude:
        if not (names := matching(pattern, found)):
            raise BitwrightError(f"{pattern!r} matches no weight that could be pruned")
        skipped |= {id(found[name][1]) for name in names}
    layers = {}
    for name, (layer, weight) in found.items():
        if id(weight) not in skipped:
            layers[name] = layer, weight
            skipped.add(id(weight))
    if not layers:
        raise BitwrightError("the model has no weights to prune")
    return layers


def _own_parameters(layer: nn.Module) -> dict[str, nn.Parameter]:
    """Under fake quantization, the parameter is the float weight behind the rounded one."""
    own = dict(layer.named_parameters(recurse=False))
    for leaf, chain in layer.parametrizations.items() if parametrize.is_parametrized(layer) else ():
        # Weight norm keeps a magnitude, and then a direction that has the weight's shape.
        *_, own[leaf] = chain.parameters(recurse=False)
    return own
