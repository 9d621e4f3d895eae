"""Measuring formats on an array or a model, with no codes kept."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bitwright.analysis.distributions import describe
from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.analysis.report import Report
from bitwright.analysis.results import FormatResult, TensorResult
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Request
from bitwright.checkpoints.opening import open_checkpoint, require_readable_weights
from bitwright.checkpoints.selection import nearest_fit, plan_tensor
from bitwright.errors import CheckpointError, FormatError, naming
from bitwright.formats import Format, as_format
from bitwright.quantization import measure
from bitwright.quantization.clipping import clipping_problem

DEFAULT_FORMATS = (
    "q8_0", "int8-ch", "fp8-e4m3-ch", "q6_k", "q5_k", "q4_k", "int4-g32-asym-f16", "q4_0",
    "iq4_nl", "nf4", "mxfp4", "q3_k",
)  # fmt: skip


def analyze(
    weights_or_model: Any,
    formats: Iterable[Format | str] | Format | str | None = None,
    *,
    method: str | None = None,
    statistics: bool = True,
    progress: Progress | None = None,
) -> Report:
    """The error and true size of each format, for an (out, in) array, hub id, folder or file.

    With `statistics`, the report also describes the distribution of each weight tensor.
    """
    named = [formats] if isinstance(formats, str | Format) else formats
    chosen = list(dict.fromkeys(map(as_format, DEFAULT_FORMATS if named is None else named)))
    if named is None:
        chosen = [format for format in chosen if not clipping_problem(format, method)]
    if not chosen:
        raise FormatError("name at least one format to analyze")
    if isinstance(weights_or_model, str | Path | Checkpoint):
        return _analyze_model(
            open_checkpoint(weights_or_model), chosen, method, statistics, progress
        )
    weights = (
        weights_or_model if hasattr(weights_or_model, "nbytes") else np.asarray(weights_or_model)
    )
    shape = tuple(weights.shape)
    results = []
    for format in chosen:
        if formats is not None or format.fits(shape):
            error = measure(weights, format, method=method)
            tensor = TensorResult("array", shape, format.name, format.nbytes(shape), error)
            results.append(FormatResult(format.name, (tensor,)))
    distributions = {"array": describe(weights)} if statistics else {}
    return Report("array", weights.nbytes, tuple(results), distributions)


def _analyze_model(
    checkpoint: Checkpoint,
    formats: list[Format],
    method: str | None,
    statistics: bool,
    progress: Progress | None,
) -> Report:
    require_readable_weights(checkpoint)
    if all(tensor.role == "other" for tensor in checkpoint.tensors.values()):
        raise CheckpointError(f"{checkpoint.name}: holds no weight matrices")
    request = Request(method=method, allow_requantize=True)
    counter = WeightCounter(checkpoint.num_parameters * len(formats), progress)
    columns: list[list[TensorResult]] = [[] for _ in formats]
    distributions = {}
    # Tensors outermost, so that each is read from disk and decoded once.
    for tensor in checkpoint.tensors.values():
        values = None if tensor.role == "other" else tensor.values()
        if statistics and values is not None:
            with naming(tensor.name):
                distributions[tensor.name] = describe(values)
        for format, results in zip(formats, columns, strict=True):
            if values is None:
                results.append(
                    TensorResult(tensor.name, tensor.shape, tensor.type_name, tensor.nbytes)
                )
            else:
                planned = plan_tensor(tensor, format, request, nearest_fit)
                weights = values.swapaxes(-1, -2) if planned.transposed else values
                with naming(tensor.name):
                    error = (
                        measure(weights, planned.format, method=planned.method)
                        if planned.format
                        else None
                    )
                results.append(TensorResult.of(planned, error))
            counter.advance(tensor.size)
    totals = (
        FormatResult(f.name, tuple(results)) for f, results in zip(formats, columns, strict=True)
    )
    return Report(checkpoint.name, checkpoint.nbytes, tuple(totals), distributions)
