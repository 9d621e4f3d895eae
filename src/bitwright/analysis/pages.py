"""Paragraphs, tables and plots as HTML: a fragment for notebooks, or a page that stands alone."""

import base64
import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from bitwright.tables import Table, printable

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: .3rem }
h1, p { overflow-wrap: anywhere }
img { display: block; max-width: 100%; margin: 1.5rem 0 }
div { margin: 1.5rem 0 .5rem; max-height: 90vh !important }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .55rem; white-space: nowrap }
th { position: sticky; top: 0; background: #e8edf2 }
tbody tr:nth-child(even) { background: #f6f8fa }
"""


@dataclass(frozen=True)
class Picture:
    description: str
    figure: Any

    def to_html(self) -> str:
        from bitwright.plots.canvas import image_bytes

        data = base64.b64encode(image_bytes(self.figure, "svg")).decode()
        return f'<img alt="{html.escape(self.description)}" src="data:image/svg+xml;base64,{data}">'


def blocks_html(blocks: Iterable[str | Table | Picture]) -> str:
    parts = (
        f"<p>{html.escape(printable(block))}</p>" if isinstance(block, str) else block.to_html()
        for block in blocks
    )
    return "\n".join(parts)


def page_html(title: str, blocks: Iterable[str | Table | Picture]) -> str:
    title = html.escape(printable(title))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{title}</title>
<style>{_STYLE}</style>
<h1>{title}</h1>
{blocks_html(blocks)}
</html>
"""
