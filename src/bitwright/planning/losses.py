"""What a tensor in a format is predicted to add to the model's KL divergence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bitwright.checkpoints.container import PlannedTensor
from bitwright.errors import RangeError
from bitwright.formats import Format
from bitwright.quantization import measure
from bitwright.quantization.error_feedback import pruned_mask

#: Errors are measured on evenly spaced rows that hold about this many weights.
SAMPLE = 1 << 18
_LEAST_ROWS = 64
_SHORTEST_BLOCK, _LONGEST_BLOCK = 32, 256


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """An error e in row i and column j adds `rows[i] · columns[j] · e²` to the divergence."""

    #: None stands for 1, in both.
    columns: np.ndarray | None = None
    rows: np.ndarray | None = None
    #: If given, the divergence at a relative MSE of 1, which replaces the factors' own scale.
    total: float | None = None
    #: For a head: what an error in each input costs, over the mean square weight; and their sizes.
    input_cost: float = 0.0
    input_squares: np.ndarray | None = None


def sampled_rows(planned: PlannedTensor) -> tuple[np.ndarray, slice]:
    weights = planned.weights()
    if planned.source.role == "experts":
        step = max(1, min(weights.size // SAMPLE, weights.shape[1]))
        sample, rows = weights[:, ::step].reshape(-1, weights.shape[-1]), slice(None)
    elif weights.ndim < 2:
        sample, rows = weights, slice(None)
    else:
        # An odd step visits every place within a head.
        rows = slice(None, None, min(weights.size // SAMPLE, len(weights) // _LEAST_ROWS) | 1)
        sample = weights[rows]
    return np.array(sample, np.float32, order="C"), rows


def predicted_losses(
    planned: PlannedTensor,
    formats: Sequence[Format | None],
    sensitivity: Sensitivity,
    in_llama_cpp: bool,
) -> list[float]:
    """None keeps the tensor as it is stored, and a format that it overflows loses infinitely.

    `planned` gives the layout and the method.
    """
    sample, rows = sampled_rows(planned)
    mean_square = float(np.square(sample, dtype=np.float64).mean())
    must_keep_zeros = sample.ndim == 2 and pruned_mask(sample) is not None
    columns, scale = sensitivity.columns, float(planned.source.size)
    if sensitivity.rows is not None and (largest := sensitivity.rows.max()) > 0:
        # Every format's error grows with its row, so a scaled row has the weighted error.
        sample *= np.sqrt(sensitivity.rows[rows, None] / largest).clip(min=1e-2)
        scale *= float(largest)
    if sensitivity.total is not None:
        scale = sensitivity.total / mean_square if mean_square else 0.0

    method = "mse" if sensitivity.columns is not None else planned.method

    def loss(format: Format | None) -> float:
        if format is None:
            return 0.0
        if format.plain_dtype is not None:
            return scale * measure(sample, format).mse
        values, importance = sample, columns
        if not format.fits(sample.shape):  # Its blocks run across the rows of an expert.
            values, importance = (
                np.resize(sample, sample.size + -sample.size % _LONGEST_BLOCK),
                None,
            )
        error = measure(values, format, method, importance=importance, weighted=True)
        # Such a format would undo the pruning.
        squares = error.squared_error + error.squared_signal * (
            must_keep_zeros and not format.has_exact_zero
        )
        rounding = _input_rounding(format, sensitivity) if in_llama_cpp else 0.0
        return scale * squares / values.size + mean_square * rounding

    losses = []
    for format in formats:
        try:
            losses.append(loss(format))
        except RangeError:
            losses.append(math.inf)
    return losses


def _input_rounding(format: Format, sensitivity: Sensitivity) -> float:
    """What the format's blocks cost beyond the shortest ones.

    llama.cpp rounds a layer's inputs to 8 bits, in blocks as long as those of its weights. A huge
    input then coarsens its whole block, which costs GPT-2's head more than 6-bit weights do.
    """
    if (squares := sensitivity.input_squares) is None:
        return 0.0

    def noise(block_size: int) -> float:
        blocks = squares.reshape(-1, block_size)
        return np.minimum(blocks.max(axis=1, keepdims=True) / 127**2 / 12, blocks).sum()

    return sensitivity.input_cost * float(noise(format.block_size) - noise(_SHORTEST_BLOCK))
