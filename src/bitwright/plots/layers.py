"""Bits and error along a model's layers. Given the same formats, both use the same colours."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bitwright.plots.canvas import colour, figure_of, literal, prepared

_SIZE = 9.5, 4
_MOST_LABELS = 48
_VISIBLE_BITS = 0.05


def draw_bits(
    layers: Sequence[str], bits: Mapping[str, np.ndarray], title: str, ax: Axes | None
) -> Figure:
    """`bits` holds each format's part of each layer's bits per weight."""
    ax = prepared(ax, f"{title}: bits by layer", _SIZE)
    tops = np.zeros(len(layers))
    for number, (format, heights) in enumerate(bits.items()):
        label = literal(format) if heights.max() > _VISIBLE_BITS else None  # Not norms and biases.
        used = np.flatnonzero(heights)
        ax.bar(used, heights[used], bottom=tops[used], color=colour(number), label=label)
        tops += heights
    ax.set_ylim(0, 1.05 * tops.max(initial=1))
    return _along_layers(ax, layers, "bits per weight")


def draw_errors(
    layers: Sequence[str],
    points: Mapping[str, Sequence[tuple[int, float]]],
    title: str,
    ax: Axes | None,
) -> Figure:
    """`points` holds the place and SQNR of each tensor, by format."""
    ax = prepared(ax, f"{title}: error of each tensor", _SIZE)
    for number, (format, found) in enumerate(points.items()):
        if found:
            x, y = zip(*found, strict=True)
            ax.plot(x, y, "o", ms=4, alpha=0.7, color=colour(number), label=literal(format))
    return _along_layers(ax, layers, "SQNR in dB (higher is less error)")


def _along_layers(ax: Axes, layers: Sequence[str], measure: str) -> Figure:
    places = range(0, len(layers), -(-len(layers) // _MOST_LABELS) or 1)
    labels = [literal(layers[place], 24) for place in places]
    ax.set_xticks(places, labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=8)
    ax.set(ylabel=measure, xlim=(-0.8, len(layers) - 0.2))
    ax.grid(False, axis="x")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, reverse=True)
    return figure_of(ax)
