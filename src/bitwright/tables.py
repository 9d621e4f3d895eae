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
        rows = [[printable(cell) for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

        def aligned(cell: str, width: int, side: str) -> str:
            padding = " " * (width - cell_len(cell))
            return cell + padding if side == "l" else padding + cell

        rows.insert(1, ["-" * width for width in widths])
        return "\n".join(
            "  ".join(map(aligned, row, widths, self.alignment)).rstrip() for row in rows
        )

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


def printable(text: str) -> str:
    """With control characters spelled out, so that a tensor's name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def first_and_more(items: Sequence[object]) -> str:
    return f"{items[0]} and {len(items) - 1} more" if len(items) > 1 else str(items[0])
