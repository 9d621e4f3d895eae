"""A fixed set of quantization cases on generated weights: error, compression and speed."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bitwright.analysis import figures
from bitwright.analysis.baseline import report_header
from bitwright.analysis.display import Displayed, Table
from bitwright.analysis.generators import (
    generate_gaussian_weights,
    generate_multi_channel_weights,
    generate_uniform_weights,
    generate_weights_with_outliers,
)
from bitwright.analysis.timing import Timing, time_in_rounds
from bitwright.analysis.tradeoffs import gaussian_bound_db, pareto_front
from bitwright.errors import BitwrightError, naming
from bitwright.formats import Format, as_format
from bitwright.quantization import compare, measure, quantize
from bitwright.quantization.inputs import as_floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LARGEST_SUITE = 1 << 28
_CHANNELS = 16


@dataclass(frozen=True)
class BenchmarkResult:
    name: str
    format: str
    num_elements: int
    bits: int
    granularity: str
    mode: str
    mse: float
    max_error: float
    sqnr_db: float
    nbytes: int
    timing: Timing = field(compare=False, repr=False)

    @property
    def weights_per_second(self) -> float:
        """Of `quantize`, in its fastest run."""
        return self.timing.weights_per_second

    @property
    def compression_ratio(self) -> float:
        """float32 bytes over stored bytes, scales and zero points included."""
        return 4 * self.num_elements / self.nbytes if self.nbytes else 0.0

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.nbytes / max(self.num_elements, 1)

    @property
    def bound_gap_db(self) -> float:
        """How far the SQNR lies under the Gaussian rate-distortion bound at this size."""
        return gaussian_bound_db(self.bits_per_weight) - self.sqnr_db

    def to_dict(self) -> dict[str, Any]:
        derived = "compression_ratio", "bits_per_weight", "bound_gap_db", "weights_per_second"
        return asdict(self) | {name: getattr(self, name) for name in derived}


@dataclass(frozen=True, repr=False)
class BenchmarkSuite(Displayed):
    """Index it by position or by the name of a case."""

    results: tuple[BenchmarkResult, ...] = ()

    def __getitem__(self, key: int | str) -> BenchmarkResult:
        if isinstance(key, str):
            return {result.name: result for result in self.results}[key]
        return self.results[key]

    def __iter__(self) -> Iterator[BenchmarkResult]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def best_by_sqnr(self) -> BenchmarkResult | None:
        return max(self.results, key=attrgetter("sqnr_db"), default=None)

    def best_by_mse(self) -> BenchmarkResult | None:
        return min(self.results, key=attrgetter("mse"), default=None)

    def pareto_front(self) -> list[BenchmarkResult]:
        """The cases that no other beats on both compression and SQNR; smallest first."""
        return pareto_front(self.results, error=lambda result: -result.sqnr_db)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Size against error, with the Pareto front."""
        named = {result.name: result for result in self.results}
        return figures.tradeoff(named, "Benchmark suite", ax, self.pareto_front())

    def to_dict(self) -> dict[str, Any]:
        return {
            **report_header("bench"),
            "results": [result.to_dict() for result in self.results],
            "pareto_front": [result.name for result in self.pareto_front()],
        }

    def blocks(self) -> Iterator[str | Table]:
        headings = "case", "format", "weights", "SQNR dB", "MSE", "max error", "compression"
        rows = [
            (
                result.name,
                result.format,
                f"{result.num_elements:,}",
                f"{result.sqnr_db:.2f}",
                f"{result.mse:.3e}",
                f"{result.max_error:.3g}",
                f"{result.compression_ratio:.3f}x",
                f"{result.weights_per_second / 1e6:,.0f}",
            )
            for result in self.results
        ]
        yield Table((*headings, "M weights/s"), rows, "llrrrrrr")


class BitWidthResult(NamedTuple):
    bits: int
    mse: float
    compression_ratio: float


def run_benchmark(
    name: str, weights: Any, format: Format | str, method: str | None = None, **options: Any
) -> BenchmarkResult:
    """Quantize `weights`, whose first axis holds the channels, and measure the result."""
    return _run([(name, weights, format)], method, **options)[0]


def _run(
    cases: Iterable[tuple[str, Any, Format | str]], method: str | None = None, **options: Any
) -> tuple[BenchmarkResult, ...]:
    awaiting_timing, timed = [], []
    for name, weights, named_format in cases:
        format = as_format(named_format)
        with naming(name):
            array = as_floats(weights)
            call = partial(quantize, array, format, method, **options)
            error = compare(array, call())  # This also compiles.
        timed.append((call, array))
        awaiting_timing.append(
            partial(
                BenchmarkResult,
                name=name,
                format=format.name,
                num_elements=array.size,
                bits=format.bits,
                granularity=format.granularity,
                mode="symmetric" if format.symmetric else "asymmetric",
                mse=error.mse,
                max_error=error.max_error,
                sqnr_db=error.sqnr_db,
                nbytes=format.nbytes(array.shape),
            )
        )
    timings = time_in_rounds(timed)
    return tuple(make(timing=each) for make, each in zip(awaiting_timing, timings, strict=True))


def run_full_benchmark_suite(size: int = 1024) -> BenchmarkSuite:
    """Eleven symmetric cases of `size` weights. The multi-channel ones have 16 whole rows."""
    if not _CHANNELS <= size <= LARGEST_SUITE:
        raise BitwrightError(f"size must be from {_CHANNELS} to {LARGEST_SUITE}, not {size}")
    return BenchmarkSuite(_run(_cases(size)))


def _cases(size: int) -> Iterator[tuple[str, np.ndarray, str]]:
    weights = generate_gaussian_weights(size)
    rows = next(rows for rows in range(math.isqrt(size), 0, -1) if size % rows == 0)
    for bits in (4, 8):
        yield f"gaussian_{bits}bit_tensor", weights, f"int{bits}"
        yield f"gaussian_{bits}bit_channel", weights.reshape(rows, -1), f"int{bits}-ch"
        yield f"gaussian_{bits}bit_group", weights, f"int{bits}-g32"
    yield "uniform_8bit_tensor", generate_uniform_weights(size), "int8"
    weights = generate_weights_with_outliers(size)
    yield "outliers_8bit_tensor", weights, "int8"
    yield "outliers_8bit_group32", weights, "int8-g32"
    weights = generate_multi_channel_weights(_CHANNELS, size // _CHANNELS)
    yield "multi_channel_8bit_tensor", weights, "int8"
    yield "multi_channel_8bit_channel", weights, "int8-ch"


def compare_bit_width_degradation(
    weights: Any, bit_widths: tuple[int, ...] = (4, 8)
) -> list[BitWidthResult]:
    """The error and true compression of symmetric integers with one scale, at each width."""
    array = as_floats(weights)
    return [
        BitWidthResult(
            each.bits, measure(array, each).mse, array.size * 4 / each.nbytes(array.shape)
        )
        for each in map(Format.integer, bit_widths)
    ]


def accuracy_retention(original_error: float, quantized_error: float) -> float:
    """100 · original / quantized, for a task's error before and after; 100 if it did not grow."""
    if not (0 <= original_error < math.inf and quantized_error >= 0):
        raise BitwrightError(
            f"errors must be numbers from 0 up, not {original_error} and {quantized_error}"
        )
    return 100.0 if quantized_error <= original_error else 100 * original_error / quantized_error
