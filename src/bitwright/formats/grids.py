"""The sets of numbers that codes stand for. Weights and scales both use them."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Integers:
    """Whole numbers from `low` to `high`.

    Signed 8-bit codes are two's complement; narrower ones count up from the most negative value.
    """

    bits: int
    low: int
    high: int

    @classmethod
    def signed(cls, bits: int) -> "Integers":
        return cls(bits, -(1 << bits - 1), (1 << bits - 1) - 1)

    @classmethod
    def unsigned(cls, bits: int) -> "Integers":
        return cls(bits, 0, (1 << bits) - 1)

    @property
    def name(self) -> str:
        return f"int{self.bits}"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int8 if self.low < 0 else np.uint8)


@dataclass(frozen=True)
class Table:
    """Ascending values that codes index. A `stored` table travels with each tensor."""

    name: str
    bits: int
    values: tuple[float, ...] | None = None
    stored: bool = False


@dataclass(frozen=True)
class Minifloat:
    """Sign, exponent and mantissa in at most 8 bits. Values past `high` saturate."""

    name: str
    exponent_bits: int
    mantissa_bits: int
    high: float
    dtype: np.dtype

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def low(self) -> float:
        return -self.high


@dataclass(frozen=True)
class Float:
    """A machine floating-point type."""

    name: str
    dtype: np.dtype

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize


@dataclass(frozen=True)
class PowersOfTwo:
    """E8M0: code c stands for 2^(c − 127)."""

    name: str = "e8m0"
    bits: int = 8
    dtype: np.dtype = np.dtype(ml_dtypes.float8_e8m0fnu)  # noqa: RUF009 (immutable)


Grid = Integers | Table | Minifloat | Float
ScaleType = Integers | Minifloat | Float | PowersOfTwo

F32 = Float("f32", np.dtype(np.float32))
F16 = Float("f16", np.dtype(np.float16))
BF16 = Float("bf16", np.dtype(ml_dtypes.bfloat16))
FLOATS = {grid.name: grid for grid in (F32, F16, BF16)}

E2M1 = Minifloat("fp4", 2, 1, 6.0, np.dtype(ml_dtypes.float4_e2m1fn))
E4M3 = Minifloat("fp8-e4m3", 4, 3, 448.0, np.dtype(ml_dtypes.float8_e4m3fn))
E5M2 = Minifloat("fp8-e5m2", 5, 2, 57344.0, np.dtype(ml_dtypes.float8_e5m2))
E8M0 = PowersOfTwo()

# Quantiles of the normal distribution, from the QLoRA paper (Dettmers et al., 2023).
NF4 = Table("nf4", 4, (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
))  # fmt: skip
IQ4 = Table("iq4", 4, (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113))
