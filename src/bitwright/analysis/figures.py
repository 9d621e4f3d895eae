"""What each plot shows, taken from results. matplotlib loads with the first one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bitwright.analysis.distributions import describe
from bitwright.analysis.layers import by_layer
from bitwright.analysis.results import FormatResult, TensorResult
from bitwright.errors import TensorError
from bitwright.formats import Format, as_format
from bitwright.formats.grids import FLOATS
from bitwright.quantization import quantize
from bitwright.quantization.backend import kernels
from bitwright.quantization.inputs import as_floats
from bitwright.quantization.percentiles import in_memory_order

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_HEAT_MAP_ROWS = 130
_BINS = 160


def tradeoff(
    named: Mapping[str, Any], title: str, ax: "Axes | None", front: Sequence[Any]
) -> "Figure":
    from bitwright.plots.tradeoff import Point, draw_tradeoff

    points = [
        Point(name, each.bits_per_weight, each.sqnr_db if each.mse else math.inf, each in front)
        for name, each in named.items()
    ]
    return draw_tradeoff(points, title, ax)


def sqnr_heat_map(results: Sequence[FormatResult], title: str, ax: "Axes | None") -> "Figure":
    from bitwright.plots.heat_map import draw_heat_map

    rows: dict[str, list[float]] = {}
    for column, result in enumerate(results):
        for layer, tensors in by_layer(result.tensors).items():
            if (total := FormatResult(result.format, tuple(tensors))).error.num_samples:
                rows.setdefault(layer, [math.nan] * len(results))[column] = total.sqnr_db
    if len(rows) > MOST_HEAT_MAP_ROWS:
        worst = set(sorted(rows, key=lambda layer: np.nanmin(rows[layer]))[:MOST_HEAT_MAP_ROWS])
        title = f"{title}, the worst {len(worst)} of {len(rows):,} layers"
        rows = {layer: row for layer, row in rows.items() if layer in worst}
    return draw_heat_map(rows, [result.format for result in results], title, ax)


def bits_by_layer(tensors: Iterable[TensorResult], title: str, ax: "Axes | None") -> "Figure":
    from bitwright.plots.layers import draw_bits

    layers = by_layer(tensors)
    bits: dict[str, np.ndarray] = {}
    for place, group in enumerate(layers.values()):
        size = max(1, sum(tensor.size for tensor in group))
        for tensor in group:
            bits.setdefault(tensor.format, np.zeros(len(layers)))[place] += 8 * tensor.nbytes / size
    return draw_bits(list(layers), _by_name(bits), title, ax)


def sqnr_by_layer(tensors: Iterable[TensorResult], title: str, ax: "Axes | None") -> "Figure":
    from bitwright.plots.layers import draw_errors

    layers = by_layer(tensors)
    points: dict[str, list[tuple[int, float]]] = {}
    for place, group in enumerate(layers.values()):
        for tensor in group:
            found = points.setdefault(tensor.format, [])
            if tensor.error and tensor.error.max_error:
                found.append((place, tensor.error.sqnr_db))
    return draw_errors(list(layers), _by_name(points), title, ax)


def _by_name(formats: dict[str, Any]) -> dict[str, Any]:
    """Plain floats last: they are mostly slivers, and should not take the first colours."""
    return dict(sorted(formats.items(), key=lambda item: (item[0] in FLOATS, item[0])))


def plot_weights(
    weights: Any,
    format: Format | str = "int4",
    method: str | None = "mse",
    *,
    ax: "Axes | None" = None,
    **options: Any,
) -> "Figure":
    """A histogram of every value, the best fit to it, and the range that quantizing keeps.

    `format`, `method` and `options` are those of `quantize`. With several scales, the range is
    that of the widest group.
    """
    from bitwright.plots.histogram import draw_histogram

    array, format = as_floats(weights), as_format(format)
    if not array.size:
        raise TensorError("there are no weights to plot")
    distribution = describe(array)
    slabs = quantize(array, format, method, **options).dequantize_slabs()
    lows, highs = zip(*(kernels.value_range(slab)[1:] for slab in slabs), strict=True)
    low, high = distribution.minimum, distribution.maximum
    if low == high:
        low, high = low - (abs(low) or 1), high + (abs(high) or 1)
    _, counts = kernels.histogram(in_memory_order(array), low, high, _BINS)
    edges = np.linspace(low, high, _BINS + 1)
    fits = {
        str(fit): array.size * np.diff(fit.cdf(edges))
        for fit in distribution.fits
        if fit is distribution.best_fit or fit.family == "norm"
    }
    title = f"{array.size:,} weights, excess kurtosis {distribution.kurtosis:.1f}"
    kept = f"range of {format.name}" + (f" by {method}" if method else "")
    return draw_histogram(edges, counts, fits, kept, (min(lows), max(highs)), title, ax)
