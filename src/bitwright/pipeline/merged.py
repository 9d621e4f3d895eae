"""`merge`, on arrays and on checkpoints."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bitwright.analysis.progress import Progress
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.loading import Weights
from bitwright.checkpoints.opening import open_checkpoint
from bitwright.errors import BitwrightError, TensorError
from bitwright.formats import Format
from bitwright.merging.methods import Merge
from bitwright.merging.sources import common_dtype, merged_checkpoint
from bitwright.pipeline.compression import compress
from bitwright.pipeline.outputs import commonest_float
from bitwright.pipeline.report import CompressionReport
from bitwright.quantization.inputs import as_floats


def merge(
    models: Sequence[Any],
    method: str = "linear",
    *,
    base: Any = None,
    weights: Sequence[float] | None = None,
    density: float | Sequence[float] | None = None,
    normalize: bool | None = None,
    scale: float = 1.0,
    seed: int = 0,
    output: str | Path | None = None,
    format: Format | str | None = None,
    progress: Progress | None = None,
) -> Any:
    """Merge arrays into an array, or models into one that any function takes and reads lazily.

    `method` is linear, slerp, task-arithmetic, ties or dare; the last three need a `base`. With an
    `output`, the model is written, in `format` or else in its own types, and a report is returned.
    docs/merging.md describes the settings.
    """
    if isinstance(models, str | Path | Mapping | Checkpoint):
        raise BitwrightError("give a list of the models or arrays to merge")
    settings = Merge.of(
        method, len(models), base is not None, weights, density, normalize, scale, seed
    )
    inputs = [*models] if base is None else [*models, base]
    inputs = [each.checkpoint if isinstance(each, Weights) else each for each in inputs]
    are_models = [isinstance(each, str | Path | Checkpoint) for each in inputs]
    if format is not None and output is None:
        raise BitwrightError("a format needs an output")
    if all(are_models):
        merged = merged_checkpoint(settings, [*map(open_checkpoint, inputs)])
        return merged if output is None else write_merged(merged, output, format, progress)
    if any(are_models) or output is not None:
        raise BitwrightError("arrays are merged with arrays alone, and take no output")
    return _merge_arrays(settings, inputs)


def write_merged(
    merged: Checkpoint,
    output: str | Path,
    format: Format | str | None = None,
    progress: Progress | None = None,
) -> CompressionReport:
    """With no format, each tensor keeps its type, and the output is named for the commonest."""
    if format is not None:
        return compress(merged, output, format, progress=progress)
    format, rules = commonest_float(merged.tensors.values()), dict.fromkeys(merged.tensors, "keep")
    return compress(merged, output, format, rules=rules, progress=progress)


def _merge_arrays(settings: Merge, inputs: list[Any]) -> Any:
    from bitwright.merging.arrays import merge_arrays

    arrays = [as_floats(each) for each in inputs]
    labels = [*(f"array {index}" for index in range(len(settings.weights))), "the base"]
    labels = labels[: len(arrays)]
    for label, array in zip(labels, arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise TensorError(f"{label} has shape {array.shape}, but the first {arrays[0].shape}")
    return merge_arrays(settings, arrays, labels, common_dtype(a.dtype for a in arrays))
