"""Pruning with the model running, so that each layer makes up for the ones before it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bitwright.analysis.progress import Progress
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container
from bitwright.errors import naming
from bitwright.models.activations import input_stats
from bitwright.models.calibration import Calibration
from bitwright.models.config import CalibrationConfig
from bitwright.models.recipe import PRUNING_RECIPE, Recipe
from bitwright.models.two_streams import LayerGroup, Solver
from bitwright.pipeline.calibrated import CalibratedEncoder
from bitwright.pipeline.encoding import Encoder
from bitwright.pipeline.measured import takes_feedback
from bitwright.pipeline.pruned_weights import PrunedWeights, as_stored
from bitwright.pipeline.with_model import ready_to_run
from bitwright.pruning.admm import Spectrum, admm
from bitwright.pruning.arrays import narrowed
from bitwright.pruning.masks import choose
from bitwright.pruning.sparsegpt import curvature_for, sparsegpt

#: Wanda as published sees only the pruned model's inputs, and weighs all tokens alike.
_UNCORRECTED = Recipe(two_streams=False, weigh_tokens=False, backward_tokens=0)
_ROW_DAMPING = 0.5


@contextmanager
def solved(
    checkpoint: Checkpoint,
    weights: PrunedWeights,
    container: Container,
    path: Path,
    calibrate: Any,
    device: str | None,
    progress: Progress | None,
) -> Iterator[tuple[Encoder, CalibrationConfig, list[str]]]:
    """Inside the block, `weights` and the encoder have their tensors ready to be written."""
    tables = [name for name, tensor in weights.tensors.items() if tensor.role == "embedding"]
    model, config, notes = ready_to_run(weights.applied_to(checkpoint, tables), calibrate, device)
    changes_weights = weights.method != "wanda" or any(map(takes_feedback, container.tensors))
    recipe = PRUNING_RECIPE if changes_weights else _UNCORRECTED
    formats = [(planned.source.name, planned.format) for planned in container.tensors]
    job = repr([weights.method, weights.patterns, formats])
    with Calibration.start(model, config, path, job, recipe, progress) as calibration:
        pruner = _LayerPruner(calibration, weights)
        layers = weights.tensors.keys() - tables
        if weights.method != "magnitude" and any(
            p.scope == "global" for p in weights.patterns.values()
        ):
            weights.share_out(pruner.global_scales(layers))
        encoder = CalibratedEncoder(calibration, container.tensors)
        encoder.solve(layers, lambda round_group: partial(pruner.solve, round_group))
        weights.solved = pruner.saved
        yield encoder, config, notes


@dataclass(eq=False)
class _LayerPruner:
    calibration: Calibration
    weights: PrunedWeights

    def global_scales(self, names: set[str]) -> dict[str, np.ndarray]:
        """Each input's size in the float model, times how much the layer's outputs matter."""
        calibration, scales = self.calibration, {}
        stats = input_stats(calibration.model, calibration.batches, calibration.workspace)
        for name in names & stats.keys():
            diagonals = [band.diagonal() for band in self._fisher_bands(name)]
            weight = np.concatenate(diagonals).mean() if diagonals else 1.0
            scales[name] = np.sqrt(stats[name].mean_square * weight)
        return scales

    def solve(self, round_group: Solver, group: LayerGroup) -> Mapping[str, np.ndarray]:
        """Prune, and then round the kept weights of those layers that have a format."""
        pruned, masks = {}, {}
        for name, matrix, masks[name], notes in self._prune(group):
            with naming(name):
                values = narrowed(matrix, self.weights.tensors[name].dtype)
            saved = {"values": values.view(np.uint8), "notes": np.array(notes, str)}
            self.calibration.workspace.save(f"pruned {name}", saved)
            pruned[name] = values.astype(np.float32)
        targets = {**group.targets, **pruned}
        return {**pruned, **round_group(replace(group, targets=targets, masks=masks))}

    def saved(self, name: str) -> tuple[np.ndarray, tuple[str, ...]] | None:
        if f"pruned {name}" not in self.calibration.workspace:
            return None
        saved, tensor = (
            self.calibration.workspace.load(f"pruned {name}"),
            self.weights.tensors[name],
        )
        values = as_stored(tensor, saved["values"].view(tensor.dtype))
        return values, tuple(saved["notes"].tolist())

    def _prune(self, group: LayerGroup) -> Iterator[tuple[str, np.ndarray, np.ndarray, list[str]]]:
        patterns = {n: p for n, p in self.weights.patterns.items() if n in group.weights}
        if not patterns:
            return
        method, tokens = self.weights.method, sum(ids.numel() for ids in self.calibration.batches)
        if method == "admm":
            inputs = Spectrum.of_inputs(group.gram, tokens)
            for name, pattern in patterns.items():
                outputs = [Spectrum.of(b, _ROW_DAMPING, 0.01) for b in self._fisher_bands(name)]
                found = admm(group.targets[name], inputs, pattern, outputs, self._product)
                yield name, *found, list(inputs.notes)
        elif method == "sparsegpt":
            curvature = curvature_for(group.gram, tokens, next(iter(patterns.values())))
            for name, pattern in patterns.items():
                yield name, *sparsegpt(group.targets[name], curvature, pattern), curvature.notes
        else:
            norms = np.sqrt(group.gram.diagonal(), dtype=np.float64)
            scales = norms if method == "wanda" and norms.any() else None
            for name, pattern in patterns.items():
                out = np.empty_like(group.weights[name])
                yield name, out, choose(group.weights[name], scales, pattern, out), []

    def _fisher_bands(self, name: str) -> list[np.ndarray]:
        sensitivities = self.calibration.sensitivities
        return (sensitivities and sensitivities.fisher_bands(name)) or []

    def _product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Where the model runs, and in its precision: each round corrects the one before."""
        model = self.calibration.model
        first, second = (torch.from_numpy(m).to(model.device, model.dtype) for m in (left, right))
        return (first @ second).float().cpu().numpy()
