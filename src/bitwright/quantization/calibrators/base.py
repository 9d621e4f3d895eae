"""What calibrators share: checking batches, counting them, and the range of all values."""

import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from bitwright.errors import BitwrightError
from bitwright.formats import Format, as_format
from bitwright.quantization.backend import kernels
from bitwright.quantization.calibrators.parameters import QuantizationParameters, require_fixed_grid
from bitwright.quantization.inputs import as_floats, unusable_error
from bitwright.quantization.percentiles import in_memory_order


class Calibrator(ABC):
    """Has seen `count` values in `batches` batches, from `minimum` to `maximum`."""

    def __init__(self) -> None:
        self.count = self.batches = 0
        self.minimum, self.maximum = math.inf, -math.inf

    def update(self, batch: Any) -> Self:
        """Take in values of any shape. A batch with NaN or infinity raises, and changes nothing."""
        array = as_floats(batch)
        if array.size:
            finite, low, high = self._take_in(in_memory_order(array))
            if not finite:
                raise unusable_error(array)
            self._count(array.size, 1, low, high)
        return self

    def merge(self, other: Self) -> Self:
        """Take in all that `other` has seen, as if it came after this one's batches."""
        if type(other) is not type(self):
            raise BitwrightError(
                f"cannot merge a {type(other).__name__} into a {type(self).__name__}"
            )
        if other.count:
            self._merge(other)
            self._count(other.count, other.batches, other.minimum, other.maximum)
        return self

    def parameters(self, format: Format | str = "int8") -> QuantizationParameters:
        """The scale and zero point for a format with one scale, such as `int8-asym` or `fp8`."""
        format = as_format(format)
        require_fixed_grid(format)
        self._require_values()
        low, high = self._range(format)
        return QuantizationParameters(format, float(low), float(high))

    def __repr__(self) -> str:
        seen = f", minimum={self.minimum:.6g}, maximum={self.maximum:.6g}" if self.count else ""
        return f"{type(self).__name__}(count={self.count}{seen})"

    def _require_values(self) -> None:
        if not self.count:
            raise BitwrightError("the calibrator has seen no values; call update first")

    def _count(self, count: int, batches: int, low: float, high: float) -> None:
        self.count, self.batches = self.count + count, self.batches + batches
        self.minimum, self.maximum = min(self.minimum, low), max(self.maximum, high)

    def _take_in(self, matrix: np.ndarray) -> tuple[bool, float, float]:
        """Whether all values are finite, and their range. If they are not, change nothing."""
        return kernels.value_range(matrix)

    @abstractmethod
    def _merge(self, other: Self) -> None: ...

    @abstractmethod
    def _range(self, format: Format) -> tuple[float, float]: ...
