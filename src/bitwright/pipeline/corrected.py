"""A PEFT adapter that cancels what it can of a quantized model's error."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bitwright.analysis.display import Displayed
from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.atomic import atomic_folder
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor
from bitwright.checkpoints.gguf.reversal import as_transformers
from bitwright.checkpoints.gguf.tensor_map import TensorMap
from bitwright.checkpoints.opening import Model, open_checkpoint, require_readable_weights
from bitwright.checkpoints.side_files import with_folder
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import BitwrightError, CheckpointError, naming
from bitwright.merging.adapter import write_adapter
from bitwright.merging.correction import low_rank_factors
from bitwright.models import require_extra
from bitwright.models.recipe import DEFAULT_RECIPE
from bitwright.paths import as_path
from bitwright.pipeline.importance import EstimatedImportance
from bitwright.sizes import size_text

if TYPE_CHECKING:
    from bitwright.models.two_streams import LayerGroup

Factors = dict[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, repr=False)
class CorrectionReport(Displayed):
    path: Path
    rank: int
    layers: int
    nbytes: int
    #: 0 if it was not calibrated.
    calibration_tokens: int
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path)}

    def blocks(self) -> Iterator[str]:
        yield from self.notes
        tokens = self.calibration_tokens
        how = f"calibrated on {tokens:,} tokens" if tokens else "--calibrate would cancel more"
        yield (
            f"Wrote {self.path}: rank {self.rank} for {self.layers} layers, "
            f"{size_text(self.nbytes)}; {how}"
        )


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
        pair = _Pair(original, open_checkpoint(quantized))
        if calibrate is None or calibrate is False:
            factors = _from_weights(pair, rank, progress)
        else:
            factors, tokens, notes = _calibrated(pair, rank, path, calibrate, device, progress)
        write_adapter(
            staged,
            {pair.full_name(name).removesuffix(".weight"): factors[name] for name in pair.layers},
            fan_in_fan_out=any(original.tensors[name].transposed for name in pair.layers),
            task_type="CAUSAL_LM" if "ForCausalLM" in str(original.config) else None,
        )
        nbytes = sum(file.stat().st_size for file in staged.iterdir())
    return CorrectionReport(path, rank, len(factors), nbytes, tokens, tuple(notes))


class _Pair:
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


def _from_weights(pair: _Pair, rank: int, progress: Progress | None) -> Factors:
    counter, factors = WeightCounter(len(pair.layers), progress), {}
    estimates = EstimatedImportance(pair.original)
    for name in pair.layers:
        tensor = pair.original.tensors[name]
        with naming(name):
            error = pair.matrix(tensor, name) - pair.matrix(pair.copies[name], name)
            importance = estimates.of(PlannedTensor(name, tensor, transposed=tensor.transposed))
            factors[name] = low_rank_factors(error, rank, importance)
        counter.advance(1)
    return factors


def _calibrated(
    pair: _Pair,
    rank: int,
    path: Path,
    calibrate: Any,
    device: str | None,
    progress: Progress | None,
) -> tuple[Factors, int, list[str]]:
    """In model order, so that each layer also makes up for what is left of the errors before it."""
    require_extra()
    from bitwright.models.calibration import Calibration
    from bitwright.models.streamed import StreamedModel
    from bitwright.models.tokens import settle

    model = StreamedModel(pair.original, device)
    config, notes = settle(model, calibrate)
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
        calibration.replace_layers(pair.layers, solve, {n: pair.copies[n].values() for n in tables})
        pair.layers = [name for name in pair.layers if f"factors {name}" in workspace]
        saved = {name: workspace.load(f"factors {name}") for name in pair.layers}
    return {name: (each["b"], each["a"]) for name, each in saved.items()}, config.num_tokens, notes
