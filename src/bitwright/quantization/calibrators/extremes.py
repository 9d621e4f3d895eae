"""Calibrators that need only each batch's lowest and highest value."""

from typing import Self

import numpy as np

from bitwright.errors import BitwrightError
from bitwright.formats import Format
from bitwright.quantization.calibrators.base import Calibrator


class MinMaxCalibrator(Calibrator):
    """Covers every value seen."""

    def _merge(self, other: Self) -> None:
        pass

    def _range(self, format: Format) -> tuple[float, float]:
        return self.minimum, self.maximum


class MovingAverageCalibrator(Calibrator):
    """Starts at the first batch's range, and moves `momentum` of the way to each later one's."""

    def __init__(self, momentum: float = 0.01) -> None:
        super().__init__()
        if not 0 < momentum <= 1:
            raise BitwrightError(f"momentum must be above 0 and at most 1, not {momentum}")
        self.momentum = momentum
        self._first = self._average = np.zeros(2)

    def _take_in(self, matrix: np.ndarray) -> tuple[bool, float, float]:
        finite, low, high = super()._take_in(matrix)
        if finite:
            self._append(np.array([low, high]), np.array([low, high]), 1)
        return finite, low, high

    def _merge(self, other: Self) -> None:
        if other.momentum != self.momentum:
            raise BitwrightError(f"cannot merge momentum {other.momentum} into {self.momentum}")
        self._append(other._first, other._average, other.batches)

    def _append(self, first: np.ndarray, average: np.ndarray, batches: int) -> None:
        """The later batches began from their `first`. Put our average in its place."""
        if self.batches:
            self._average = average + (1 - self.momentum) ** batches * (self._average - first)
        else:
            self._first, self._average = first, average

    def _range(self, format: Format) -> tuple[float, float]:
        low, high = np.sort(self._average.clip(self.minimum, self.maximum))  # Against rounding.
        return low, high
