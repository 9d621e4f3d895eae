"""The record that says what is stored for a tensor, and its exact size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np

from bitwright.errors import FormatError
from bitwright.formats.grids import E8M0, F32, Float, Grid, Integers, ScaleType, Table
from bitwright.formats.layouts import BlockLayout

Shape = tuple[int, ...]

#: Groups up to this size may end inside a byte; longer ones are encoded one at a time.
LONGEST_SHORT_GROUP = 256
#: Double quantization keeps one float32 for this many scales.
DOUBLE_QUANTIZATION_SPAN = 256


class Part(NamedTuple):
    """One of the arrays that make up a stored tensor."""

    dtype: np.dtype
    shape: Shape

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


@dataclass(frozen=True, repr=False)
class Format:
    """How a tensor is stored. Make one with `parse`, `integer` or `codebook`.

    A weight decodes to (level − zero point) · scale · super-scale + minimum, where the level is
    the `grid` value of its code, and the other terms belong to its group.
    """

    grid: Grid
    granularity: Literal["tensor", "channel", "group"] = "tensor"
    group_size: int = 0
    axis: int = 0
    scale_type: ScaleType = F32
    offset: Literal["zero_point", "minimum"] | None = None
    super_scale: Literal["block", "span", "tensor"] | None = None
    layout: BlockLayout | None = None

    def __post_init__(self) -> None:
        if self.granularity == "group" and self.group_size < 1:
            raise FormatError(f"a group needs at least one weight, not {self.group_size}")
        if self.group_size > LONGEST_SHORT_GROUP and self.group_size * self.bits % 8:
            raise FormatError(
                f"a group of more than {LONGEST_SHORT_GROUP} weights must fill whole bytes, "
                f"and {self.group_size} weights of {self.bits} bits do not"
            )

    @staticmethod
    def parse(name: str) -> "Format":
        """The format of a name such as `int4-g32-asym`, `q4_k` or `nf4`, in any letter case."""
        from bitwright.formats.names import as_format

        return as_format(name)

    @staticmethod
    def integer(
        bits: int,
        *,
        group_size: int | None = None,
        axis: int | None = None,
        symmetric: bool = True,
        scale: str = "f32",
    ) -> "Format":
        """Integers with a scale per `group_size` weights, per index of `axis`, or per tensor."""
        if not isinstance(bits, Integral):
            raise FormatError(f"bits must be a whole number from 2 to 8, not {bits!r}")
        mode = "" if symmetric else "-asym"
        return Format.parse(f"int{bits}{_scope_suffix(group_size, axis)}{mode}-{scale}")

    @staticmethod
    def codebook(
        values: Iterable[float],
        *,
        group_size: int | None = None,
        axis: int | None = None,
        scale: str = "f32",
    ) -> "Format":
        """Your own 2 to 256 levels. A scale maps each group's extreme to the largest of them."""
        levels = np.unique(np.fromiter(values, np.float32))
        if not 2 <= levels.size <= 256 or not np.isfinite(levels).all():
            raise FormatError("a codebook needs from 2 to 256 distinct finite values")
        bits = (levels.size - 1).bit_length()
        blank = Format.parse(f"codebook{bits}{_scope_suffix(group_size, axis)}-{scale}")
        return replace(blank, grid=Table(blank.grid.name, bits, tuple(levels.tolist()), True))

    @cached_property
    def name(self) -> str:
        from bitwright.formats.names import name_of

        return name_of(self)

    @property
    def bits(self) -> int:
        """Bits in one code; `bits_per_weight` counts the scales too."""
        return self.grid.bits

    @property
    def symmetric(self) -> bool:
        return self.offset is None

    @cached_property
    def plain_dtype(self) -> np.dtype | None:
        """The dtype of `f32`, `f16` and `bf16`, which have no scales; otherwise None."""
        return self.grid.dtype if isinstance(self.grid, Float) else None

    @property
    def block_size(self) -> int:
        """What the length of a row must be a multiple of."""
        return self.layout.size if self.layout else 1

    @property
    def has_exact_zero(self) -> bool:
        """Whether every group can hold a weight of exactly 0."""
        if isinstance(self.grid, Table):
            return 0 in (self.grid.values or ())
        return self.offset != "minimum"

    @property
    def has_signed_scales(self) -> bool:
        """Whether a negative scale may turn the grid's longer side to a group's extreme."""
        lopsided = isinstance(self.grid, Integers | Table) and self.symmetric
        unsigned = isinstance(self.scale_type, Integers) and self.scale_type.low == 0
        return lopsided and not unsigned and self.scale_type != E8M0

    def matrix_shape(self, shape: Shape) -> tuple[int, int]:
        """The rows and columns that a tensor is stored as. Groups run along a row."""
        if len(shape) < 2 and self.axis in (0, -1):
            return 1, math.prod(shape)
        if self._rows_follow_last_axis(shape):
            return math.prod(shape[:-1]), shape[-1]
        if not -len(shape) <= self.axis < len(shape):
            raise FormatError(f"{self.name} needs axis {self.axis}, but the shape is {shape}")
        rest = list(shape)
        return rest.pop(self.axis), math.prod(rest)

    def fits(self, shape: Shape) -> bool:
        """Whether the rows of such a tensor divide into this format's blocks."""
        return self.matrix_shape(shape)[1] % self.block_size == 0

    def groups_per_row(self, columns: int) -> int:
        return -(-columns // self.group_size) if self.group_size else 1

    @cached_property
    def shared_parts(self) -> frozenset[str]:
        """The parts that belong to a whole tensor, and not to some of its rows."""
        if self.granularity == "tensor":
            return frozenset({"scales", "zero_points", "super_scales", "codebook"})
        return frozenset({"codebook", *(["super_scales"] if self.super_scale == "tensor" else [])})

    @lru_cache(maxsize=4096)  # noqa: B019 (formats are few and small)
    def parts(self, shape: Shape) -> dict[str, Part]:
        """The arrays stored for a tensor of this shape, by name. Rows end on a whole byte."""
        parts = self.matrix_parts(*self.matrix_shape(shape))
        if self._rows_follow_last_axis(shape):
            dtype, (_, row_bytes) = parts["data"]
            return {"data": Part(dtype, (*shape[:-1], row_bytes))}
        return parts

    @lru_cache(maxsize=4096)  # noqa: B019
    def matrix_parts(self, rows: int, columns: int) -> dict[str, Part]:
        """`parts`, for the matrix that a tensor is stored as."""
        byte = np.dtype(np.uint8)
        if self.layout:
            self._require_whole_blocks(columns)
            return {"data": Part(byte, (rows, columns // self.layout.size * self.layout.nbytes))}
        parts = {"data": Part(byte, (rows, -(-columns * self.bits // 8)))}
        if self.plain_dtype is not None:
            return parts
        groups = (1, 1) if self.granularity == "tensor" else (rows, self.groups_per_row(columns))
        parts["scales"] = Part(self.scale_type.dtype, groups)
        if self.offset:
            parts["zero_points"] = Part(byte, groups)
        if self.super_scale:
            spans = -(-math.prod(groups) // DOUBLE_QUANTIZATION_SPAN)
            parts["super_scales"] = Part(F32.dtype, (spans if self.super_scale == "span" else 1,))
        if isinstance(self.grid, Table) and self.grid.stored:
            parts["codebook"] = Part(F32.dtype, (1 << self.bits,))
        return parts

    def nbytes(self, shape: Shape) -> int:
        """The exact size of a tensor of this shape, in memory and on disk."""
        return sum(part.nbytes for part in self.parts(tuple(shape)).values())

    def bits_per_weight(self, shape: Shape) -> float:
        count = math.prod(shape)
        return 8 * self.nbytes(shape) / count if count else 0.0

    def _rows_follow_last_axis(self, shape: Shape) -> bool:
        return bool(self.layout and shape and shape[-1] % self.layout.size == 0)

    def _require_whole_blocks(self, columns: int) -> None:
        if columns % self.block_size:
            from bitwright.formats.ggml import GGML_FORMATS

            fitting = [name for name, f in GGML_FORMATS.items() if columns % f.block_size == 0]
            raise FormatError(
                f"{self.name} needs rows that are a multiple of {self.block_size} long, not "
                f"{columns}; formats that fit: {', '.join([*fitting, f'int{self.bits}-g32'])}"
            )

    def __hash__(self) -> int:
        # Formats key the kernel tables, and hashing every field would dominate a small call.
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Format({self.name!r})"


def _scope_suffix(group_size: int | None, axis: int | None) -> str:
    if group_size is not None and axis is not None:
        raise FormatError("give group_size or axis, not both: groups always run along a row")
    if group_size is not None:
        if group_size < 1:
            raise FormatError(f"a group needs at least one weight, not {group_size}")
        return f"-g{group_size}"
    return "-tensor" if axis is None else f"-ch{axis}"
