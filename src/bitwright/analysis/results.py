"""The size and error of tensors in a format, one by one and in total."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bitwright.analysis.display import Table, shape_text
from bitwright.analysis.tradeoffs import gaussian_bound_db
from bitwright.checkpoints.container import PlannedTensor
from bitwright.formats.format import Shape
from bitwright.quantization import ErrorStats
from bitwright.sizes import size_text


@dataclass(frozen=True)
class TensorResult:
    name: str
    shape: Shape
    format: str
    nbytes: int
    #: None where nothing was encoded: the tensor stayed as it was, or the run was dry.
    error: ErrorStats | None = None
    #: Why it did not get the format that was asked for.
    fallback: str | None = None
    #: If it was calibrated: the relative error that rounding adds to the layer's outputs.
    output_error: float | None = None

    @staticmethod
    def of(planned: PlannedTensor, error: ErrorStats | None) -> "TensorResult":
        format = planned.format.name if planned.format else planned.source.type_name
        return TensorResult(
            planned.name, planned.source.shape, format, planned.nbytes, error, planned.fallback
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.nbytes / self.size if self.size else 0.0

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "shape": list(self.shape),
            "format": self.format,
            "nbytes": self.nbytes,
            "bits_per_weight": self.bits_per_weight,
            "fallback": self.fallback,
            **({} if self.output_error is None else {"output_error": self.output_error}),
            **(self.error.to_dict() if self.error else {}),
        }


@dataclass(frozen=True)
class FormatResult:
    """Size counts every tensor; error, those that were encoded."""

    format: str
    tensors: tuple[TensorResult, ...]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    @property
    def num_parameters(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.nbytes / max(1, self.num_parameters)

    @cached_property
    def error(self) -> ErrorStats:
        return sum((tensor.error for tensor in self.tensors if tensor.error), ErrorStats())

    @property
    def sqnr_db(self) -> float:
        return self.error.sqnr_db

    @property
    def mse(self) -> float:
        return self.error.mse

    @property
    def bound_gap_db(self) -> float:
        """How far the SQNR lies under the Gaussian bound, at the size of the encoded tensors."""
        bits = 8 * sum(tensor.nbytes for tensor in self.tensors if tensor.error)
        return gaussian_bound_db(bits / max(1, self.error.num_samples)) - self.sqnr_db

    @property
    def fallbacks(self) -> list[TensorResult]:
        return [tensor for tensor in self.tensors if tensor.fallback]

    def worst(self, count: int = 5) -> list[TensorResult]:
        """The tensors with the lowest SQNR, lowest first. Lossless ones are left out."""
        lossy = [(t.error.sqnr_db, t) for t in self.tensors if t.error and t.error.max_error]
        return [tensor for _, tensor in sorted(lossy, key=lambda pair: pair[0])[:count]]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": self.format,
            "nbytes": self.nbytes,
            "num_parameters": self.num_parameters,
            "bits_per_weight": self.bits_per_weight,
            **(self.error.to_dict() if self.error.num_samples else {}),
            "bound_gap_db": self.bound_gap_db,
            "tensors": [tensor.to_dict() for tensor in self.tensors],
        }


def tensor_table(heading: str, tensors: Iterable[TensorResult]) -> Table:
    tensors = list(tensors)
    rows = [
        (
            tensor.name,
            shape_text(tensor.shape),
            tensor.format,
            size_text(tensor.nbytes),
            f"{tensor.bits_per_weight:.2f}",
            f"{tensor.error.sqnr_db:.2f}" if tensor.error else "",
            "" if tensor.output_error is None else f"{tensor.output_error:.2%}",
        )
        for tensor in tensors
    ]
    headings = heading, "shape", "format", "size", "bits/weight", "SQNR dB", "output error"
    shown = None if any(tensor.output_error is not None for tensor in tensors) else -1
    return Table(headings[:shown], [row[:shown] for row in rows], "lllrrrr"[:shown])


def format_table(tensors: Iterable[tuple[str, int, int]]) -> Table:
    """Totals by format, largest first, from each tensor's format, parameters and bytes."""
    totals: dict[str, tuple[int, int, int]] = defaultdict(lambda: (0, 0, 0))
    for format, size, nbytes in tensors:
        count, parameters, total = totals[format]
        totals[format] = count + 1, parameters + size, total + nbytes
    rows = [
        (format, f"{count:,}", f"{size:,}", size_text(nbytes), f"{8 * nbytes / max(1, size):.2f}")
        for format, (count, size, nbytes) in sorted(totals.items(), key=lambda item: -item[1][2])
    ]
    return Table(("format", "tensors", "parameters", "size", "bits/weight"), rows, "lrrrr")
