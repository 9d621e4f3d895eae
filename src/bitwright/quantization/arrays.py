"""The public functions on single arrays."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bitwright.errors import BitwrightError, FormatError, TensorError
from bitwright.formats import Format, as_format
from bitwright.quantization.backend import kernels
from bitwright.quantization.encoding import OUTLIER_THRESHOLD, Encoding, NotFinite, Parts
from bitwright.quantization.error_stats import ErrorStats
from bitwright.quantization.inputs import (
    as_floats,
    as_importance,
    as_matrix,
    as_rows,
    first_unusable,
    unusable_error,
)
from bitwright.quantization.methods import prepare
from bitwright.quantization.tensor import QuantizedTensor, slab_rows


def quantize(
    weights: Any,
    format: Format | str,
    method: str | None = None,
    *,
    importance: Any = None,
    **options: Any,
) -> QuantizedTensor:
    """Store `weights`, shaped (out, in), in `format`. Groups run along a row.

    `method` is `minmax`, `mse`, `percentile` (with the option `percentile=99.99`) or `entropy`.
    The default is `mse` for K and IQ types or when `importance`, one weight per input column, is
    given, and otherwise `minmax`, whose option `clip=(low, high)` sets the range of a lone scale.
    """
    array, format = as_floats(weights), as_format(format)
    try:
        encoding = _encoding(array, format, method, importance, options)
        return encoding.tensor(array.shape)
    except NotFinite:
        raise unusable_error(array, format) from None


def quantize_slabs(
    weights: Any,
    format: Format | str,
    method: str | None = None,
    *,
    importance: Any = None,
    **options: Any,
) -> Iterator[tuple[Parts, ErrorStats]]:
    """The bytes of `quantize`, and their error, a bounded number of rows at a time.

    Parts that the whole tensor shares come with the first slab only.
    """
    array, format = as_floats(weights), as_format(format)
    try:
        encoding = _encoding(array, format, method, importance, options)
        rows, columns = encoding.matrix.shape
        height = slab_rows(format, columns)
        for top in range(0, max(rows, 1), height):
            parts, error = encoding.encode(top, min(top + height, rows), measuring=True)
            assert error is not None
            yield {n: p for n, p in parts.items() if not top or n not in format.shared_parts}, error
    except NotFinite:
        raise unusable_error(array, format) from None


def measure(
    weights: Any,
    format: Format | str,
    method: str | None = None,
    *,
    importance: Any = None,
    weighted: bool = False,
    outlier_threshold: float = OUTLIER_THRESHOLD,
    **options: Any,
) -> ErrorStats:
    """The error that `quantize` would cause, without keeping codes or decoded values.

    With `weighted`, each column's squares count as much as its `importance`.
    """
    array, format = as_floats(weights), as_format(format)
    if weighted and importance is not None and _moves_axes(array, format):
        raise FormatError(f"a weighted error needs groups along rows, which {format} does not have")
    try:
        encoding = _encoding(array, format, method, importance, options)
        return encoding.measure(_checked_threshold(outlier_threshold), weighted)
    except NotFinite:
        raise unusable_error(array, format) from None


def compare(
    original: Any, other: Any, *, outlier_threshold: float = OUTLIER_THRESHOLD
) -> ErrorStats:
    """The error of `other`, an array or a `QuantizedTensor`, in one pass.

    Errors above `outlier_threshold` count as outliers.
    """
    original, threshold = as_floats(original), _checked_threshold(outlier_threshold)
    other = other if isinstance(other, QuantizedTensor) else as_floats(other)
    if original.shape != other.shape:
        raise TensorError(f"cannot compare shape {original.shape} with shape {other.shape}")
    if isinstance(other, QuantizedTensor):
        error = other.error_from(original, threshold)
    else:
        sums = kernels.error_sums(as_rows(original), as_rows(other), threshold)
        error = ErrorStats.from_pieces(original.size, sums)
    if not math.isfinite(error.squared_signal + error.squared_error):
        for label, values in ("the original", original), ("the other tensor", other):
            if problem := first_unusable(np.asarray(values)):
                raise TensorError(f"{label} has {problem}")
    return error


def _encoding(
    array: np.ndarray, format: Format, method: str | None, importance: Any, options: dict[str, Any]
) -> Encoding:
    format.parts(array.shape)
    if importance is not None and _moves_axes(array, format):
        if array.ndim > 2:
            raise FormatError(f"{format} takes importance only for a matrix")
        # All the weights under one scale read the same input, so its importance cancels.
        as_importance(importance, array.shape[1])
        method, importance = method or (None if "stats" in options else "mse"), None
    return prepare(as_matrix(array, format), format, method, importance, **options)


def _moves_axes(array: np.ndarray, format: Format) -> bool:
    return array.ndim > 1 and format.axis % array.ndim > 0


def _checked_threshold(threshold: float) -> float:
    if not threshold >= 0:
        raise BitwrightError(f"outlier_threshold must be 0 or more, not {threshold}")
    return float(threshold)
