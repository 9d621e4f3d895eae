"""What an error in each weight will add to the KL divergence, once calibration has done its best.

To second order it is tr(G E H Eᵀ) / 2, for the error E, the Fisher matrix G of the layer's outputs
and the Gram matrix H of its inputs. Error feedback leaves only their Cholesky diagonals to pay.
"""

from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.models.config import SELF, CalibrationConfig
from bitwright.models.modules import is_linear
from bitwright.models.products import ProductSum
from bitwright.models.recipe import Recipe
from bitwright.models.sensitivity import Sensitivities, measure_sensitivities
from bitwright.models.streamed import StreamedModel
from bitwright.models.tokens import calibration_batches
from bitwright.models.workspace import Workspace
from bitwright.planning.losses import Sensitivity
from bitwright.planning.priors import HEAD_DISCOUNT
from bitwright.quantization.error_feedback import Curvature

#: A bit more or less changes a tensor's loss fourfold, so a rough measure is enough.
TOKENS = 1 << 13


def measure_effects(
    model: StreamedModel,
    config: CalibrationConfig,
    recipe: Recipe,
    progress: Progress | None = None,
) -> dict[str, Sensitivity]:
    """By weight name, for all tensors in one backward pass over some of the calibration tokens."""
    count = min(-(-TOKENS // config.sequence_length), config.num_samples)
    tokens, depth = count * config.sequence_length, len(model.blocks)
    sampled = config.num_tokens if config.dataset == SELF else 0
    counter = WeightCounter(depth * (sampled + 2 * tokens), progress)
    ids = torch.cat(calibration_batches(model, config, lambda n: counter.advance(depth * n)))
    inputs = _Inputs(recipe, tokens)

    def on_block() -> None:
        inputs.settle()
        counter.advance(tokens)

    with Workspace.temporary() as workspace, ExitStack() as hooks:
        for layer in (m for block in model.blocks for m in block.modules() if is_linear(m)):
            hooks.enter_context(layer.register_forward_hook(inputs.watch))
        batches = ids[:count].split(config.batch_size)
        found = measure_sensitivities(model, batches, workspace, config.seed, on_block)
        effects = _effects_of_ends(model, found, recipe)
        for layer, columns in inputs.costs.items():
            name = model.name_of(layer)
            if bands := found.fisher_bands(name):
                energy = found.by_position(name)
                share = energy[1:].sum() / energy.sum() if energy.any() else 1.0
                rows = np.concatenate([_row_costs(band, recipe) for band in bands])
                effects[name] = Sensitivity(columns, rows * share / (2 * tokens))
    return effects


class _Inputs:
    """Gathers each layer's Gram matrix during the backward pass, and keeps its column costs."""

    def __init__(self, recipe: Recipe, tokens: int) -> None:
        self._recipe, self._tokens = recipe, tokens
        self._grams: dict[nn.Module, ProductSum] = {}
        self._totals: dict[nn.Module, float] = {}
        self.costs: dict[nn.Module, np.ndarray] = {}

    def watch(self, layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        if output.requires_grad and output.ndim == 3:
            output.register_hook(partial(self._add, layer, arguments[0].detach()))

    def _add(self, layer: nn.Module, x: Tensor, gradient: Tensor) -> None:
        # A first token is huge, but its few directions cost feedback almost nothing. Later huge
        # ones have no gradient. The cap stops a few surprising tokens from standing for all.
        energy = torch.linalg.vector_norm(gradient[:, 1:], dim=-1, keepdim=True).float() ** 2
        weights = (energy / energy.mean().clamp(min=1e-30)).clamp(max=1)
        weighted = x[:, 1:].to(gradient.dtype) * weights.sqrt().to(gradient.dtype)
        self._grams.setdefault(layer, ProductSum()).add(weighted.flatten(0, 1))
        self._totals[layer] = self._totals.get(layer, 0) + float(weights.sum())

    def settle(self) -> None:
        while self._grams:
            layer, total = self._grams.popitem()
            gram = total.result() / (self._totals.pop(layer) or 1)
            self.costs[layer] = _costs(gram, self._recipe.curvature(gram, self._tokens))


def _costs(gram: np.ndarray, curvature: Curvature) -> np.ndarray:
    return curvature.column_costs * float(gram.diagonal().mean())


def _row_costs(band: np.ndarray, recipe: Recipe) -> np.ndarray:
    if not recipe.row_feedback:
        return band.diagonal().astype(np.float64)
    return _costs(band, Curvature(band, 0, recipe.row_damping)) / (1 + recipe.row_damping)


def _effects_of_ends(
    model: StreamedModel, found: Sensitivities, recipe: Recipe
) -> dict[str, Sensitivity]:
    head, embedding, tokens = found.ends()
    rows = np.full(model.vocabulary_size, 1 / (2 * tokens * model.vocabulary_size))
    gram = HEAD_DISCOUNT * head + (embedding if model.is_tied else 0)
    columns = _costs(gram, recipe.curvature(gram, tokens))
    return {
        model.name_of(model.embedding): Sensitivity(embedding.diagonal().astype(np.float64), rows),
        model.name_of(model.head): Sensitivity(
            columns, rows, input_cost=HEAD_DISCOUNT / 2, input_squares=head.diagonal() / tokens
        ),
    }
