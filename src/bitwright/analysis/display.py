"""Results as text, HTML and JSON, alike in a terminal and a notebook."""

import html
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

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
                    f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                    for cell, side in zip(cells, sides, strict=True)
                )
            )

        return (
            f"<table>{row('th', self.headings)}{''.join(row('td', r) for r in self.rows)}</table>"
        )


class Displayed(ABC):
    """A result that shows itself as paragraphs and tables."""

    @abstractmethod
    def blocks(self) -> Iterator[str | Table]: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    def to_json(self) -> str:
        return strict_json(self.to_dict())

    def __repr__(self) -> str:
        texts = (printable(b) if isinstance(b, str) else str(b) for b in self.blocks())
        return "\n\n".join(texts)

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{html.escape(block)}</p>" if isinstance(block, str) else block.to_html()
            for block in self.blocks()
        )


def strict_json(values: dict[str, Any]) -> str:
    """JSON has no infinity: the SQNR of a lossless result is null."""
    return json.dumps(_finite(values), indent=2)


def printable(text: str) -> str:
    """With control characters spelled out, so that a tensor's name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
