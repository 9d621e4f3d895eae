"""Figures that leave pyplot and its settings alone, so that they also work without a display."""

import io

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bitwright.tables import printable

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#7a7f87"
# Okabe and Ito's, which colour-blind readers can tell apart, and then some more.
_COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#444444",
    "#882255", "#999933", "#332288", "#bbbbbb", "#88ccaa", "#ddaa88",
)  # fmt: skip
_LONGEST_LABEL = 32


class NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Jupyter shows a plain `Figure` only after pyplot has been used."""
        return image_bytes(self, "png")


def prepared(ax: Axes | None, title: str, size: tuple[float, float] = (8, 4.5)) -> Axes:
    """The user's axes or new ones, in the style that all the plots share."""
    if ax is None:
        ax = NotebookFigure(size, layout="constrained").add_subplot()
    ax.set_title(literal(title, 80), loc="left", fontsize=11, fontweight="bold")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    ax.grid(color="#e6e8eb")
    return ax


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def literal(text: str, longest: int = _LONGEST_LABEL) -> str:
    """A label that fits, and that is not read as a formula."""
    text = printable(text)
    if len(text) > longest:
        text = f"{text[: longest // 3]}…{text[-(longest - longest // 3 - 1) :]}"
    return text.replace("$", r"\$")


def image_bytes(figure: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    with rc_context({"svg.hashsalt": "bitwright"}):  # The same figure gives the same bytes.
        figure.savefig(stream, format=kind, metadata={"Date": None})
    return stream.getvalue()
