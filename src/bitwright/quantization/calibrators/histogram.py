"""The calibrator that counts every value, and chooses a range from the counts."""

from typing import Self

import numpy as np

from bitwright.errors import FormatError
from bitwright.formats import Format
from bitwright.quantization.calibrators.base import Calibrator
from bitwright.quantization.calibrators.least_error import least_error_range
from bitwright.quantization.clipping import (
    DEFAULT_PERCENTILE,
    checked_percentile,
    clipped_percents,
    entropy_range,
    is_too_few_for_entropy,
    require_clipping,
)

_METHODS = ("mse", "entropy", "percentile")
_PER_SIGN = 1 << 15
_FINITE = 0x7F80  # The top 16 bits of infinity.
_SEARCHED_BINS = 1 << 14


class HistogramCalibrator(Calibrator):
    """Clips where the histogram's squared error (`mse`) or `entropy` is least, or at a percentile.

    Bins are fixed, 128 to each power of two, so no count is ever moved: neither the order of the
    batches nor a late outlier blurs the result.
    """

    def __init__(self, method: str = "mse", percentile: float | None = None) -> None:
        from bitwright.kernels.float_bins import SLOTS

        super().__init__()
        if method not in _METHODS:
            raise FormatError(f"unknown method {method!r}; use {', '.join(_METHODS)}")
        if percentile is not None and method != "percentile":
            raise FormatError(f"option percentile needs method percentile, not {method}")
        self.method = method
        self.percentile = checked_percentile(
            DEFAULT_PERCENTILE if percentile is None else percentile
        )
        self._counts = np.zeros(SLOTS, np.int64)

    def histogram(self, magnitudes: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Counts and edges, as `numpy.histogram` gives them. Zeros have a bin of no width."""
        self._require_values()
        positive, negative = self._counts[:_FINITE], self._counts[_PER_SIGN:][:_FINITE]
        zeros = self._counts[2 * _PER_SIGN :].sum(keepdims=True)
        stop = (int(np.float32(abs(self._reach)).view(np.uint32)) >> 16) + 1
        start = int(np.logical_or(positive[:stop], negative[:stop]).argmax())
        outward = (np.arange(start, stop + 1, dtype=np.uint32) << 16).view(np.float32).astype(float)
        if start:  # One bin stands for the thousands of empty ones next to 0.
            start, outward = start - 1, np.append(0, outward)
        positive, negative = positive[start:stop], negative[start:stop]
        if magnitudes:
            counts = np.concatenate([zeros, positive + negative])
            edges = np.append(0, outward).clip(max(self.minimum, -self.maximum, 0), self._reach)
        else:
            counts = np.concatenate([negative[::-1], zeros, positive])
            edges = np.append(-outward[::-1], outward).clip(self.minimum, self.maximum)
        first, last = np.flatnonzero(counts > 0)[[0, -1]]
        return counts[first : last + 1], edges[first : last + 2]

    @property
    def _reach(self) -> float:
        return max(-self.minimum, self.maximum)

    def _take_in(self, matrix: np.ndarray) -> tuple[bool, float, float]:
        from bitwright.kernels.float_bins import add_counts

        return add_counts(matrix, self._counts)

    def _merge(self, other: Self) -> None:
        self._counts += other._counts

    def _range(self, format: Format) -> tuple[float, float]:
        from bitwright.kernels.divergence import BINS

        require_clipping(format, self.method)
        if self.method == "mse":
            edges = np.linspace(self.minimum, self.maximum, _SEARCHED_BINS + 1)
            counts = self._recounted(edges, magnitudes=False)
            return least_error_range(counts, self.minimum, self.maximum, format)
        if self.method == "entropy":
            if is_too_few_for_entropy(self.count, format):
                return self.minimum, self.maximum
            counts = self._recounted(np.linspace(0, self._reach, BINS + 1), magnitudes=True)
            return entropy_range(counts, self.minimum, self.maximum, format)
        ends = self._percentiles(clipped_percents(format, self.percentile), format.symmetric)
        if not ends.any():  # Nearly every value is 0, and clipping would erase the rest.
            return self.minimum, self.maximum
        return -ends[0] if format.symmetric else ends[0], ends[-1]

    def _percentiles(self, percents: list[float], magnitudes: bool) -> np.ndarray:
        counts, edges = self.histogram(magnitudes)
        up_to, wanted = counts.cumsum(), np.array(percents) / 100 * self.count
        bins = np.searchsorted(up_to, wanted)
        return edges[bins + 1] - (up_to[bins] - wanted) / counts[bins] * np.diff(edges)[bins]

    def _recounted(self, new_edges: np.ndarray, magnitudes: bool) -> np.ndarray:
        """Whole counts in other bins that span all values, taking each of ours as evenly filled."""
        counts, edges = self.histogram(magnitudes)
        below = np.interp(new_edges[1:-1], edges, np.append(0, counts.cumsum())).round()
        return np.diff(below, prepend=0, append=self.count)
