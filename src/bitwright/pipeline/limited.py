"""The steps that `compress` adds when it is given limits or a plan in place of a format."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bitwright.analysis.progress import Progress
from bitwright.checkpoints import hub
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Request
from bitwright.checkpoints.gguf import PRESETS
from bitwright.checkpoints.headers import open_headers
from bitwright.checkpoints.opening import Model
from bitwright.errors import CheckpointError, FormatError
from bitwright.models.recipe import DEFAULT_RECIPE
from bitwright.paths import as_path
from bitwright.pipeline.rules import apply_rules
from bitwright.pipeline.with_model import ready_to_run
from bitwright.planning.limits import Limits
from bitwright.planning.losses import Sensitivity
from bitwright.planning.plans import Plan


def refuse_conflicts(
    request: Request, path: Path, limits: Limits, plan: object, save_plan: str | Path | None
) -> None:
    if limits and (request.format or request.pure or plan):
        raise FormatError("a limit chooses the formats, so it excludes --format, --pure and --plan")
    if plan and (request.embedding_type or request.output_type or request.tensor_types):
        raise FormatError("a plan names each tensor's format; edit it, or override it with --rule")
    if save_plan:
        if not limits:
            raise FormatError("--save-plan needs --size, --bits-per-weight, --memory or --budget")
        if as_path(save_plan).resolve().is_relative_to(path.resolve()):
            raise FormatError(f"{save_plan}: save the plan outside the output")
        Plan.require_replaceable(save_plan)


def headers_before_download(model: Model) -> Checkpoint | None:
    """They already show whether limits can be met. None if there is nothing to download."""
    reference = None if isinstance(model, Checkpoint) else hub.reference_to(model)
    if reference is None or hub.cached(reference):
        return None
    with suppress(CheckpointError):  # Only a download can tell.
        headers = open_headers(model, with_side_files=True)
        return None if "quantization_config" in headers.config else headers
    return None


def measured_sensitivities(
    checkpoint: Checkpoint, calibrate: Any, device: str | None, progress: Progress | None
) -> dict[str, Sensitivity]:
    model, config, _ = ready_to_run(checkpoint, calibrate, device)
    from bitwright.models.effects import measure_effects

    return measure_effects(model, config, DEFAULT_RECIPE, progress)


def following(plan: Plan, checkpoint: Checkpoint, path: Path, request: Request) -> Request:
    """The request with the plan's formats wherever it has no rule of its own."""
    if unknown := plan.formats.keys() - checkpoint.tensors.keys():
        raise FormatError(f"the plan names {min(unknown)}, which {checkpoint.name} does not have")
    formats = apply_rules(checkpoint, plan.formats) | dict(request.formats)
    weights: Counter[str] = Counter()
    for name, format in formats.items():
        weights[str(format)] += checkpoint.tensors[name].size
    if request.format is None and path.suffix.lower() == ".gguf" and weights:
        # A GGUF's header must name a preset, which programs show as its type.
        ((commonest, _),) = weights.most_common(1)
        alike = [name for name, preset in PRESETS.items() if preset.base == commonest]
        request = replace(request, format=max(alike, key=lambda n: n.endswith("_m"), default=None))
    return replace(request, formats=formats)
