"""Error feedback between rows, for when some directions of a layer's output matter more.

The cost of an error E is then tr(G E H Eᵀ), with G the Fisher matrix of the outputs. Rows are
rounded a slice at a time, and each slice aims to cancel what G sees of the errors before it.
"""

from collections.abc import Sequence

import numpy as np

from bitwright.formats import Format
from bitwright.quantization.error_feedback import Curvature, sweep
from bitwright.quantization.tensor import QuantizedTensor

_SLICES = 32
_LEAST_ROWS = 16


def sweep_rows(
    matrix: np.ndarray,
    format: Format,
    curvature: Curvature,
    bands: Sequence[Curvature] = (),
    keep: np.ndarray | None = None,
    refinements: int = 0,
) -> QuantizedTensor:
    """`sweep`, where `bands` are the diagonal blocks of G, which cover the rows in order.

    A row of zeros has been pruned, and takes on no other's error.
    """

    def rounded(target: np.ndarray, rows: np.ndarray | slice) -> QuantizedTensor:
        kept = None if keep is None else keep[rows]
        parts, _ = sweep(target, format, curvature, kept, refinements).encode(0, len(target))
        return QuantizedTensor(format, target.shape, parts)

    layout = format.parts(matrix.shape)
    if not bands or layout.keys() & format.shared_parts or format.super_scale == "span":
        return rounded(matrix, slice(None))  # Rows that share a scale cannot be encoded apart.
    parts = {name: np.empty(p.shape, p.dtype) for name, p in layout.items()}
    tops = np.cumsum([0, *(band.size for band in bands)])
    orders = [top + band.order for top, band in zip(tops, bands, strict=False)]
    errors, is_live = np.empty_like(matrix, np.float32), np.reshape(matrix.any(axis=1), (-1, 1))
    count = int(np.clip(min(band.size for band in bands) // _LEAST_ROWS, 1, _SLICES))
    for step in reversed(range(count)):
        slices, targets = [], []
        for band, order in zip(bands, orders, strict=True):
            start, stop = (band.size * edge // count for edge in (step, step + 1))
            slices.append(order[start:stop])
            feedback = _feedback(band, start, stop) @ errors[order[stop:]]
            targets.append(matrix[slices[-1]] + feedback * is_live[slices[-1]])
        rows = np.concatenate(slices)
        quantized = rounded(np.concatenate(targets), rows)
        errors[rows] = matrix[rows] - quantized.dequantize()
        for name, part in quantized.parts.items():
            parts[name][rows] = part
    return QuantizedTensor(format, matrix.shape, parts)


def _feedback(band: Curvature, start: int, stop: int) -> np.ndarray:
    """The share of each later row's error that these rows take on."""
    from scipy.linalg import solve_triangular

    factor = band.factor[start:stop]
    return solve_triangular(factor[:, start:stop], factor[:, stop : band.size], check_finite=False)
