"""The public functions on single arrays."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bitwright.errors import BitwrightError, TensorError
from bitwright.formats import Format, as_format
from bitwright.quantization.backend import kernels
from bitwright.quantization.encoding import OUTLIER_THRESHOLD, NotFinite, Parts
from bitwright.quantization.error_stats import ErrorStats
from bitwright.quantization.inputs import (
    as_floats,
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
    format.parts(array.shape)
    try:
        encoding = prepare(as_matrix(array, format), format, method, importance, **options)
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
    format.parts(array.shape)
    try:
        encoding = prepare(as_matrix(array, format), format, method, importance, **options)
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
    format.parts(array.shape)
    try:
        encoding = prepare(as_matrix(array, format), format, method, importance, **options)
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


def _checked_threshold(threshold: float) -> float:
    if not threshold >= 0:
        raise BitwrightError(f"outlier_threshold must be 0 or more, not {threshold}")
    return float(threshold)
