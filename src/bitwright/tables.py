"""Tables for a terminal and for HTML, in which a cell is never more than text."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: One letter for each column: "l" for left, "r" for right.
    alignment: str

    def __str__(self) -> str:
        columns = map(_aligned, zip(self.headings, *self.rows, strict=True), self.alignment)
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))

    def to_html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            sides = ("left" if side == "l" else "right" for side in self.alignment)
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{side}">{html.escape(printable(cell))}</{tag}>'
                    for cell, side in zip(cells, sides, strict=True)
                )
            )

        body = "".join(row("td", cells) for cells in self.rows)
        return (
            '<div style="max-height:36em;overflow:auto">'
            f"<table><thead>{row('th', self.headings)}</thead><tbody>{body}</tbody></table></div>"
        )


def _aligned(column: Sequence[str], side: str) -> list[str]:
    """Its heading, a rule, and its other cells, all of one width on a terminal."""
    cells = list(map(printable, column))
    lengths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
    width, pad = max(lengths), str.ljust if side == "l" else str.rjust
    padded = [pad(cell, len(cell) + width - n) for cell, n in zip(cells, lengths, strict=True)]
    return [padded[0], "-" * width, *padded[1:]]


def printable(text: str) -> str:
    """With control characters spelled out, so that a tensor's name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def first_and_more(items: Sequence[object]) -> str:
    return f"{items[0]} and {len(items) - 1} more" if len(items) > 1 else str(items[0])
