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
_KEPT_FOR_EACH_NEEDED = 3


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
        self._tails = _Tails(capacity)

    @property
    def is_exact(self) -> bool:
        (rank, _), _ = neighbouring_ranks(self.count, [self.percentile])
        return min(self.count - rank + 1, self.count) <= self.capacity

    def update(self, batch: Any) -> Self:
        array = as_floats(batch)
        super().update(array)
        # For a large batch, the histogram tells beforehand which few values can matter.
        histogram = self.histogram() if array.size > self.capacity else None
        if array.size:
            self._tails.add(in_memory_order(array), histogram)
        return self

    def _merge(self, other: Self) -> None:
        if other.capacity != self.capacity:
            raise BitwrightError(f"cannot merge capacity {other.capacity} into {self.capacity}")
        super()._merge(other)
        self._tails.add(np.concatenate(other._tails.kept)[None])

    def _percentiles(self, percents: list[float], magnitudes: bool) -> np.ndarray:
        if not self.is_exact:
            return super()._percentiles(percents, magnitudes)
        ranks, fractions = neighbouring_ranks(self.count, percents)
        size = self._tails.size
        # What was not kept lay between the tails, or among the smaller magnitudes.
        places = [
            rank if rank < self.capacity and not magnitudes else rank - (self.count - size)
            for rank in ranks
        ]
        return interpolate(self._tails.at(places, magnitudes), fractions)


class _Tails:
    """Values that include the `capacity` lowest and highest. No more from `low` to `high` can."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._low, self._high = capacity, math.inf, -math.inf
        self.kept, self.size = list[np.ndarray](), 0

    def add(
        self, matrix: np.ndarray, histogram: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        """The `histogram` is of all values so far, these included."""
        from bitwright.kernels.filters import outside
        from bitwright.kernels.pieces import cut

        most = _KEPT_FOR_EACH_NEEDED * 2 * self._capacity
        # Else piece by piece, so that a large batch is not copied whole before there are limits.
        few_pass = histogram is not None and self._narrow(*histogram) <= most
        for band in [matrix] if few_pass else [piece.of(matrix) for piece in cut(matrix.shape)]:
            found = outside(band, self._low, self._high)
            self.kept += found
            self.size += sum(values.size for values in found)
            if self.size >= most or len(self.kept) > _MOST_ARRAYS:
                self._compact()

    def at(self, places: list[int], magnitudes: bool) -> np.ndarray:
        """The values at these places, were those that are kept sorted."""
        from bitwright.kernels.selection import select

        arrays = self.kept if self.size > self._capacity else [np.concatenate(self.kept)]
        ranked = select([each[None] for each in arrays], self.size, places, magnitudes)
        assert ranked is not None
        return np.array([each.value for each in ranked], np.float32)

    def _narrow(self, counts: np.ndarray, edges: np.ndarray) -> int:
        """To just inside the bins that hold the tails. Returns how many values those hold."""
        up_to = counts.cumsum()
        last = up_to.searchsorted(self._capacity)
        first = up_to.searchsorted(up_to[-1] - self._capacity, "right")
        with np.errstate(over="ignore"):
            ends = np.nextafter(edges[[last + 1, first]], [np.inf, -np.inf], dtype=np.float32)
        self._low, self._high = min(self._low, float(ends[0])), max(self._high, float(ends[1]))
        return int(up_to[last] + up_to[-1] - up_to[first] + counts[first])

    def _compact(self) -> None:
        values, capacity = np.concatenate(self.kept), self._capacity
        if values.size > 2 * capacity:
            values.partition(capacity - 1)
            values[capacity:].partition(-capacity)
            self._low = min(self._low, float(values[capacity - 1]))
            self._high = max(self._high, float(values[-capacity]))
            values = np.concatenate([values[:capacity], values[-capacity:]])
        self.kept, self.size = [values], values.size
