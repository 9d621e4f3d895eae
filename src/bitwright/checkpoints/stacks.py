"""Packed experts that a model stores as (experts, in, out)."""

import numpy as np
from numpy.typing import DTypeLike

from bitwright.quantization import ErrorStats, QuantizedTensor


class _TransposedStack(QuantizedTensor):
    """Each matrix is transposed, where `QuantizedTensor.T` would reverse all the axes."""

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-2], self.shape[-1], self.shape[-2])

    @property
    def T(self) -> QuantizedTensor:
        return QuantizedTensor(self.format, self.stored_shape, self.parts)

    def dequantize(self, dtype: DTypeLike = np.float32) -> np.ndarray:
        return self.T.dequantize(dtype).swapaxes(-1, -2)

    def error_from(self, original: np.ndarray, outlier_threshold: float) -> ErrorStats:
        return self.T.error_from(original.swapaxes(-1, -2), outlier_threshold)


def transposed_stack(packed: QuantizedTensor) -> QuantizedTensor:
    """The same bytes, seen with the last two axes swapped."""
    *stack, rows, columns = packed.shape
    if not stack:
        return packed.T
    return _TransposedStack(packed.format, (*stack, columns, rows), packed.parts, transposed=True)
