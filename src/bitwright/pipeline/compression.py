"""`compress`: from the user's options to the steps that plan and write an output."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bitwright.analysis.progress import Progress
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Request
from bitwright.checkpoints.opening import (
    Model,
    open_checkpoint,
)
from bitwright.checkpoints.side_files import with_folder
from bitwright.errors import FormatError
from bitwright.formats import Format, as_format
from bitwright.paths import as_path
from bitwright.pipeline import limited
from bitwright.pipeline.measured import with_outcomes
from bitwright.pipeline.outputs import plan_output, require_writable
from bitwright.pipeline.report import CompressionReport
from bitwright.pipeline.rules import Rules, apply_rules, pairs_of
from bitwright.pipeline.with_model import asks_to_calibrate, write_calibrated
from bitwright.pipeline.with_stats import StatsEncoder
from bitwright.pipeline.without_data import encoder_without_data
from bitwright.pipeline.writing import dry_report, write_output
from bitwright.planning.budgets import WasmBudget
from bitwright.planning.limits import Limits
from bitwright.planning.planner import Planner
from bitwright.planning.plans import Plan
from bitwright.quantization import ActivationStats
from bitwright.quantization.clipping import method_for
from bitwright.sizes import parse_size


def compress(
    model: Model,
    output: str | Path,
    format: Format | str | None = None,
    *,
    method: str | None = None,
    percentile: float | None = None,
    rules: Rules = (),
    embedding_type: Format | str | None = None,
    output_type: Format | str | None = None,
    allow_requantize: bool = False,
    imatrix: str | Path | None = None,
    pure: bool = False,
    tensor_types: Mapping[str, Format | str] | Iterable[tuple[str, Format | str]] = (),
    split_max_size: int | str | None = None,
    split_max_tensors: int | None = None,
    keep_split: bool = False,
    size: int | str | None = None,
    bits_per_weight: float | None = None,
    memory: int | str | None = None,
    budget: WasmBudget | str | Path | None = None,
    context: int | None = None,
    cache_type: Format | str | None = None,
    plan: Plan | str | Path | None = None,
    save_plan: str | Path | None = None,
    calibrate: Any = None,
    stats: Mapping[str, ActivationStats] | None = None,
    device: str | None = None,
    dry_run: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> CompressionReport:
    """Quantize a hub id, folder or file into a .gguf file, a .safetensors file or a folder.

    `rules` maps name patterns to formats, or to "keep". With `dry_run` nothing is encoded or
    written, and the report has the exact size. docs/command-line.md describes the other options.
    `calibrate` is True, a data set, a `CalibrationConfig` or a dict of some of its fields; `stats`
    are from `collect_stats`. See docs/calibration.md. In place of a format, give a `plan`, or any
    of the limits `size`, `bits_per_weight`, `memory` and `budget`. See docs/planning.md.
    """
    started = time.perf_counter()
    method = method_for(method, percentile)
    is_calibrated = asks_to_calibrate(calibrate)
    if is_calibrated + (stats is not None) + bool(imatrix) > 1:
        raise FormatError("give only one of --calibrate, --imatrix and stats")
    method = _method(method, is_calibrated or stats is not None, executor)
    request = Request(
        format,
        method,
        percentile,
        embedding_type=as_format(embedding_type) if embedding_type else None,
        output_type=as_format(output_type) if output_type else None,
        allow_requantize=allow_requantize,
        calibrated=is_calibrated or stats is not None,
        imatrix=as_path(imatrix) if imatrix else None,
        pure=pure,
        tensor_types=[(pattern, as_format(name)) for pattern, name in pairs_of(tensor_types)],
        split_max_size=None if split_max_size is None else parse_size(split_max_size),
        split_max_tensors=split_max_tensors,
        keep_split=keep_split,
    )
    path, rules = as_path(output), list(pairs_of(rules))
    limits = Limits(size, bits_per_weight, memory, budget, context, cache_type)
    limited.refuse_conflicts(request, path, limits, plan, save_plan)
    plan = Plan.load(plan) if isinstance(plan, str | Path) else plan

    def planner_for(checkpoint: Checkpoint) -> Planner:
        ruled = replace(request, formats=apply_rules(checkpoint, rules))
        return Planner(checkpoint, partial(plan_output, checkpoint, path), ruled)

    if limits and not keep_split and (headers := limited.headers_before_download(model)):
        planner_for(headers).require_possible(limits)
    with with_folder(open_checkpoint(model)) as checkpoint:
        if limits:
            planner, measured = planner_for(checkpoint), None
            planner.require_possible(limits)
            if not dry_run:
                require_writable(planner.smallest)
            if is_calibrated:
                measured = limited.measured_sensitivities(checkpoint, calibrate, device, progress)
            plan = planner.plan(limits, measured, progress)
            if save_plan:
                plan.save(save_plan)
        request = replace(request, formats=apply_rules(checkpoint, rules))
        if plan:
            request = limited.following(plan, checkpoint, path, request)
        container = plan_output(checkpoint, path, request)
        if dry_run:
            report = dry_report(checkpoint, container)
        elif is_calibrated:
            report = write_calibrated(checkpoint, container, path, calibrate, device, progress)
        elif stats is not None:
            encoder = StatsEncoder(stats, container.tensors)
            report = write_output(checkpoint, container, encoder, progress)
            report = with_outcomes(report, map(encoder.outcome, container.tensors))
        else:
            tensors = container.tensors
            with encoder_without_data(checkpoint, tensors, not method, executor) as chosen:
                report = write_output(checkpoint, container, chosen, progress)
    if plan is None:
        return report
    seconds = 0.0 if dry_run else time.perf_counter() - started
    return replace(report, format="a planned mix", plan=plan, seconds=seconds)


def _method(asked: str | None, has_inputs: bool, executor: Executor | None) -> str | None:
    """For the tensors whose inputs are not measured."""
    if not has_inputs:
        if asked == "gptq":
            raise FormatError("the method gptq needs --calibrate, or stats")
        return asked
    if asked not in (None, "gptq"):
        raise FormatError(f"calibration chooses codes by gptq, and cannot use {asked!r}")
    if executor is not None:
        raise FormatError("calibration runs in one process, and takes no workers")
    return "mse"
