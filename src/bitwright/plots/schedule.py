"""Sparsity over the steps of a training run."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bitwright.plots.canvas import figure_of, prepared

_MOST_MARKERS = 60


def draw_schedule(
    name: str, events: Sequence[tuple[int, float]], end: int, ax: Axes | None
) -> Figure:
    """`events` are the steps that prune, each with the sparsity that holds until the next."""
    ax = prepared(ax, "Pruning schedule", (8, 3.5))
    steps, sparsities = zip(*events, strict=True)
    end = max(end, steps[-1]) if end else steps[-1] + max(1, steps[-1] // 8)
    ax.step(
        [0, *steps, end],
        [0, *sparsities, sparsities[-1]],
        where="post",
        marker="o" if len(steps) <= _MOST_MARKERS else "",
        markevery=slice(1, -1),
        markersize=4,
        label=name,
    )
    ax.set(xlabel="training step", ylabel="sparsity")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="lower right", frameon=False)
    return figure_of(ax)
