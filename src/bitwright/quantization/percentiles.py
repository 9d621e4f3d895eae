"""Exact percentiles, interpolated as NumPy does."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from bitwright.errors import BitwrightError, TensorError
from bitwright.quantization.inputs import as_floats, as_rows, first_unusable


def percentile(values: Any, q: Any, axis: int | None = None, *, magnitudes: bool = False) -> Any:
    """What `numpy.percentile` gives for `values`, or for their `magnitudes`, without copying them.

    NaN and infinity are errors. bfloat16 values give a float32 result.
    """
    from bitwright.kernels.selection import select, select_in_groups

    integers = isinstance(values, np.ndarray) and values.dtype.kind in "iu"
    array = as_floats(values.astype(np.float64) if integers else values)
    wanted = np.asarray(q, np.float64)
    if not ((wanted >= 0) & (wanted <= 100)).all():
        raise BitwrightError(f"a percentile is from 0 to 100, not {q}")
    if not array.size:
        raise TensorError("an empty array has no percentiles")
    count = array.size if axis is None else array.shape[normalize_axis_index(axis, array.ndim)]
    ranks, fractions = neighbouring_ranks(count, wanted.ravel().tolist())
    if axis is None:
        ranked = select([in_memory_order(array)], count, ranks, magnitudes)
        found, shape = None if ranked is None else np.array([each.value for each in ranked]), ()
    else:
        lines = np.moveaxis(array, axis, -1)
        found = select_in_groups(lines.reshape(-1, count), count, ranks, magnitudes)
        shape = lines.shape[:-1]
    if found is None:
        raise TensorError(f"found {first_unusable(array, np.float64)}")
    found = found.astype(array.dtype if array.dtype.kind == "f" else np.float32, copy=False)
    # As in NumPy, a Python number keeps the dtype of the values, and an array widens it.
    results = interpolate(found, fractions if type(q) in (int, float) else np.array(fractions))
    return results.reshape(wanted.shape + shape)[()]


def neighbouring_ranks(count: int, percents: Sequence[float]) -> tuple[list[int], list[float]]:
    """The ranks below and above each percentile, in turn, and how far it lies between them."""
    places = [(count - 1) * (percent / 100) for percent in percents]
    ranks = [min(math.floor(place) + step, count - 1) for place in places for step in (0, 1)]
    return ranks, [place % 1 for place in places]


def interpolate(ranked: np.ndarray, fractions: Any) -> np.ndarray:
    """The percentiles, from the values at `neighbouring_ranks` along the first axis."""
    results = []
    for low, high, fraction in zip(ranked[::2], ranked[1::2], fractions, strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            gap = high - low
            result = low + gap * fraction if fraction < 0.5 else high - gap * (1 - fraction)
        if not (fits := np.isfinite(gap)).all():
            result = np.where(fits, result, low * (1 - fraction) + high * fraction)
        results.append(result)
    return np.array(results)


def in_memory_order(array: np.ndarray) -> np.ndarray:
    """The values as a matrix with long rows, for work to which their order is nothing."""
    if array.flags.c_contiguous:
        return array.reshape(1, -1)
    array = array.squeeze()
    return as_rows(array.transpose(np.argsort(np.abs(array.strides))[::-1]))
