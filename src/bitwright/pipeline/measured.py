"""Which tensors can be calibrated, and what calibrating one came to."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bitwright.analysis.results import TensorResult
from bitwright.checkpoints.container import PlannedTensor
from bitwright.pipeline.report import CompressionReport

_ROWS_AT_ONCE = 4096


class Outcome(NamedTuple):
    output_error: float | None = None
    notes: tuple[str, ...] = ()

    @staticmethod
    def uncalibrated(planned: PlannedTensor) -> "Outcome":
        is_rounded = planned.format is not None and planned.format.plain_dtype is None
        if not is_rounded or planned.source.role == "embedding":  # A table has no inputs.
            return Outcome()
        return Outcome(None, ("rounded without calibration, as its inputs were not measured",))

    def added_to(self, result: TensorResult) -> TensorResult:
        reasons = "; ".join(filter(None, [result.fallback, *self.notes]))
        return replace(result, output_error=self.output_error, fallback=reasons or None)


def with_outcomes(report: CompressionReport, outcomes: Iterable[Outcome]) -> CompressionReport:
    return replace(report, tensors=tuple(map(Outcome.added_to, outcomes, report.tensors)))


def takes_feedback(planned: PlannedTensor) -> bool:
    """Whether it is rounded, as a matrix whose rows are outputs."""
    format = planned.format
    return bool(format and format.plain_dtype is None and not format.axis and planned.source.size)


def output_error(weights: np.ndarray, rounded: np.ndarray, gram: np.ndarray) -> float:
    """‖(W − Ŵ)Xᵀ‖ / ‖WXᵀ‖ for the inputs X whose Gram matrix this is."""
    from scipy.linalg.blas import strmm

    # The matrix is symmetric, so one triangle with half the diagonal gives half of each sum.
    half = np.divide(gram, gram.diagonal().max() or 1, dtype=np.float32, order="C")
    half.flat[:: len(half) + 1] /= 2

    def energy(rows: np.ndarray) -> float:
        return float(np.einsum("ij,ji->i", rows, strmm(1, half.T, rows.T)).sum(dtype=np.float64))

    error = signal = 0.0
    for top in range(0, len(weights), _ROWS_AT_ONCE):
        rows = weights[top : top + _ROWS_AT_ONCE].astype(np.float32, copy=False)
        error += energy(rows - rounded[top : top + _ROWS_AT_ONCE])
        signal += energy(rows)
    return (max(error, 0) / signal) ** 0.5 if signal > 0 else 0.0
