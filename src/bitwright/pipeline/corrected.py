"""A PEFT adapter that cancels what it can of a quantized model's error."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.atomic import atomic_folder
from bitwright.checkpoints.container import PlannedTensor
from bitwright.checkpoints.opening import Model, open_checkpoint
from bitwright.checkpoints.side_files import with_folder
from bitwright.errors import BitwrightError, naming
from bitwright.merging.adapter import write_adapter
from bitwright.merging.correction import low_rank_factors, one_blas_thread
from bitwright.merging.pairs import Pair
from bitwright.models.recipe import DEFAULT_RECIPE
from bitwright.paths import as_path
from bitwright.pipeline.correction_report import CorrectionReport
from bitwright.pipeline.importance import EstimatedImportance
from bitwright.pipeline.with_model import asks_to_calibrate, ready_to_run
from bitwright.threads import map_tensors

if TYPE_CHECKING:
    from bitwright.models.two_streams import LayerGroup

Factors = dict[str, tuple[np.ndarray, np.ndarray]]


def correct(
    model: Model,
    quantized: Model,
    output: str | Path,
    rank: int = 16,
    *,
    calibrate: Any = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> CorrectionReport:
    """Write the adapter for `quantized` that brings its linear layers closest to `model`'s.

    Inputs are weighted by an estimate or, with `calibrate` as for `compress`, by running the model.
    """
    if rank < 1:
        raise BitwrightError(f"the rank must be 1 or more, not {rank}")
    path, tokens, notes = as_path(output), 0, list[str]()
    with with_folder(open_checkpoint(model)) as original, atomic_folder(path) as staged:
        pair = Pair(original, open_checkpoint(quantized))
        if asks_to_calibrate(calibrate):
            factors, tokens, notes = _calibrated(pair, rank, path, calibrate, device, progress)
        else:
            factors = _from_weights(pair, rank, progress)
        write_adapter(
            staged,
            {pair.full_name(name).removesuffix(".weight"): factors[name] for name in pair.layers},
            fan_in_fan_out=any(original.tensors[name].transposed for name in pair.layers),
            task_type="CAUSAL_LM" if "ForCausalLM" in str(original.config) else None,
        )
        nbytes = sum(file.stat().st_size for file in staged.iterdir())
    rank = max(len(a) for _, a in factors.values())  # No layer has more than its shorter side.
    return CorrectionReport(path, rank, len(factors), nbytes, tokens, tuple(notes))


def _from_weights(pair: Pair, rank: int, progress: Progress | None) -> Factors:
    counter, factors = WeightCounter(len(pair.layers), progress), {}
    estimates = EstimatedImportance(pair.original)

    def weighted(name: str) -> PlannedTensor:
        tensor = pair.original.tensors[name]
        planned = PlannedTensor(name, tensor, transposed=tensor.transposed)
        with naming(name):
            return replace(planned, importance=estimates.of(planned))

    def solve(layer: PlannedTensor) -> tuple[np.ndarray, np.ndarray]:
        with naming(layer.name):
            return low_rank_factors(pair.error(layer.name), rank, layer.importance)

    with one_blas_thread():
        solved = map_tensors(solve, map(weighted, pair.layers), lambda layer: layer.source.size)
        for name, found in zip(pair.layers, solved, strict=True):
            factors[name] = found
            counter.advance(1)
    return factors


def _calibrated(
    pair: Pair,
    rank: int,
    path: Path,
    calibrate: Any,
    device: str | None,
    progress: Progress | None,
) -> tuple[Factors, int, list[str]]:
    """In model order, so that each layer also makes up for what is left of the errors before it."""
    model, config, notes = ready_to_run(pair.original, calibrate, device)
    from bitwright.models.calibration import Calibration
    from bitwright.models.streamed import StreamedModel

    changed = replace(pair.original, tensors={**pair.original.tensors, **pair.copies})
    job = f"rank {rank} for {StreamedModel(changed).fingerprint}"
    with Calibration.start(model, config, path, job, DEFAULT_RECIPE, progress) as calibration:
        workspace, sensitivities = calibration.workspace, calibration.sensitivities

        def solve(group: "LayerGroup") -> Mapping[str, np.ndarray]:
            solved = {}
            for name, target in group.targets.items():
                rounded = pair.matrix(pair.copies[name], name)
                bands = sensitivities.fisher_bands(name) if sensitivities else None
                with naming(name):
                    b, a = low_rank_factors(target - rounded, rank, group.gram, bands or ())
                workspace.save(f"factors {name}", {"b": b, "a": a})  # for a run that resumes
                solved[name] = rounded + b @ a
            return solved

        tables = [name for name in pair.copies if pair.original.tensors[name].role == "embedding"]
        calibration.replace_layers(
            pair.layers, solve, ((n, pair.copies[n].values()) for n in tables)
        )
        pair.layers = [name for name in pair.layers if f"factors {name}" in workspace]
        saved = {name: workspace.load(f"factors {name}") for name in pair.layers}
    return {name: (each["b"], each["a"]) for name, each in saved.items()}, config.num_tokens, notes
