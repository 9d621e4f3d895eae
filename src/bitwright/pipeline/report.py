"""What was written, and what that cost."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bitwright.analysis import figures
from bitwright.analysis.display import Displayed, Table
from bitwright.analysis.pages import Picture
from bitwright.analysis.results import FormatResult, format_table, tensor_table
from bitwright.models.config import CalibrationConfig
from bitwright.planning.plans import Plan
from bitwright.sizes import size_text
from bitwright.tables import first_and_more

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class CompressionReport(Displayed, FormatResult):
    """`nbytes` is the tensors' payload. `file_nbytes` adds headers, tokenizer and config."""

    model: str
    source_nbytes: int
    file_nbytes: int
    #: Empty after a dry run.
    paths: tuple[Path, ...]
    seconds: float
    #: What the model was calibrated on, if it was, and what the user should know about that.
    calibration: CalibrationConfig | None = None
    notes: tuple[str, ...] = ()
    #: Where the output is not what the user would assume.
    remarks: tuple[str, ...] = ()
    #: Set if limits or a plan chose the formats.
    plan: Plan | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "paths": [str(path) for path in self.paths],
            "source_nbytes": self.source_nbytes,
            "file_nbytes": self.file_nbytes,
            "seconds": self.seconds,
            "remarks": list(self.remarks),
            **self._calibration_dict(),
            **({"plan": self.plan.to_dict()} if self.plan else {}),
            **FormatResult.to_dict(self),
        }

    def blocks(self) -> Iterator[str | Table]:
        yield format_table((tensor.format, tensor.size, tensor.nbytes) for tensor in self.tensors)
        if self.fallbacks:
            yield self._fallback_table()
        if worst := self.worst():
            yield tensor_table("worst tensors", worst)
        if self.calibration:
            yield "; ".join([calibration_text(self.calibration), *self.notes])
        yield from self.remarks
        yield self._summary()

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Bits per weight in each layer, by format."""
        return figures.bits_by_layer(self.tensors, self.model, ax)

    def plot_errors(self, ax: "Axes | None" = None) -> "Figure":
        """Each tensor's SQNR, by layer."""
        return figures.sqnr_by_layer(self.tensors, self.model, ax)

    def page(self) -> tuple[str, list[str | Table | Picture]]:
        *details, summary = self.blocks()
        pictures = [Picture("Bits per weight in each layer", self.plot())]
        if self.error.max_error:
            pictures.append(Picture("SQNR of each tensor, by layer", self.plot_errors()))
        every = tensor_table("every tensor", self.tensors)
        return f"{self.model} as {self.format}", [summary, *pictures, *details, every]

    def _calibration_dict(self) -> dict[str, Any]:
        if not (config := self.calibration):
            return {}
        fields = replace(config, dataset=config.source).to_dict()
        return {"calibration": {**fields, "notes": list(self.notes)}}

    def _fallback_table(self) -> Table:
        names = defaultdict(list)
        for tensor in self.fallbacks:
            names[str(tensor.fallback), tensor.format].append(tensor.name)
        rows = [
            (first_and_more(alike), format, reason) for (reason, format), alike in names.items()
        ]
        return Table(("fallbacks", "format", "because"), rows, "lll")

    def _summary(self) -> str:
        size = (
            f"{size_text(self.file_nbytes)} ({self.file_nbytes:,} bytes), "
            f"from {size_text(self.source_nbytes)}; {self.bits_per_weight:.2f} bits per weight"
        )
        if not self.paths:
            return f"Would write {self.format}: {size}"
        written = first_and_more(self.paths)
        error = f"SQNR {self.sqnr_db:.2f} dB" if self.error.max_error else "lossless"
        return f"Wrote {written} as {self.format} in {self.seconds:.1f} s: {size}; {error}"


def calibration_text(config: CalibrationConfig) -> str:
    shape = f"{config.num_samples} × {config.sequence_length}"
    return f"Calibrated on {shape} tokens of {config.source}"
