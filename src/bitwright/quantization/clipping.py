"""The methods that give up a few extreme values for finer steps: `percentile` and `entropy`."""

from dataclasses import replace
from numbers import Real

import numpy as np

from bitwright.errors import FormatError
from bitwright.formats import Format
from bitwright.formats.grids import Integers, Table
from bitwright.quantization.backend import kernels
from bitwright.quantization.codebooks import codebook_for
from bitwright.quantization.encoding import Encoding, NotFinite
from bitwright.quantization.inputs import unusable_error
from bitwright.quantization.percentiles import interpolate, neighbouring_ranks
from bitwright.quantization.tensor import slab_rows

DEFAULT_PERCENTILE = 99.99
_VALUES_PER_CODE = 16
_LARGEST = float(np.finfo(np.float32).max)


def by_percentile(
    matrix: np.ndarray,
    format: Format,
    importance: np.ndarray | None,
    *,
    percentile: float = DEFAULT_PERCENTILE,
) -> Encoding:
    """Scale each group to that percentile of its magnitudes or, with an offset, of each side."""
    percentile = checked_percentile(percentile)
    require_clipping(format, "percentile")
    if not matrix.size:
        return Encoding.prepare(matrix, format, "minmax", importance)
    if format.layout or format.super_scale == "tensor":
        spanning = Encoding.prepare(matrix, format, "minmax", importance)
        return _with_clipped_blocks(spanning, percentile)
    return _with_ranges(matrix, format, importance, _percentile_ranges(matrix, format, percentile))


def by_entropy(matrix: np.ndarray, format: Format, importance: np.ndarray | None) -> Encoding:
    """Scale the tensor, or each channel, to the range that changes its histogram least."""
    require_clipping(format, "entropy")
    count = matrix.size if format.granularity == "tensor" else matrix.shape[1]
    if not matrix.size or is_too_few_for_entropy(count, format):
        return Encoding.prepare(matrix, format, "minmax", importance)
    groups = [matrix] if format.granularity == "tensor" else matrix[:, None]
    ranges = np.array([_entropy_range_of(group, format) for group in groups])
    return _with_ranges(matrix, format, importance, ranges)


def by_range(
    matrix: np.ndarray, format: Format, importance: np.ndarray | None, clip: tuple[float, float]
) -> Encoding:
    """Scale the tensor to `clip`, a low and a high value, whatever it holds."""
    require_one_scale(format)
    ends = np.array(clip, np.float64)
    if ends.shape != (2,) or not -_LARGEST <= ends[0] <= ends[1] <= _LARGEST:
        raise FormatError(f"clip is a finite (low, high), not {clip!r}")
    try:
        return _with_ranges(matrix, format, importance, ends)
    except NotFinite:
        raise unusable_error(ends, format) from None


def require_one_scale(format: Format) -> None:
    if format.granularity != "tensor" or format.plain_dtype is not None:
        raise FormatError(
            f"one range needs a format with one scale, such as int8-asym or fp8, not {format}"
        )


def clipping_problem(format: Format, method: str | None) -> str | None:
    """Why `method` cannot clip for `format`, if so."""
    if method in ("percentile", "entropy") and format.plain_dtype is not None:
        return f"{format} has no scale, so method {method} has nothing to choose"
    if method == "entropy" and (format.group_size or not isinstance(format.grid, Integers)):
        return (
            "method entropy needs even steps and enough values for a histogram, as in int8 or "
            f"int4-ch; for {format}, use percentile or mse"
        )
    return None


def require_clipping(format: Format, method: str | None) -> None:
    if problem := clipping_problem(format, method):
        raise FormatError(problem)


def checked_percentile(percentile: float) -> float:
    if not (isinstance(percentile, Real) and 50 < float(percentile) <= 100):
        raise FormatError(f"percentile must be above 50 and at most 100, not {percentile!r}")
    return float(percentile)


def method_for(method: str | None, percentile: float | None) -> str | None:
    """A percentile asks for the method of that name."""
    if percentile is None:
        return method
    checked_percentile(percentile)
    if method not in (None, "percentile"):
        raise FormatError(f"option percentile needs method percentile, not {method}")
    return "percentile"


def clipped_percents(format: Format, percentile: float) -> list[float]:
    """One percentile of the magnitudes for a symmetric format; otherwise two, of the values."""
    return [percentile] if format.symmetric else [100 - percentile, percentile]


def is_too_few_for_entropy(count: int, format: Format) -> bool:
    """Whether a histogram would be mostly noise, so that nothing should be clipped on its word."""
    return count < _VALUES_PER_CODE << format.bits


def entropy_range(
    counts: np.ndarray, low: float, high: float, format: Format
) -> tuple[float, float]:
    """From equal bins of magnitudes that end at the larger of −`low` and `high`."""
    from bitwright.kernels.divergence import kept_share

    reach = max(-low, high)
    # The levels on the longer side of zero.
    side = 0.5 if format.symmetric or not reach else reach / (max(high, 0) - min(low, 0))
    limit = reach * kept_share(counts, round(side * 2**format.bits))
    return max(low, -limit), min(high, limit)


def _with_ranges(
    matrix: np.ndarray, format: Format, importance: np.ndarray | None, ranges: np.ndarray
) -> Encoding:
    encoding = Encoding(matrix, format, "minmax", importance)
    if isinstance(format.grid, Table) and format.grid.stored:
        encoding.chosen["codebook"] = codebook_for(matrix, format, importance)
    return encoding.with_ranges(ranges)


def _entropy_range_of(values: np.ndarray, format: Format) -> tuple[float, float]:
    from bitwright.kernels.divergence import BINS

    finite, low, high = kernels.value_range(values)
    if not finite:
        raise NotFinite
    reach = max(-low, high)
    _, counts = kernels.histogram(values, -reach, reach, 2 * BINS)
    return entropy_range(counts[BINS:] + counts[BINS - 1 :: -1], low, high, format)


def _percentile_ranges(matrix: np.ndarray, format: Format, percentile: float) -> np.ndarray:
    """(rows, groups in a row, low and high)."""
    columns = matrix.shape[1]
    size = min(format.group_size or columns, columns)
    whole = columns - columns % size
    ends = [_percentiles(matrix[:, :whole], size, format, percentile)]
    if whole < columns:
        ends.append(_percentiles(matrix[:, whole:], columns - whole, format, percentile))
    joined = np.concatenate(ends, axis=-1)
    return np.stack([-joined[0], joined[0]] if format.symmetric else list(joined), axis=-1)


def _percentiles(matrix: np.ndarray, size: int, format: Format, percentile: float) -> np.ndarray:
    from bitwright.kernels.selection import select, select_in_groups

    per_tensor = format.granularity == "tensor"
    count = matrix.size if per_tensor else size
    ranks, fractions = neighbouring_ranks(count, clipped_percents(format, percentile))
    ranks += [0, count - 1]
    if per_tensor:
        ranked = select([matrix], count, ranks, format.symmetric)
        found = None if ranked is None else np.array([[[each.value]] for each in ranked])
    else:
        found = select_in_groups(matrix, size, ranks, format.symmetric)
    if found is None or np.abs(found[-2:]).max() > _LARGEST:
        raise NotFinite
    found = found.astype(np.float32, copy=False)
    ends = interpolate(found[:-2], fractions)
    # Where nearly every value is 0, clipping would erase the rest.
    return np.where(ends.any(axis=0), ends, found[-len(ends) :])


def _with_clipped_blocks(spanning: Encoding, percentile: float) -> Encoding:
    """Scales that depend on their neighbours are those that `minmax` gives a clipped copy."""
    matrix, format = spanning.matrix, spanning.format
    rows, columns = matrix.shape
    name = "data" if format.layout else "scales"
    dtype, shape = format.matrix_parts(rows, columns)[name]
    part, height = np.empty(shape, dtype), max(slab_rows(format, columns) // 8, 1)
    for top in range(0, rows, height):
        slab = matrix[top : top + height]
        ends = _percentile_ranges(slab, format, percentile).transpose(2, 0, 1)
        low, high = ends.repeat(format.group_size, axis=2)[:, :, :columns]
        clipped = np.clip(slab.astype(np.float32, copy=False), low, high)
        part[top : top + height] = replace(spanning, matrix=clipped).encode(0, len(slab))[0][name]
    return replace(spanning, fit="given", chosen={**spanning.chosen, name: part})
