"""A calibrated scale, and the float round trip."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from bitwright.errors import FormatError, TensorError
from bitwright.formats import Format, as_format
from bitwright.formats.grids import Table
from bitwright.quantization.arrays import quantize
from bitwright.quantization.clipping import require_one_scale
from bitwright.quantization.inputs import as_floats, as_torch
from bitwright.quantization.tensor import QuantizedTensor


def require_fixed_grid(format: Format) -> None:
    require_one_scale(format)
    if isinstance(format.grid, Table) and not format.grid.values:
        raise FormatError(f"{format} fits its levels to each tensor; use Format.codebook")


@dataclass(frozen=True)
class QuantizationParameters:
    """A format with one scale, set to cover `low` to `high`. Values beyond saturate."""

    format: Format | str
    low: float
    high: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", as_format(self.format))
        require_fixed_grid(self._sample.format)

    @property
    def scale(self) -> float:
        return float(self._sample.steps()[0, 0])

    @property
    def zero_point(self) -> int:
        """The code that stands for 0 in an asymmetric format; otherwise 0."""
        stored = self._sample.zero_points
        return 0 if stored is None else int(stored[0, 0])

    def quantize(self, values: Any) -> QuantizedTensor:
        return quantize(values, self.format, "minmax", clip=(self.low, self.high))

    def fake_quantize(self, values: Any) -> Any:
        return fake_quantize(values, self)

    def to_dict(self) -> dict[str, Any]:
        """The arguments that make this record again."""
        return {"format": str(self.format), "low": self.low, "high": self.high}

    @cached_property
    def _sample(self) -> QuantizedTensor:
        return self.quantize(np.zeros(1, np.float32))


def fake_quantize(
    values: Any,
    format: Format | str | QuantizationParameters = "int8",
    method: str | None = None,
    **options: Any,
) -> Any:
    """`values` after `quantize` and back, in their own dtype.

    A torch tensor comes back as one, without a gradient.
    """
    array = as_floats(values)
    if not isinstance(format, QuantizationParameters):
        stored = quantize(array, format, method, **options)
    elif method or options:
        raise FormatError(
            "calibrated parameters already have a scale, and take no method or option"
        )
    else:
        stored = format.quantize(array)
    try:
        rounded = stored.dequantize(array.dtype)
    except TensorError:  # The level nearest to a type's largest value may lie beyond it.
        largest = float(ml_dtypes.finfo(array.dtype).max)
        rounded = np.asarray(stored.dequantize().clip(-largest, largest), array.dtype)
    torch = sys.modules.get("torch")
    return as_torch(rounded) if torch and isinstance(values, torch.Tensor) else rounded
