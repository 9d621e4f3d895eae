"""Size against error, with the Pareto front."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from bitwright.plots.canvas import BLUE, GREY, figure_of, literal, prepared

_LINE = 0.042  # A label's height, as a share of the plot's.


class Point(NamedTuple):
    name: str
    bits: float
    sqnr_db: float
    on_front: bool


def draw_tradeoff(points: Sequence[Point], title: str, ax: Axes | None) -> Figure:
    ax = prepared(ax, f"{title}: size against error")
    ax.set(xlabel="bits per weight, scales included", ylabel="SQNR in dB (higher is less error)")
    if lossless := [point.name for point in points if point.sqnr_db == math.inf]:
        note = literal(f"lossless, not shown: {', '.join(lossless)}", 60)
        ax.text(0.99, 0.02, note, transform=ax.transAxes, ha="right", color=GREY, fontsize=9)
    shown = sorted((p for p in points if math.isfinite(p.sqnr_db)), key=lambda p: p.sqnr_db)
    if not shown:
        return figure_of(ax)
    bits, sqnr = np.array([(point.bits, point.sqnr_db) for point in shown]).T
    front = np.array([point.on_front for point in shown])
    ax.plot(bits[front], sqnr[front], "o-", color=BLUE, label="Pareto front", zorder=3)
    if not front.all():
        ax.plot(bits[~front], sqnr[~front], "o", color=GREY, mfc="white", label="beaten by another")
    ax.legend(loc="upper left", frameon=False)
    # Nothing lies to the upper left of the front, so its labels go there, and the rest opposite.
    spans = max(np.ptp(bits), 1), max(np.ptp(sqnr), 3)
    for on_front in True, False:
        _label(ax, [point for point in shown if point.on_front == on_front], *spans)
    ax.update_datalim([(bits.min(), sqnr.min() - 1), (bits.max(), sqnr.max() + 1)])
    ax.margins(0.02, 0.03)
    return figure_of(ax)


def _label(ax: Axes, points: Sequence[Point], width: float, height: float) -> None:
    """Labels move apart as little as they must, and stand clear of the points nearby."""
    if not points:
        return
    side = -1 if points[0].on_front else 1
    bits, sqnr = np.array([(point.bits, point.sqnr_db) for point in points]).T
    line = 1.25 * height * min(_LINE, 1 / len(points))
    steps = line * np.arange(len(points))
    places = isotonic_regression(sqnr - side * line / 2 - steps).x + steps
    for point, y in zip(points, places, strict=True):
        nearby = (np.abs(sqnr - y) < line) & (np.abs(bits - point.bits) < width / 3)
        x = side * ((side * bits[nearby]).max(initial=side * point.bits) + 0.05 * width)
        leader = {"arrowstyle": "-", "color": "#b8bcc2", "relpos": (side < 0, 0.5), "shrinkB": 4}
        ax.annotate(
            name := literal(point.name),
            (point.bits, point.sqnr_db),
            (x, y),
            ha="right" if point.on_front else "left",
            va="center",
            fontsize=9,
            color=BLUE if point.on_front else "#555",
            arrowprops=leader,
        )
        far_end = x + side * 0.018 * width * len(name)
        ax.update_datalim([(far_end, y)])
