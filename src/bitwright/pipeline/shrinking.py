"""Writing a model with fewer blocks, or with narrower MLPs."""

from dataclasses import replace

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.models import require_extra
from bitwright.pipeline.outputs import require_writable
from bitwright.pipeline.pruned_weights import require_floats
from bitwright.pipeline.pruning_job import PruningJob
from bitwright.pipeline.pruning_report import PruningReport, pruning_report, sparsity_rows
from bitwright.pipeline.without_data import encoder_without_data
from bitwright.pipeline.writing import write_output
from bitwright.pruning.patterns import Pattern


def shrink(checkpoint: Checkpoint, job: PruningJob, pattern: Pattern, method: str) -> PruningReport:
    require_floats(checkpoint.tensors.values())
    require_extra()
    from bitwright.models.shrinking import Shrinker

    shrinker = Shrinker(checkpoint, method, pattern, job.device)
    require_writable(job.plan(shrinker.smaller()))
    with shrinker.solved(job.calibrate, job.path, job.progress) as (config, notes):
        smaller = shrinker.smaller()
        container = job.plan(smaller)
        with encoder_without_data(smaller, container.tensors, True, None) as encoder:
            written = write_output(smaller, container, encoder)
    written = replace(written, calibration=config, notes=tuple(notes))
    tensors, names = checkpoint.tensors, shrinker.new_names()
    left = {old: smaller.tensors[new].size for old, new in names.items()}
    removed = {name: t.size - left.get(name, 0) for name, t in tensors.items()}
    changed = [t for t in tensors.values() if removed[t.name] and t.is_parameter]
    rows = sparsity_rows(changed, removed, {}, container, names)
    return pruning_report(checkpoint, method, shrinker.description, rows, written)
