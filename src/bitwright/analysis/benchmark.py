"""A fixed set of quantization cases on generated weights: error, compression and speed."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bitwright.analysis.benchmark_results import BenchmarkResult, BenchmarkSuite
from bitwright.analysis.generators import (
    generate_gaussian_weights,
    generate_multi_channel_weights,
    generate_uniform_weights,
    generate_weights_with_outliers,
)
from bitwright.analysis.timing import time_in_rounds
from bitwright.errors import BitwrightError, naming
from bitwright.formats import Format, as_format
from bitwright.quantization import compare, quantize
from bitwright.quantization.inputs import as_floats

LARGEST_SUITE = 1 << 28
_CHANNELS = 16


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
