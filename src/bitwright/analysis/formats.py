"""Measuring formats on an array or a model, with no codes kept."""

from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bitwright.analysis.distributions import Distribution, describe
from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.analysis.report import Report
from bitwright.analysis.results import FormatResult, TensorResult
from bitwright.analysis.timing import Timed, Timing, time_in_rounds
from bitwright.analysis.workers import Workers
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor, Request
from bitwright.checkpoints.in_memory import from_memory, is_in_memory
from bitwright.checkpoints.opening import (
    open_checkpoint,
    require_readable_weights,
)
from bitwright.checkpoints.selection import nearest_fit, plan_tensor
from bitwright.checkpoints.tensor import Tensor, naming_tensor
from bitwright.errors import CheckpointError, FormatError, RangeError
from bitwright.formats import Format, as_format
from bitwright.quantization import ErrorStats, compare, measure
from bitwright.quantization.clipping import clipping_problem, method_for
from bitwright.quantization.inputs import as_floats

DEFAULT_FORMATS = (
    "q8_0", "int8-ch", "fp8-e4m3-ch", "q6_k", "q5_k", "q4_k", "int4-g32-asym-f16", "q4_0",
    "iq4_nl", "nf4", "mxfp4", "q3_k",
)  # fmt: skip
_TIMED_WEIGHTS = 1 << 19


def analyze(
    weights_or_model: Any,
    formats: Iterable[Format | str] | Format | str | None = None,
    *,
    method: str | None = None,
    percentile: float | None = None,
    statistics: bool | None = None,
    timed: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Report:
    """The error and true size of each format, for an (out, in) array or a model.

    A model is a hub id, a folder, a file, a torch module, or a mapping of names to arrays.
    With `statistics`, the report also describes the distribution of each weight tensor. That costs
    as much as several formats, so by default it is left out for a single one.
    With `timed`, it holds the timings that `check_baseline` compares. The workers of an `executor`
    share a model's tensors between them; see docs/clusters.md.
    """
    method = method_for(method, percentile)
    named = [formats] if isinstance(formats, str | Format) else formats
    chosen = list(dict.fromkeys(map(as_format, DEFAULT_FORMATS if named is None else named)))
    if named is None:
        chosen = [format for format in chosen if not clipping_problem(format, method)]
    if not chosen:
        raise FormatError("name at least one format to analyze")
    statistics = len(chosen) > 1 if statistics is None else statistics
    if is_in_memory(weights_or_model):
        weights_or_model = from_memory(weights_or_model)
    if isinstance(weights_or_model, str | Path | Checkpoint):
        checkpoint = open_checkpoint(weights_or_model)
        workers = Workers(executor, checkpoint)
        request = Request(method=method, percentile=percentile, allow_requantize=True)
        report = _analyze_model(checkpoint, chosen, request, statistics, timed, workers, progress)
        return _checked(report, must_have_all=named is not None)
    weights = (
        weights_or_model if hasattr(weights_or_model, "nbytes") else as_floats(weights_or_model)
    )
    shape = tuple(weights.shape)
    results, left_out = {}, {}
    for format in (format for format in chosen if named is not None or format.fits(shape)):
        try:
            error = measure(weights, format, method, percentile=percentile)
        except RangeError as overflow:
            left_out[format.name] = str(overflow)
        else:
            tensor = TensorResult("array", shape, format.name, format.nbytes(shape), error)
            results[format] = FormatResult(format.name, (tensor,))
    distributions = {"array": describe(weights)} if statistics else {}
    calls = {f.name: _timed_call(as_floats(weights), f, method) for f in results if timed}
    found = tuple(results.values())
    report = Report("array", weights.nbytes, found, distributions, _timings(calls), left_out)
    return _checked(report, must_have_all=named is not None)


def _checked(report: Report, must_have_all: bool) -> Report:
    if report.left_out and (must_have_all or not report.results):
        raise RangeError(next(iter(report.left_out.values())))
    return report


def _analyze_model(
    checkpoint: Checkpoint,
    formats: list[Format],
    request: Request,
    statistics: bool,
    timed: bool,
    workers: Workers,
    progress: Progress | None,
) -> Report:
    require_readable_weights(checkpoint)
    if all(tensor.role == "other" for tensor in checkpoint.tensors.values()):
        raise CheckpointError(f"{checkpoint.name}: holds no weight matrices of 16 bits or more")
    counter = WeightCounter(checkpoint.num_parameters, progress)
    matrices = [tensor for tensor in checkpoint.tensors.values() if tensor.role != "other"]
    rows: list[list[TensorResult | str]] = []
    distributions = {}
    work = partial(_analyze_tensor, formats, request, statistics)
    with closing(workers.map(work, matrices, size=lambda tensor: tensor.size)) as analyzed:
        for tensor in checkpoint.tensors.values():
            if tensor.role == "other":
                kept = TensorResult(tensor.name, tensor.shape, tensor.type_name, tensor.nbytes)
                rows.append([kept] * len(formats))
            else:
                row, distribution = next(analyzed)
                rows.append(row)
                if distribution:
                    distributions[tensor.name] = distribution
            counter.advance(tensor.size)
    totals, left_out = {}, {}
    for format, column in zip(formats, zip(*rows, strict=True), strict=True):
        if cause := next((each for each in column if isinstance(each, str)), None):
            left_out[format.name] = cause
        else:
            totals[format] = FormatResult(format.name, column)
    timings = _time_largest(matrices, list(totals), request) if timed else {}
    results = tuple(totals.values())
    return Report(checkpoint.name, checkpoint.nbytes, results, distributions, timings, left_out)


def _analyze_tensor(
    formats: list[Format], request: Request, statistics: bool, tensor: Tensor
) -> tuple[list[TensorResult | str], Distribution | None]:
    """Every format at once, so that the tensor is read once. One that overflows gives the cause."""
    values = tensor.values()

    def result_in(format: Format) -> TensorResult | str:
        planned = plan_tensor(tensor, format, request, nearest_fit)
        try:
            with naming_tensor(tensor):
                return TensorResult.of(planned, _error_of(values, planned))
        except RangeError as overflow:
            return str(overflow)

    results = list(map(result_in, formats))
    with naming_tensor(tensor):
        return results, describe(values) if statistics else None


def _error_of(values: np.ndarray, planned: PlannedTensor) -> ErrorStats:
    if planned.format is None:  # It has the format already, and loses nothing.
        return compare(values, values)
    weights = _oriented(values, planned)
    return measure(weights, planned.format, planned.method, percentile=planned.percentile)


def _oriented(values: np.ndarray, planned: PlannedTensor) -> np.ndarray:
    return values.swapaxes(-1, -2) if planned.transposed else values


def _time_largest(
    matrices: list[Tensor], formats: list[Format], request: Request
) -> dict[str, Timing]:
    tensor = max(matrices, key=lambda each: each.size)
    values = tensor.values()
    plans = {format.name: plan_tensor(tensor, format, request, nearest_fit) for format in formats}
    return _timings(
        {
            name: _timed_call(_oriented(values, planned), planned.format, planned.method)
            for name, planned in plans.items()
            if planned.format
        }
    )


def _timed_call(weights: np.ndarray, format: Format, method: str | None) -> Timed:
    """Measuring the first rows, so that timing costs little however large the tensor is."""
    if weights.ndim > 1:
        weights = weights[: max(1, _TIMED_WEIGHTS * len(weights) // max(1, weights.size))]
    return partial(measure, weights, format, method), weights


def _timings(calls: dict[str, Timed]) -> dict[str, Timing]:
    return dict(zip(calls, time_in_rounds(list(calls.values())), strict=True))
