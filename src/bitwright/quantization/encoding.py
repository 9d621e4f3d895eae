"""Encodes one matrix: first what the whole tensor shares, then any range of its rows."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from bitwright.errors import FormatError
from bitwright.formats import Format
from bitwright.formats.format import DOUBLE_QUANTIZATION_SPAN
from bitwright.formats.grids import F32, Integers, Minifloat, Table
from bitwright.quantization.backend import kernels
from bitwright.quantization.codebooks import codebook_for
from bitwright.quantization.error_stats import ErrorStats
from bitwright.quantization.tensor import QuantizedTensor

Parts = dict[str, np.ndarray]
Fit = Literal["minmax", "mse", "given"]

#: Errors above this count as outliers unless a caller says otherwise.
OUTLIER_THRESHOLD = 0.1
_SEARCHED_DIRECTLY = 1 << 16  # A larger tensor's one scale is searched on its histogram.
_HISTOGRAM_BINS = 1 << 14
_IMPORTANCE_FLOOR = 1e-9  # Columns of no importance are still fitted where that costs nothing.


class NotFinite(Exception):
    """A value, or its scale, is NaN or infinite. The caller has what is needed to say where."""


@dataclass
class Encoding:
    """`chosen` holds the parts that are settled before the rows are encoded.

    Where a method has already rounded `matrix`, errors are measured against `original`.
    """

    matrix: np.ndarray
    format: Format
    fit: Fit
    importance: np.ndarray | None = None
    chosen: Parts = field(default_factory=dict)
    original: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def prepare(
        cls, matrix: np.ndarray, format: Format, fit: Fit, importance: np.ndarray | None = None
    ) -> "Encoding":
        self = cls(matrix, format, fit, importance)
        if format.plain_dtype is not None:
            return self
        if isinstance(format.grid, Table) and format.grid.stored:
            self.chosen["codebook"] = codebook_for(matrix, format, importance)
        if format.super_scale in ("span", "tensor") and matrix.size:
            self.chosen["super_scales"] = self._super_scales()
        if format.granularity == "tensor" and matrix.size and not self._is_one_short_run():
            return self._with_tensor_scale()
        return self

    def with_ranges(self, ranges: np.ndarray) -> "Encoding":
        """Scale each group to its row of `ranges`, (low, high), and clip what lies outside."""
        rows, columns = self.matrix.shape
        one_group_a_row = replace(self.format, granularity="channel", group_size=0, axis=0)
        if self.format.layout or self.format.super_scale == "tensor":
            raise FormatError(f"{self.format} takes no clipping range; use minmax or mse")
        ends = Encoding(ranges.reshape(-1, 2), one_group_a_row, "minmax", chosen=self._codebook())
        if self.format.super_scale:
            ends.chosen["super_scales"] = ends._super_scales()
        layout = self.format.matrix_parts(rows, columns)
        return self._given(ends.parameters(), layout["scales"].shape)

    def parameters(self) -> Parts:
        """Every part but the codes."""
        parts = self._allocate(0, len(self.matrix))
        del parts["data"]
        self._run(self.matrix, parts)
        return parts

    def tensor(self, shape: tuple[int, ...]) -> QuantizedTensor:
        """The whole encoding, as a tensor of the shape that the matrix was made from."""
        parts, _ = self.encode(0, len(self.matrix))
        parts["data"] = parts["data"].reshape(self.format.parts(shape)["data"].shape)
        return QuantizedTensor(self.format, shape, parts, notes=self.notes)

    def encode(
        self, top: int, bottom: int, measuring: bool = False
    ) -> tuple[Parts, ErrorStats | None]:
        """The parts of these rows, with those that the tensor shares."""
        parts = self._allocate(top, bottom)
        rows = self.matrix if bottom - top == len(self.matrix) else self.matrix[top:bottom]
        if measuring and self.original is not None:
            self._run(rows, parts)
            return parts, _difference(self.original[top:bottom], rows, OUTLIER_THRESHOLD)
        return parts, self._run(rows, parts, OUTLIER_THRESHOLD if measuring else -1.0)

    def measure(self, threshold: float = OUTLIER_THRESHOLD, weighted: bool = False) -> ErrorStats:
        """The error of the encoding, with squares `weighted` by importance, storing nothing."""
        scales = None
        if weighted and self.importance is not None:
            scales = np.sqrt(self.importance).astype(np.float32)
        if self.original is not None:
            factors = np.float32(1) if scales is None else scales
            return _difference(self.original * factors, self.matrix * factors, threshold)
        return self._run(self.matrix, self.chosen, threshold, scales) or ErrorStats()

    def _allocate(self, top: int, bottom: int) -> Parts:
        format, columns = self.format, self.matrix.shape[1]
        layout = format.matrix_parts(bottom - top, columns)
        allocate = np.empty if self.matrix.size else np.zeros
        parts = {name: allocate(shape, dtype) for name, (dtype, shape) in layout.items()}
        for name, part in self.chosen.items():
            if name in format.shared_parts:
                parts[name] = part
            elif name == "super_scales":
                first = top * format.groups_per_row(columns) // DOUBLE_QUANTIZATION_SPAN
                parts[name] = part[first : first + parts[name].size]
            else:
                parts[name] = part[top:bottom]
        return parts

    def _run(
        self,
        rows: np.ndarray,
        parts: Parts,
        threshold: float = -1.0,
        error_scales: np.ndarray | None = None,
    ) -> ErrorStats | None:
        format, importance = self.format, self.importance
        if not rows.size:
            return ErrorStats()
        if format.granularity == "tensor" and self.fit != "given" and format.plain_dtype is None:
            rows = rows.reshape(1, -1)
        if importance is not None and self.fit == "mse":
            if importance.size != rows.shape[1]:
                importance = np.resize(importance, rows.shape[1])
            importance = _normalized(importance, format)
            if importance.min() == 1:  # Equal weights get the very search that none do.
                importance = None
        finite, sums = kernels.encode(
            rows, format, self.fit, parts, importance, threshold, error_scales
        )
        if not finite:
            raise NotFinite
        return ErrorStats.from_pieces(rows.size, sums) if threshold >= 0 else None

    def _is_one_short_run(self) -> bool:
        rows, columns = self.matrix.shape
        no_padding = rows == 1 or columns * self.format.bits % 8 == 0
        return no_padding and rows * columns <= _SEARCHED_DIRECTLY

    def _codebook(self) -> Parts:
        return {name: part for name, part in self.chosen.items() if name == "codebook"}

    def _given(self, parts: Parts, groups: tuple[int, ...] = (1, 1)) -> "Encoding":
        shaped = {
            name: part.reshape(groups) if part.ndim == 2 else part for name, part in parts.items()
        }
        return replace(self, fit="given", chosen=shaped)

    def _range(self) -> tuple[float, float]:
        finite, low, high = kernels.value_range(self.matrix)
        if not finite:
            raise NotFinite
        return low, high

    def _super_scales(self) -> np.ndarray:
        """So large that the top code of the scale type stands for the largest scale."""
        grid, kind = self.format.grid, self.format.scale_type
        assert isinstance(kind, Integers | Minifloat)
        if self.format.super_scale == "tensor":
            assert isinstance(grid, Minifloat)
            largest = np.abs(np.array(self._range(), np.float32)).max(keepdims=True)
            return largest / np.float32(kind.high * grid.high)
        exact = replace(self.format, scale_type=F32, super_scale=None)
        scales = Encoding.prepare(self.matrix, exact, "minmax", self.importance).parameters()
        starts = np.arange(0, scales["scales"].size, DOUBLE_QUANTIZATION_SPAN)
        return np.maximum.reduceat(scales["scales"].ravel(), starts) / np.float32(kind.high)

    def _with_tensor_scale(self) -> "Encoding":
        """Choose the one scale on a single row that stands in for the tensor."""
        if self.matrix.size <= _SEARCHED_DIRECTLY:
            return self._given(self.parameters())
        low, high = self._range()
        ends = replace(self, matrix=np.array([[low, high]]), fit="minmax", importance=None)
        spanning = self._given(ends.parameters())
        if self.fit == "minmax":
            return spanning
        weights = None if self.importance is None else _normalized(self.importance, self.format)
        _, counts = kernels.histogram(self.matrix, low, high, _HISTOGRAM_BINS, weights)
        centres = np.linspace(low, high, 2 * _HISTOGRAM_BINS + 1)[1::2]
        searched = self._given(replace(self, matrix=centres[None], importance=counts).parameters())
        # Bins blur the error, so the real values have the last word.
        return min(spanning, searched, key=lambda e: e.measure(weighted=True).squared_error)


def _difference(original: np.ndarray, rounded: np.ndarray, threshold: float) -> ErrorStats:
    return ErrorStats.from_pieces(original.size, kernels.error_sums(original, rounded, threshold))


def _normalized(importance: np.ndarray, format: Format) -> np.ndarray:
    """Scaled to a largest value of 1 among the columns that are fitted together."""
    size = format.layout.size if format.layout else format.group_size or importance.size
    largest = np.maximum.reduceat(importance, np.arange(0, importance.size, size))
    largest = largest.repeat(size)[: importance.size]
    ratios = np.divide(importance, largest, out=np.ones_like(importance), where=largest > 0)
    return np.maximum(ratios, _IMPORTANCE_FLOOR).astype(np.float32)
