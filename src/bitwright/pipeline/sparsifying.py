"""Writing a model with some of its weights set to zero."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

from bitwright.checkpoints import sparse
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor
from bitwright.checkpoints.native.writing import NativeFile
from bitwright.errors import FormatError, naming
from bitwright.formats import Format
from bitwright.models import require_extra
from bitwright.pipeline.encoding import Encoder, copied
from bitwright.pipeline.outputs import require_writable
from bitwright.pipeline.pruned_weights import PrunedWeights
from bitwright.pipeline.pruning_job import PruningJob
from bitwright.pipeline.pruning_report import PruningReport, pruning_report, sparsity_rows
from bitwright.pipeline.with_stats import StatsEncoder
from bitwright.pipeline.without_data import encoder_without_data
from bitwright.pipeline.writing import write_output
from bitwright.pruning.patterns import Pattern


def sparsify(
    checkpoint: Checkpoint,
    job: PruningJob,
    pattern: Pattern,
    weights: PrunedWeights,
    runs_model: bool,
    stack: ExitStack,
) -> PruningReport:
    pruned = weights.applied_to(checkpoint)
    container = job.plan(pruned)
    _require_exact_zeros(p for p in container.tensors if p.source.name in weights.tensors)
    require_writable(container)
    # Without a format, there is nothing that magnitude pruning could learn from a run.
    is_rounded = any(isinstance(planned.stored, Format) for planned in container.tensors)
    runs_model &= is_rounded or weights.method != "magnitude"
    if pattern.scope == "global" and (weights.method == "magnitude" or not runs_model):
        weights.share_out(weights.measured_scales())
    config, notes, progress = None, list[str](), job.progress
    if runs_model:
        require_extra()
        from bitwright.pipeline.pruning_solvers import solved

        solving = solved(
            checkpoint, weights, container, job.path, job.calibrate, job.device, job.progress
        )
        (encoder, config, notes), progress = stack.enter_context(solving), None
    elif weights.stats:
        encoder = StatsEncoder(weights.stats, container.tensors, keep_zeros=True)
    else:
        encoder = stack.enter_context(
            encoder_without_data(checkpoint, container.tensors, True, None)
        )
    if isinstance(container, NativeFile):
        chosen = (p for p in container.tensors if p.source.name in weights.tensors)
        container = job.plan(pruned, _kept_counts(chosen, encoder, None if runs_model else weights))
    elif not is_rounded:
        notes.append("This output stores its zeros; a .safetensors file would leave them out")
    written = write_output(pruned, container, encoder, progress)
    written = replace(written, calibration=config, notes=tuple(notes))
    rows = sparsity_rows(weights.tensors.values(), weights.zeros, weights.notes, container)
    return pruning_report(checkpoint, weights.method, str(pattern), rows, written)


def _require_exact_zeros(tensors: Iterable[PlannedTensor]) -> None:
    for planned in tensors:
        if planned.format and not planned.format.has_exact_zero:
            raise FormatError(
                f"{planned.source.name}: {planned.format} cannot store a pruned weight as exactly "
                "0; use a format such as q4_0, q8_0 or int4-g32"
            )


def _kept_counts(
    tensors: Iterable[PlannedTensor], encoder: Encoder, weights: PrunedWeights | None
) -> dict[str, int]:
    """A header comes first and holds every size, so what `weights` cannot foresee is done twice."""
    counts = {}
    for planned in tensors:
        if isinstance(stored := planned.stored, str) or not sparse.can_be_sparse(stored):
            continue
        name = planned.source.name
        kept = weights.foreseen_kept(name) if weights and not planned.format else None
        if kept is None:
            with naming(name):
                slabs = [s for s, _ in encoder(planned)] if planned.format else [copied(planned)]
            kept = sparse.count_kept(stored, planned.shape, slabs)
        counts[name] = kept
    return counts
