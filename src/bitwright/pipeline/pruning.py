"""`prune_model`: from the user's options to the way that a model is pruned."""

import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bitwright.analysis.progress import Progress
from bitwright.checkpoints.container import Request
from bitwright.checkpoints.opening import Model, open_checkpoint, require_readable_weights
from bitwright.checkpoints.side_files import with_folder
from bitwright.errors import BitwrightError, naming
from bitwright.formats import Format, as_format
from bitwright.paths import as_path
from bitwright.pipeline.pruned_weights import PrunedWeights, as_matrix, prunable
from bitwright.pipeline.pruning_job import PruningJob
from bitwright.pipeline.pruning_report import PruningReport
from bitwright.pipeline.shrinking import shrink
from bitwright.pipeline.sparsifying import sparsify
from bitwright.pipeline.with_model import asks_to_calibrate
from bitwright.pipeline.with_stats import by_source_name
from bitwright.pruning.arrays import METHODS, default_method, method_named, require_stats, settle
from bitwright.quantization import ActivationStats

STRUCTURED_METHODS = ("depth", "width")


def prune_model(
    model: Model,
    output: str | Path,
    sparsity: float | str | None = None,
    method: str | None = None,
    *,
    pattern: str | tuple[int, int] | None = None,
    scope: str | None = None,
    exclude: Iterable[str] = (),
    embeddings: bool = False,
    format: Format | str | None = None,
    embedding_type: Format | str | None = None,
    calibrate: Any = None,
    stats: Mapping[str, ActivationStats] | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> PruningReport:
    """Prune a hub id, folder or file into a .safetensors file, a .gguf file or a folder.

    The method is as for `prune`, or `depth` or `width` to remove that share of the blocks or MLP
    channels. All but `magnitude` run the model, on what `calibrate` names, unless given `stats`.
    Without a `format`, weights keep their type. docs/pruning.md describes the other options.
    """
    started, is_calibrated = time.perf_counter(), asks_to_calibrate(calibrate)
    if is_calibrated and stats is not None:
        raise BitwrightError("give only one of calibrate and stats")
    usual = "admm" if is_calibrated else default_method(next(iter((stats or {}).values()), None))
    method = method_named(method or usual, (*METHODS, *STRUCTURED_METHODS))
    settled = settle(sparsity, method, pattern, scope)
    request = Request(format, embedding_type=as_format(embedding_type) if embedding_type else None)
    job = PruningJob(
        as_path(output), request, calibrate if is_calibrated else True, device, progress
    )
    with ExitStack() as stack:
        checkpoint = stack.enter_context(with_folder(open_checkpoint(model)))
        require_readable_weights(checkpoint)
        if method in STRUCTURED_METHODS:
            if pattern or scope or exclude or embeddings or stats or settled.kind == "n:m":
                raise BitwrightError(f"{method} pruning takes a share, and no pattern or selection")
            report = shrink(checkpoint, job, settled, method)
        else:
            weights = PrunedWeights(prunable(checkpoint, exclude, embeddings), settled, method)
            if stats is not None:
                weights.stats = _checked_stats(stats, weights)
            runs = is_calibrated if method == "magnitude" else stats is None
            report = sparsify(checkpoint, job, settled, weights, runs, stack)
    return replace(report, output=replace(report.output, seconds=time.perf_counter() - started))


def _checked_stats(
    stats: Mapping[str, ActivationStats], weights: PrunedWeights
) -> dict[str, ActivationStats]:
    matched = by_source_name(stats, list(weights.tensors))
    for name, own in matched.items():
        tensor = weights.tensors[name]
        with naming(name):
            require_stats(weights.method, own, as_matrix(tensor, np.broadcast_to(0, tensor.shape)))
    return matched
