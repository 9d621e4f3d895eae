"""A tensor as packed bytes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bitwright.errors import TensorError
from bitwright.formats import Format
from bitwright.formats.format import DOUBLE_QUANTIZATION_SPAN
from bitwright.quantization.backend import kernels
from bitwright.quantization.error_stats import ErrorStats
from bitwright.quantization.inputs import FLOAT_DTYPES, as_matrix, unusable_error
from bitwright.sizes import size_text
from bitwright.tables import Table, shape_text

SLAB_VALUES = 1 << 24


def slab_rows(format: Format, columns: int) -> int:
    """How many rows to hold at a time. A slab never splits a run of double-quantized scales."""
    unit = DOUBLE_QUANTIZATION_SPAN if format.super_scale == "span" else 1
    return max(SLAB_VALUES // max(columns, 1) // unit, 1) * unit


def swapped(shape: tuple[int, ...]) -> tuple[int, ...]:
    """With its last two axes swapped, if it has two."""
    return (*shape[:-2], *shape[:-3:-1])


@dataclass(frozen=True, eq=False, repr=False)
class QuantizedTensor:
    """The arrays that `format.parts` lists. With `transposed`, the last two axes are swapped.

    `notes` record where the method had to depart from its usual course.
    """

    format: Format
    shape: tuple[int, ...]
    parts: Mapping[str, np.ndarray]
    transposed: bool = False
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Kernels trust these sizes.
        expected = self.format.parts(self.stored_shape)
        for name, (dtype, shape) in expected.items():
            part = self.parts.get(name)
            if part is None or part.dtype != dtype or part.shape != shape:
                found = "nothing" if part is None else f"{part.dtype} {part.shape}"
                raise TensorError(
                    f"{self.format} of shape {self.shape} needs {name} as {dtype} {shape}, "
                    f"but has {found}"
                )

    @property
    def data(self) -> np.ndarray:
        """The packed codes as uint8, a row of bytes per row. For GGUF types, ggml's blocks."""
        return self.parts["data"]

    @property
    def scales(self) -> np.ndarray | None:
        """One per group, as stored. None where they lie inside `data`."""
        return self.parts.get("scales")

    @property
    def zero_points(self) -> np.ndarray | None:
        return self.parts.get("zero_points")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.format.nbytes(self.stored_shape)

    @property
    def bits_per_weight(self) -> float:
        return self.format.bits_per_weight(self.stored_shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return swapped(self.shape) if self.transposed else self.shape

    @property
    def T(self) -> "QuantizedTensor":
        """The matrix transposed, or each matrix of a stack, sharing these bytes."""
        return replace(self, shape=swapped(self.shape), transposed=not self.transposed)

    def dequantize(self, dtype: DTypeLike = np.float32) -> np.ndarray:
        """The weights as float32, float16, bfloat16 or float64."""
        shape, axis = self.stored_shape, self.format.axis
        matrix = self._decode_rows(0, self._matrix_shape[0], dtype)
        if axis and len(shape) > 1:
            rest = list(shape)
            array = np.moveaxis(matrix.reshape(rest.pop(axis), *rest), 0, axis)
        else:
            array = matrix.reshape(shape)
        return self._turned(array)

    def dequantize_slabs(self, dtype: DTypeLike = np.float32) -> Iterator[np.ndarray]:
        """The rows of the stored matrix, a bounded number at a time."""
        rows, columns = self._matrix_shape
        height = slab_rows(self.format, columns)
        for top in range(0, rows, height):
            yield self._decode_rows(top, min(top + height, rows), dtype)

    def steps(self) -> np.ndarray:
        """Each group's full scale as float32, wherever it is stored: (rows, groups in a row)."""
        if self.format.plain_dtype is not None:
            raise TensorError(f"{self.format} has no scales")
        return self._decoder().steps_and_offsets()[0]

    def error_from(self, original: np.ndarray, outlier_threshold: float) -> ErrorStats:
        matrix = as_matrix(self._turned(original), self.format)
        if (dtype := self.format.plain_dtype) is not None:
            sums = kernels.error_sums(matrix, self.data.view(dtype), outlier_threshold)
        else:
            sums = self._decoder().error_sums(matrix, outlier_threshold)
        return ErrorStats.from_pieces(matrix.size, sums)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a QuantizedTensor cannot become an array without decoding")
        return np.asarray(self.dequantize(), dtype)

    def __repr__(self) -> str:
        return (
            f"QuantizedTensor({self.format}, shape={self.shape}, nbytes={self.nbytes}, "
            f"bits_per_weight={self.bits_per_weight:.4g})"
        )

    def _repr_html_(self) -> str:
        def row(name: str, kind: object, shape: tuple[int, ...], nbytes: int) -> list[str]:
            bits = f"{8 * nbytes / max(1, self.size):.3f}"
            return [name, str(kind), shape_text(shape), size_text(nbytes), bits]

        rows = [row(name, p.dtype, p.shape, p.nbytes) for name, p in self.parts.items()]
        rows.append(row("total", self.format, self.shape, self.nbytes))
        return Table(("part", "type", "shape", "size", "bits/weight"), rows, "lllrr").to_html()

    @property
    def _matrix_shape(self) -> tuple[int, int]:
        return self.format.matrix_shape(self.stored_shape)

    def _turned(self, array: np.ndarray) -> np.ndarray:
        return array.swapaxes(-1, -2) if self.transposed and array.ndim > 1 else array

    def _decoder(self) -> Any:
        parts = {name: np.ascontiguousarray(part) for name, part in self.parts.items()}
        return kernels.Decoder(self.format, parts, *self._matrix_shape)

    def _decode_rows(self, top: int, bottom: int, dtype: DTypeLike) -> np.ndarray:
        if np.dtype(dtype) not in FLOAT_DTYPES:
            raise TensorError(f"cannot decode to {np.dtype(dtype)}, only to floating point")
        if (plain := self.format.plain_dtype) is not None:
            out = np.empty((bottom - top, self._matrix_shape[1]), dtype)
            finite = kernels.convert(self.data.view(plain)[top:bottom], out)
        else:
            finite, out = self._decoder().rows(top, bottom, dtype)
        if not finite:
            raise TensorError(
                f"decoding {self.format} to {out.dtype} {unusable_error(out)}: "
                "the weights overflow that type, or their stored scales are damaged"
            )
        return out
