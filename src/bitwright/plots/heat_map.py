"""SQNR by layer and format."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bitwright.plots.canvas import figure_of, literal, prepared


def draw_heat_map(
    rows: Mapping[str, Sequence[float]], formats: Sequence[str], title: str, ax: Axes | None
) -> Figure:
    """Cells are coloured against their format's median, or bit width would drown the layers."""
    size = max(8, 3 + 0.55 * len(formats)), 2.4 + 0.2 * len(rows)
    ax = prepared(ax, f"{title}: SQNR in dB", size)
    ax.grid(False)
    if not rows:
        return figure_of(ax)
    sqnr = np.array(list(rows.values()))
    lossy = np.ma.masked_invalid(sqnr)
    relative = lossy - np.ma.median(lossy, axis=0)
    # One layer that is far off must not bleach the rest.
    reach = max(1.0, np.quantile(np.abs(relative.filled(0)), 0.98))
    image = ax.imshow(relative, "RdBu", aspect="auto", vmin=-reach, vmax=reach)
    for (row, column), value in np.ndenumerate(sqnr):
        if not np.isnan(value):
            is_dark = np.isfinite(value) and abs(relative[row, column]) > 0.6 * reach
            text = f"{value:.1f}" if np.isfinite(value) else "exact"
            ink = "white" if is_dark else "#222"
            label = ax.text(column, row, text, ha="center", va="center", fontsize=8, color=ink)
            label.set_in_layout(False)
    ax.xaxis.tick_top()
    ax.set_xticks(range(len(formats)), map(literal, formats), rotation=30, ha="left", fontsize=9)
    ax.set_yticks(range(len(rows)), map(literal, rows), fontsize=8)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.figure.colorbar(
        image,
        ax=ax,
        location="bottom",
        extend="both",
        aspect=40,
        shrink=0.7,
        pad=0.01,
        label="dB from the format's median layer (red is worse)",
    )
    return figure_of(ax)
