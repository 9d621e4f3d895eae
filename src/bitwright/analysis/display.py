"""Results as text, HTML, JSON, CSV and data frames, alike in a terminal and a notebook."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bitwright.analysis.pages import Picture, blocks_html, page_html
from bitwright.analysis.records import Record, csv_text, flattened
from bitwright.atomic import atomic_file
from bitwright.extras import require_extra
from bitwright.paths import as_path
from bitwright.tables import Table as Table
from bitwright.tables import printable as printable
from bitwright.tables import shape_text as shape_text

if TYPE_CHECKING:
    from pandas import DataFrame


class Displayed(ABC):
    """A result that shows itself as paragraphs and tables. Given a path, an export also saves."""

    @abstractmethod
    def blocks(self) -> Iterator[str | Table]: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    def records(self) -> list[Record]:
        """The rows of `to_pandas` and `to_csv`: its results, else its tensors, else just itself."""
        values = self.to_dict()
        return [flattened(row) for row in values.get("results", values.get("tensors", [values]))]

    def page(self) -> tuple[str, list[str | Table | Picture]]:
        """The title and contents of `to_html`."""
        return "bitwright", list(self.blocks())

    def to_pandas(self) -> "DataFrame":
        require_extra("plot", "to_pandas")
        from pandas import DataFrame

        return DataFrame(self.records())

    def to_json(self, path: str | Path | None = None) -> str:
        return _saved(strict_json(self.to_dict()), path)

    def to_csv(self, path: str | Path | None = None) -> str:
        return _saved(csv_text(_finite(self.records())), path)

    def to_html(self, path: str | Path | None = None) -> str:
        """One page that needs no other file."""
        return _saved(page_html(*self.page()), path)

    def __repr__(self) -> str:
        texts = (printable(b) if isinstance(b, str) else str(b) for b in self.blocks())
        return "\n\n".join(texts)

    def _repr_html_(self) -> str:
        return blocks_html(self.blocks())


def strict_json(values: dict[str, Any]) -> str:
    """JSON has no infinity: the SQNR of a lossless result is null."""
    return json.dumps(_finite(values), indent=2)


def _saved(text: str, path: str | Path | None) -> str:
    if path is not None:
        with atomic_file(as_path(path)) as staged:
            staged.write_bytes(text.encode(errors="backslashreplace"))
    return text


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
