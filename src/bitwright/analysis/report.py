"""Several formats side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bitwright.analysis.display import Displayed, Table
from bitwright.analysis.results import FormatResult
from bitwright.formats import Format, as_format
from bitwright.sizes import size_text


@dataclass(frozen=True, repr=False)
class Report(Displayed):
    """One result for each format, in the order asked for. Index it by position or by format."""

    name: str
    source_nbytes: int
    results: tuple[FormatResult, ...]

    def __getitem__(self, key: int | str | Format) -> FormatResult:
        if isinstance(key, int):
            return self.results[key]
        return {result.format: result for result in self.results}[as_format(key).name]

    def __iter__(self) -> Iterator[FormatResult]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "source_nbytes": self.source_nbytes,
            "results": [result.to_dict() for result in self.results],
        }

    def blocks(self) -> Iterator[str | Table]:
        count = self.results[0].num_parameters
        yield f"{self.name}: {count:,} parameters in {size_text(self.source_nbytes)}"
        headings = ("format", "size", "bits/weight", "SQNR dB", "MSE", "max error", "fallbacks")
        rows = [
            (
                result.format,
                size_text(result.nbytes),
                f"{result.bits_per_weight:.2f}",
                f"{result.sqnr_db:.2f}",
                f"{result.mse:.3e}",
                f"{result.error.max_error:.3g}",
                str(len(result.fallbacks) or ""),
            )
            for result in self.results
        ]
        yield Table(headings, rows, "lrrrrrr")
        if any(result.fallbacks for result in self.results):
            yield "A fallback's rows do not divide into blocks, so it got a format of similar size."
