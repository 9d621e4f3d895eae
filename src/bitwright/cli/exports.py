"""The options that save a command's result as a page or a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bitwright.errors import BitwrightError
from bitwright.extras import require_extra

if TYPE_CHECKING:
    from bitwright.analysis.display import Displayed

HtmlOption = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Also write one page, with plots.")
]
CsvOption = Annotated[Path | None, Option("--csv", metavar="FILE", help="Also write a table.")]


@dataclass(frozen=True)
class Exports:
    """Make it before the work, which it then spares if it cannot be saved."""

    html: Path | None
    csv: Path | None

    def __post_init__(self) -> None:
        # With any other suffix, a slip of the hand could replace a model or the output.
        for path, suffixes in (self.html, (".html", ".htm")), (self.csv, (".csv",)):
            if path and path.suffix.lower() not in suffixes:
                raise BitwrightError(f"{path}: the name must end in {suffixes[0]}")
        if self.html:
            require_extra("plot", "--html")

    def save(self, result: "Displayed", rows: "Displayed | None" = None) -> None:
        if self.csv:
            (result if rows is None else rows).to_csv(self.csv)
        if self.html:
            result.to_html(self.html)
