"""Rounding in the forward pass, with a gradient as if nothing had been rounded."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bitwright.errors import FormatError
from bitwright.formats import Format, as_format
from bitwright.quantization.calibrators import (
    MinMaxCalibrator,
    QuantizationParameters,
    fake_quantize,
)
from bitwright.quantization.calibrators.parameters import require_fixed_grid


class StraightThrough(torch.autograd.Function):
    """Gives the rounded values bit for bit, which `x + (rounded - x).detach()` does not."""

    @staticmethod
    def forward(
        context: Any,
        values: Tensor,
        round_on_cpu: Callable[[Tensor], Tensor],
        passes: Tensor | None,
    ) -> Tensor:
        context.passes = passes
        return round_on_cpu(values.detach().cpu()).to(values.device).contiguous().detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient if context.passes is None else gradient.where(context.passes, 0), None, None


def straight_through(
    values: Tensor,
    format: Format | str | QuantizationParameters = "int8",
    method: str | None = None,
    *,
    clamped: bool = False,
    **options: Any,
) -> Tensor:
    """`fake_quantize` with a gradient. `clamped` zeroes it outside a calibrated range."""
    passes = None
    if clamped:
        if not isinstance(format, QuantizationParameters):
            raise FormatError("a clamped gradient needs a range: pass QuantizationParameters")
        low, high = min(format.low, 0), max(format.high, 0)
        if as_format(format.format).symmetric:
            low, high = min(low, -high), max(high, -low)
        passes = (values >= low) & (values <= high)
    rounding = partial(fake_quantize, format=format, method=method, **options)
    return StraightThrough.apply(values, rounding, passes)


class FakeQuantize(nn.Module):
    """Rounds activations with one scale, which its first input sets unless `calibrate` has."""

    def __init__(self, format: Format | str = "int8", *, clamped: bool = False) -> None:
        super().__init__()
        self.format, self.clamped = as_format(format), clamped
        require_fixed_grid(self.format)
        self.calibrated: QuantizationParameters | None = None

    def calibrate(self, values: Tensor) -> QuantizationParameters:
        calibrator = MinMaxCalibrator()
        calibrator.update(values.detach().cpu())
        self.calibrated = calibrator.parameters(self.format)
        return self.calibrated

    def forward(self, values: Tensor) -> Tensor:
        parameters = self.calibrated or self.calibrate(values)
        return straight_through(values, parameters, clamped=self.clamped)

    def get_extra_state(self) -> Tensor:
        """The range, as a tensor so that safetensors can save it too."""
        ends = (self.calibrated.low, self.calibrated.high) if self.calibrated else ()
        return torch.tensor(ends, dtype=torch.float64)

    def set_extra_state(self, ends: Tensor) -> None:
        self.calibrated = QuantizationParameters(self.format, *ends.tolist()) if len(ends) else None

    def extra_repr(self) -> str:
        return f"{self.format}, clamped={self.clamped}"
