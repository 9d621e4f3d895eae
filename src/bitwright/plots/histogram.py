"""A histogram of weights, with fitted curves and a clipping range."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bitwright.plots.canvas import BLUE, GREY, ORANGE, figure_of, literal, prepared


def draw_histogram(
    edges: np.ndarray,
    counts: np.ndarray,
    fits: Mapping[str, np.ndarray],
    range_name: str,
    ends: tuple[float, float],
    title: str,
    ax: Axes | None,
) -> Figure:
    """`fits`, best first, hold the count that each expects in each bin."""
    ax = prepared(ax, title)
    ax.stairs(counts, edges, fill=True, color="#b5cfe6")
    centres = (edges[:-1] + edges[1:]) / 2
    for number, (name, expected) in enumerate(fits.items()):
        if number:
            ax.plot(centres, expected, ":", color=GREY, label=name)
        else:
            ax.plot(centres, expected, color=BLUE, label=f"best fit: {name}")
    label = f"{literal(range_name, 48)}: {ends[0]:.3g} to {ends[1]:.3g}"
    for end, shown in zip(ends, (label, None), strict=True):
        ax.axvline(end, color=ORANGE, linestyle="--", label=shown)
    # The tails decide the range, and only a logarithmic axis shows them.
    ax.set(xlabel="weight", ylabel="count", ylim=(0.5, 2 * counts.max()), yscale="log")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False, fontsize=9)
    return figure_of(ax)
