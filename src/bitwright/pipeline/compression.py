"""From a model to an output: plan, encode, write, report."""

import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.analysis.results import TensorResult
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.compressed_tensors.writing import ModelFolder
from bitwright.checkpoints.container import Container, PlannedTensor, Request
from bitwright.checkpoints.folders import PICKLE_SUFFIXES
from bitwright.checkpoints.gguf import GgufContainer
from bitwright.checkpoints.native import NativeFile
from bitwright.checkpoints.opening import (
    Model,
    open_checkpoint,
    require_readable_weights,
)
from bitwright.checkpoints.side_files import with_folder
from bitwright.checkpoints.tensor import Slab, naming_tensor
from bitwright.errors import CheckpointError, FormatError
from bitwright.formats import Format, as_format
from bitwright.models import require_extra
from bitwright.models.recipe import DEFAULT_RECIPE, Recipe
from bitwright.paths import as_path
from bitwright.pipeline import limited
from bitwright.pipeline.encoding import Encoder, copied, encode, in_row_order
from bitwright.pipeline.measured import Outcome, StatsEncoder, takes_feedback
from bitwright.pipeline.report import CompressionReport
from bitwright.pipeline.rules import Rules, apply_rules, pairs_of
from bitwright.pipeline.without_data import encoder_without_data
from bitwright.planning.budgets import WasmBudget
from bitwright.planning.limits import Limits
from bitwright.planning.planner import Planner
from bitwright.planning.plans import Plan
from bitwright.quantization import ActivationStats, ErrorStats
from bitwright.quantization.clipping import method_for
from bitwright.quantization.methods import METHODS
from bitwright.sizes import parse_size

# Anything else names a folder, since models have names such as "Llama-3.2".
_NOT_WRITTEN = (*PICKLE_SUFFIXES, ".npy", ".npz", ".onnx", ".json", ".safetensor", ".ggml")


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
    is_calibrated = calibrate is not None and calibrate is not False
    if is_calibrated + (stats is not None) + bool(imatrix) > 1:
        raise FormatError("give only one of --calibrate, --imatrix and stats")
    if is_calibrated or stats is not None:
        if method not in (None, "gptq"):
            raise FormatError(f"calibration chooses codes by gptq, and cannot use {method!r}")
        if executor is not None:
            raise FormatError("calibration runs in one process, and takes no workers")
        method = "mse"  # for the tensors that have no inputs to measure
    elif method == "gptq":
        raise FormatError("the method gptq needs --calibrate, or stats")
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
    limited.refuse_conflicts(request, limits, plan, save_plan)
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
            report = _report(checkpoint, container, {}, [], 0.0)
        elif is_calibrated:
            report = write_calibrated(checkpoint, container, path, calibrate, device, progress)
        elif stats is not None:
            encoder = StatsEncoder(stats, container.tensors)
            report = write_output(checkpoint, container, encoder, progress)
            report = _with_outcomes(report, map(encoder.outcome, container.tensors))
        else:
            tensors = container.tensors
            with encoder_without_data(checkpoint, tensors, not method, executor) as chosen:
                report = write_output(checkpoint, container, chosen, progress)
    if plan is None:
        return report
    seconds = 0.0 if dry_run else time.perf_counter() - started
    return replace(report, format="a planned mix", plan=plan, seconds=seconds)


def plan_output(checkpoint: Checkpoint, path: Path, request: Request) -> Container:
    """The container that the output's name asks for, with every tensor's format and size."""
    require_readable_weights(checkpoint)
    if request.method not in (None, *METHODS):
        raise FormatError(f"unknown method {request.method!r}; use {', '.join(METHODS)}")
    suffix = path.suffix.lower()
    if suffix in _NOT_WRITTEN:
        raise CheckpointError(f"{path}: an output is a .gguf file, a .safetensors file or a folder")
    if suffix == ".gguf":
        return GgufContainer(checkpoint, path, request)
    return (NativeFile if suffix == ".safetensors" else ModelFolder)(checkpoint, path, request)


def write_output(
    checkpoint: Checkpoint,
    container: Container,
    encoder: Encoder = encode,
    progress: Progress | None = None,
) -> CompressionReport:
    started = time.perf_counter()
    errors: dict[str, ErrorStats] = {}
    counter = WeightCounter(sum(planned.source.size for planned in container.tensors), progress)

    def encoded(planned: PlannedTensor) -> Iterator[Slab]:
        with naming_tensor(planned.source):
            if planned.format is None:
                yield copied(planned)
                counter.advance(planned.source.size)
                return
            errors[planned.name] = ErrorStats()
            for slab, error in encoder(planned):
                errors[planned.name] += error
                counter.advance(error.num_samples)
                yield slab

    def slabs_of(planned: PlannedTensor) -> Iterator[Slab]:
        slabs = encoded(planned)
        return slabs if planned.row_order is None else in_row_order(slabs, planned.row_order)

    paths = container.write(slabs_of)
    return _report(checkpoint, container, errors, paths, time.perf_counter() - started)


def write_calibrated(
    checkpoint: Checkpoint,
    container: Container,
    path: Path,
    calibrate: Any = True,
    device: str | None = None,
    progress: Progress | None = None,
    recipe: Recipe = DEFAULT_RECIPE,
) -> CompressionReport:
    require_extra()
    require_writable(container)
    started = time.perf_counter()
    from bitwright.models.calibration import Calibration
    from bitwright.models.streamed import StreamedModel
    from bitwright.models.tokens import settle
    from bitwright.pipeline.calibrated import CalibratedEncoder

    model = StreamedModel(checkpoint, device)
    config, notes = settle(model, calibrate)
    if not any(map(takes_feedback, container.tensors)):
        raise FormatError(f"{container.format_name} leaves nothing to calibrate")
    job = repr([(planned.source.name, planned.format) for planned in container.tensors])
    with Calibration.start(model, config, path, job, recipe, progress) as calibration:
        encoder = CalibratedEncoder(calibration, container.tensors)
        encoder.solve()
        report = write_output(checkpoint, container, encoder)
        report = _with_outcomes(report, map(encoder.outcome, container.tensors))
    seconds = time.perf_counter() - started
    return replace(report, seconds=seconds, calibration=config, notes=tuple(notes))


def require_writable(container: Container) -> None:
    """Begin to write and give up, so that a bad output path is refused before long work."""

    class Begun(Exception):
        pass

    def give_up(_: PlannedTensor) -> Iterator[Slab]:
        raise Begun

    with suppress(Begun):
        container.write(give_up)


def _with_outcomes(report: CompressionReport, outcomes: Iterable[Outcome]) -> CompressionReport:
    return replace(report, tensors=tuple(map(Outcome.added_to, outcomes, report.tensors)))


def _remarks(container: Container) -> tuple[str, ...]:
    if all(planned.source.role == "other" and not planned.format for planned in container.tensors):
        return ("Nothing was quantized: no tensor is a weight matrix of 16 bits or more",)
    return container.notes if isinstance(container, GgufContainer) else ()


def _report(
    checkpoint: Checkpoint,
    container: Container,
    errors: dict[str, ErrorStats],
    paths: list[Path],
    seconds: float,
) -> CompressionReport:
    return CompressionReport(
        model=checkpoint.name,
        format=container.format_name,
        paths=tuple(paths),
        file_nbytes=container.nbytes,
        source_nbytes=checkpoint.nbytes,
        seconds=seconds,
        remarks=_remarks(container),
        tensors=tuple(TensorResult.of(p, errors.get(p.name)) for p in container.tensors),
    )
