"""Pruning a whole model: choose the tensors, prune, write, report."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bitwright.analysis.progress import Progress
from bitwright.checkpoints import sparse
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container, PlannedTensor, Request
from bitwright.checkpoints.native import NativeFile
from bitwright.checkpoints.opening import Model, open_checkpoint, require_readable_weights
from bitwright.checkpoints.side_files import with_folder
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import BitwrightError, FormatError, naming
from bitwright.formats import Format, as_format
from bitwright.models import require_extra
from bitwright.paths import as_path
from bitwright.pipeline.compression import plan_output, require_writable, write_output
from bitwright.pipeline.encoding import Encoder, copied
from bitwright.pipeline.measured import StatsEncoder, by_source_name
from bitwright.pipeline.pruned_weights import PrunedWeights, as_matrix, prunable
from bitwright.pipeline.pruning_report import PruningReport, TensorSparsity
from bitwright.pipeline.report import CompressionReport
from bitwright.pipeline.without_data import encoder_without_data
from bitwright.pruning.arrays import METHODS, default_method, method_named, require_stats, settle
from bitwright.pruning.patterns import Pattern
from bitwright.quantization import ActivationStats

STRUCTURED_METHODS = ("depth", "width")
_PLAIN = ("f32", "f16", "bf16")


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
    started, is_calibrated = time.perf_counter(), calibrate is not None and calibrate is not False
    if is_calibrated and stats is not None:
        raise BitwrightError("give only one of calibrate and stats")
    usual = "admm" if is_calibrated else default_method(next(iter((stats or {}).values()), None))
    method = method_named(method or usual, (*METHODS, *STRUCTURED_METHODS))
    settled = settle(sparsity, method, pattern, scope)
    run = _Run(calibrate if is_calibrated else True, device, progress)
    with ExitStack() as stack:
        checkpoint = stack.enter_context(with_folder(open_checkpoint(model)))
        require_readable_weights(checkpoint)
        embedding = as_format(embedding_type) if embedding_type else None
        target = _Output(as_path(output), Request(format, embedding_type=embedding))
        if method in STRUCTURED_METHODS:
            if pattern or scope or exclude or embeddings or stats or settled.kind == "n:m":
                raise BitwrightError(f"{method} pruning takes a share, and no pattern or selection")
            report = _shrink(checkpoint, target, settled, method, run)
        else:
            weights = PrunedWeights(prunable(checkpoint, exclude, embeddings), settled, method)
            if stats is not None:
                weights.stats = _checked_stats(stats, weights)
            runs = is_calibrated if method == "magnitude" else stats is None
            report = _sparsify(checkpoint, target, settled, weights, run, runs, stack)
    return replace(report, output=replace(report.output, seconds=time.perf_counter() - started))


@dataclass(frozen=True)
class _Run:
    calibrate: Any
    device: str | None
    progress: Progress | None


@dataclass(frozen=True)
class _Output:
    path: Path
    request: Request

    def plan(self, checkpoint: Checkpoint, kept: Mapping[str, int] = {}) -> Container:
        request = replace(self.request, kept=kept)
        if request.format is None:
            tensors = [t for t in checkpoint.tensors.values() if t.role != "other"]
            types = Counter(t.type_name for t in tensors if t.type_name in _PLAIN)
            tables = ("embedding",) if request.embedding_type else ()
            unchanged = {t.name: None for t in tensors if t.role not in tables}
            usual = max(types, key=types.__getitem__, default="f32")
            request = replace(request, format=usual, formats=unchanged)
        return plan_output(checkpoint, self.path, request)


def _checked_stats(
    stats: Mapping[str, ActivationStats], weights: PrunedWeights
) -> dict[str, ActivationStats]:
    matched = by_source_name(stats, list(weights.tensors))
    for name, own in matched.items():
        tensor = weights.tensors[name]
        with naming(name):
            require_stats(weights.method, own, as_matrix(tensor, np.broadcast_to(0, tensor.shape)))
    return matched


def _sparsify(
    checkpoint: Checkpoint,
    target: _Output,
    pattern: Pattern,
    weights: PrunedWeights,
    run: _Run,
    runs_model: bool,
    stack: ExitStack,
) -> PruningReport:
    pruned = weights.applied_to(checkpoint)
    container = target.plan(pruned)
    _require_exact_zeros(p for p in container.tensors if p.source.name in weights.tensors)
    require_writable(container)
    # Without a format, there is nothing that magnitude pruning could learn from a run.
    is_rounded = any(isinstance(planned.stored, Format) for planned in container.tensors)
    runs_model &= is_rounded or weights.method != "magnitude"
    if pattern.scope == "global" and (weights.method == "magnitude" or not runs_model):
        weights.share_out(weights.measured_scales())
    config, notes, progress = None, list[str](), run.progress
    if runs_model:
        require_extra()
        from bitwright.pipeline.pruning_solvers import solved

        solving = solved(checkpoint, weights, container, target.path, **vars(run))
        (encoder, config, notes), progress = stack.enter_context(solving), None
    elif weights.stats:
        encoder = StatsEncoder(weights.stats, container.tensors)
    else:
        encoder = stack.enter_context(
            encoder_without_data(checkpoint, container.tensors, True, None)
        )
    if isinstance(container, NativeFile):
        chosen = (p for p in container.tensors if p.source.name in weights.tensors)
        container = target.plan(pruned, _kept_counts(chosen, encoder))
    elif not is_rounded:
        notes.append("This output stores its zeros; a .safetensors file would leave them out")
    written = write_output(pruned, container, encoder, progress)
    written = replace(written, calibration=config, notes=tuple(notes))
    rows = _rows(weights.tensors.values(), weights.zeros, weights.notes, container)
    return _report(checkpoint, weights.method, str(pattern), rows, written)


def _shrink(
    checkpoint: Checkpoint, target: _Output, pattern: Pattern, method: str, run: _Run
) -> PruningReport:
    require_extra()
    from bitwright.models.shrinking import Shrinker

    shrinker = Shrinker(checkpoint, method, pattern, run.device)
    require_writable(target.plan(shrinker.smaller()))
    with shrinker.solved(run.calibrate, target.path, run.progress) as (config, notes):
        smaller = shrinker.smaller()
        container = target.plan(smaller)
        with encoder_without_data(smaller, container.tensors, True, None) as encoder:
            written = write_output(smaller, container, encoder)
    written = replace(written, calibration=config, notes=tuple(notes))
    tensors, names = checkpoint.tensors, shrinker.new_names()
    left = {old: smaller.tensors[new].size for old, new in names.items()}
    removed = {name: t.size - left.get(name, 0) for name, t in tensors.items()}
    changed = [t for t in tensors.values() if removed[t.name] and t.is_parameter]
    rows = _rows(changed, removed, {}, container, names)
    return _report(checkpoint, method, shrinker.description, rows, written)


def _require_exact_zeros(tensors: Iterable[PlannedTensor]) -> None:
    for planned in tensors:
        if planned.format and not planned.format.has_exact_zero:
            raise FormatError(
                f"{planned.source.name}: {planned.format} cannot store a pruned weight as exactly "
                "0; use a format such as q4_0, q8_0 or int4-g32"
            )


def _kept_counts(tensors: Iterable[PlannedTensor], encoder: Encoder) -> dict[str, int]:
    """A header comes first and holds every size, so these tensors are encoded twice."""
    counts = {}
    for planned in tensors:
        if not isinstance(stored := planned.stored, str) and sparse.can_be_sparse(stored):
            with naming(planned.source.name):
                slabs = [s for s, _ in encoder(planned)] if planned.format else [copied(planned)]
            counts[planned.source.name] = sparse.count_kept(stored, planned.shape, slabs)
    return counts


def _rows(
    tensors: Iterable[Tensor],
    zeros: Mapping[str, int],
    notes: Mapping[str, tuple[str, ...]],
    container: Container,
    new_names: Mapping[str, str] | None = None,
) -> Iterable[TensorSparsity]:
    by_source = {planned.source.name: planned for planned in container.tensors}
    for tensor in tensors:
        name = tensor.name
        planned = by_source.get(name if new_names is None else new_names.get(name, ""))
        format, nbytes, noted = "removed", 0, notes.get(name, ())
        if planned:
            format = planned.format.name if planned.format else tensor.type_name
            nbytes, noted = planned.nbytes, (*noted, *filter(None, [planned.fallback]))
        counts = zeros[name], tensor.size, _dense_nbytes(tensor), nbytes
        yield TensorSparsity(name, tensor.shape, format, *counts, noted)


def _dense_nbytes(tensor: Tensor) -> int:
    return PlannedTensor(tensor.name, tensor, transposed=tensor.transposed).nbytes


def _report(
    checkpoint: Checkpoint,
    method: str,
    pattern: str,
    rows: Iterable[TensorSparsity],
    written: CompressionReport,
) -> PruningReport:
    dense = sum(map(_dense_nbytes, checkpoint.tensors.values()))
    return PruningReport(method, pattern, tuple(rows), checkpoint.num_parameters, dense, written)
