"""Single figures that put an error in context: its bound, its causes and its cost."""

import math
from typing import Any, NamedTuple

import numpy as np

from bitwright.errors import BitwrightError, FormatError
from bitwright.formats import Format, as_format
from bitwright.formats.grids import F32, Integers
from bitwright.quantization import ErrorStats, QuantizedTensor, compare, measure, quantize
from bitwright.quantization.encoding import Encoding
from bitwright.quantization.inputs import as_floats, as_matrix


def error_bound(quantized: QuantizedTensor, tolerance: float = 0.0) -> float:
    """Half the largest step, times 1 + `tolerance`. It holds for each value that is not clipped."""
    if not isinstance(quantized.format.grid, Integers):
        raise FormatError(f"an error bound needs even steps, and {quantized.format} has none")
    if not tolerance >= 0:
        raise BitwrightError(f"tolerance must be 0 or more, not {tolerance}")
    largest = float(np.abs(quantized.steps()).max()) if quantized.size else 0.0
    return largest / 2 * (1 + tolerance)


def scale_sensitivity(
    weights: Any, format: Format | str = "int8", perturbation: float = 0.1
) -> float:
    """|ΔMSE| / (|δ| · MSE), when weights are rounded anew to `minmax`'s scales times 1 + δ."""
    array, format = as_floats(weights), as_format(format)
    if not -1 < perturbation < math.inf or not perturbation:
        raise BitwrightError(f"perturbation must be above -1 and not 0, not {perturbation}")
    if format.scale_type != F32 or format.plain_dtype is not None:
        raise FormatError(f"scale sensitivity needs float32 scales, as in int4-g32, not {format}")
    stored = quantize(array, format, "minmax")
    chosen = {name: part for name, part in stored.parts.items() if name != "data"}
    chosen["scales"] = chosen["scales"] * np.float32(1 + perturbation)
    moved = Encoding(as_matrix(array, format), format, "given", chosen=chosen).measure()
    return abs(_error_ratio(moved, compare(array, stored)) - 1) / abs(perturbation)


def outlier_impact(weights: Any, percentile: float = 99.0, format: Format | str = "int8") -> float:
    """MSE with the whole range, over MSE when clipped at `percentile`: above 1, clipping pays.

    Both are measured against the unclipped weights.
    """
    clipped = measure(weights, format, "percentile", percentile=percentile)
    return _error_ratio(measure(weights, format, "minmax"), clipped)


def _error_ratio(first: ErrorStats, second: ErrorStats) -> float:
    if second.squared_error:
        return first.squared_error / second.squared_error
    return math.inf if first.squared_error else 1.0


class BitWidthResult(NamedTuple):
    bits: int
    mse: float
    compression_ratio: float


def compare_bit_width_degradation(
    weights: Any, bit_widths: tuple[int, ...] = (4, 8)
) -> list[BitWidthResult]:
    """The error and true compression of symmetric integers with one scale, at each width."""
    array = as_floats(weights)
    return [
        BitWidthResult(
            each.bits, measure(array, each).mse, array.size * 4 / each.nbytes(array.shape)
        )
        for each in map(Format.integer, bit_widths)
    ]


def accuracy_retention(original_error: float, quantized_error: float) -> float:
    """100 · original / quantized, for a task's error before and after; 100 if it did not grow."""
    if not (0 <= original_error < math.inf and quantized_error >= 0):
        raise BitwrightError(
            f"errors must be numbers from 0 up, not {original_error} and {quantized_error}"
        )
    return 100.0 if quantized_error <= original_error else 100 * original_error / quantized_error
