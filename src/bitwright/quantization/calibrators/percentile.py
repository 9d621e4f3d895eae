"""The calibrator that keeps a stream's most extreme values, and so knows its percentiles."""

import math
from typing import Any, Self

import numpy as np

from bitwright.errors import BitwrightError
from bitwright.quantization.calibrators.histogram import HistogramCalibrator
from bitwright.quantization.clipping import DEFAULT_PERCENTILE
from bitwright.quantization.inputs import as_floats
from bitwright.quantization.percentiles import in_memory_order, interpolate, neighbouring_ranks

_MOST_ARRAYS = 1024


class PercentileCalibrator(HistogramCalibrator):
    """Clips at `numpy.percentile` of all values seen, from the `capacity` highest and lowest.

    Once more than that lie beyond the percentile, `is_exact` turns false and the histogram
    answers, to within 0.8%.
    """

    def __init__(self, percentile: float = DEFAULT_PERCENTILE, capacity: int = 1 << 18) -> None:
        super().__init__("percentile", percentile)
        if capacity < 1:
            raise BitwrightError(f"capacity must be at least 1, not {capacity}")
        self.capacity = capacity
        self._tails = _Tail(1, capacity), _Tail(-1, capacity)

    @property
    def is_exact(self) -> bool:
        (rank, _), _ = neighbouring_ranks(self.count, [self.percentile])
        return min(self.count - rank + 1, self.count) <= self.capacity

    def update(self, batch: Any) -> Self:
        array = as_floats(batch)
        super().update(array)
        # For a large batch, the histogram tells beforehand which few values can matter.
        histogram = self.histogram() if array.size > self.capacity else None
        for tail in self._tails if array.size else ():
            tail.add(in_memory_order(array), histogram)
        return self

    def _merge(self, other: Self) -> None:
        if other.capacity != self.capacity:
            raise BitwrightError(f"cannot merge capacity {other.capacity} into {self.capacity}")
        super()._merge(other)
        for ours, theirs in zip(self._tails, other._tails, strict=True):
            ours.add(theirs.sign * theirs.largest(self.capacity)[None])

    def _percentiles(self, percents: list[float], magnitudes: bool) -> np.ndarray:
        if not self.is_exact:
            return super()._percentiles(percents, magnitudes)
        ranks, fractions = neighbouring_ranks(self.count, percents)
        from_top = [self.count - 1 - rank for rank in ranks]
        needed = 1 + max(from_top if magnitudes else map(min, ranks, from_top))
        highest, lowest = (np.sort(tail.largest(needed))[::-1] for tail in self._tails)
        if magnitudes:  # Each value is positive in one tail at most.
            highest = np.sort(np.concatenate([highest, lowest]).clip(0))[::-1]
        ranked = [
            highest[depth] if magnitudes or depth < rank else -lowest[rank]
            for rank, depth in zip(ranks, from_top, strict=True)
        ]
        return interpolate(np.array(ranked), fractions)


class _Tail:
    """The `capacity` largest of `sign` · x: a value no higher than `floor` cannot be among them."""

    def __init__(self, sign: int, capacity: int) -> None:
        self.sign, self._capacity, self._floor = sign, capacity, -math.inf
        self._kept, self._size = [np.empty(0, np.float32)], 0

    def add(
        self, matrix: np.ndarray, histogram: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        """The `histogram` is of all values so far, these included."""
        from bitwright.kernels.pieces import cut
        from bitwright.kernels.selection import bracket

        # Else piece by piece, so that a large batch is not copied whole before there is a floor.
        few_pass = histogram is not None and self._raise_floor(*histogram) <= 2 * self._capacity
        for band in [matrix] if few_pass else [piece.of(matrix) for piece in cut(matrix.shape)]:
            low, high = sorted([self.sign * self._floor, self.sign * math.inf])
            for piece in bracket(band, low, high):
                self._kept.append(np.multiply(piece.between, self.sign, dtype=np.float32))
                self._size += piece.between.size
            if self._size >= 2 * self._capacity or len(self._kept) > _MOST_ARRAYS:
                self._compact()

    def largest(self, count: int) -> np.ndarray:
        """Up to `count` values, the least of them first if there are that many."""
        values = np.concatenate(self._kept)
        if values.size >= count:
            values.partition(-count)
        return values[-count:].copy()

    def _raise_floor(self, counts: np.ndarray, edges: np.ndarray) -> int:
        """To just under the bins that hold the `capacity` largest. Returns how many they hold."""
        inward = np.s_[:: -self.sign]
        beyond = counts[inward].cumsum()
        last = np.searchsorted(beyond, self._capacity)
        edge = np.float32(self.sign * edges[inward][last + 1])
        with np.errstate(over="ignore"):
            self._floor = max(self._floor, float(np.nextafter(edge, np.float32(-np.inf))))
        return int(beyond[last])

    def _compact(self) -> None:
        values = self.largest(self._capacity)
        if values.size == self._capacity:
            self._floor = max(self._floor, float(values[0]))
        self._kept, self._size = [values], values.size
