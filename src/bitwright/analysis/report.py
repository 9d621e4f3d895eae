"""Several formats side by side."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from bitwright.analysis import figures
from bitwright.analysis.baseline import report_header
from bitwright.analysis.display import Displayed, Table
from bitwright.analysis.distributions import (
    OUTLIER_SIGMAS,
    SAMPLE_SIZE,
    Distribution,
    distribution_table,
)
from bitwright.analysis.pages import Picture
from bitwright.analysis.results import FormatResult
from bitwright.analysis.timing import Timing
from bitwright.analysis.tradeoffs import pareto_front
from bitwright.formats import Format, as_format
from bitwright.sizes import size_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TENSORS_SHOWN = 5


@dataclass(frozen=True, repr=False)
class Report(Displayed):
    """One result for each format, in the order asked for. Index it by position or by format."""

    name: str
    source_nbytes: int
    results: tuple[FormatResult, ...]
    #: Of each weight tensor, by name.
    distributions: dict[str, Distribution] = field(default_factory=dict)
    #: Of measuring part of the largest tensor, by format. Empty unless the analysis was `timed`.
    timings: dict[str, Timing] = field(default_factory=dict, compare=False)
    #: The default formats that the weights overflow, each with the cause.
    left_out: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, key: int | str | Format) -> FormatResult:
        if isinstance(key, int):
            return self.results[key]
        return {result.format: result for result in self.results}[as_format(key).name]

    def __iter__(self) -> Iterator[FormatResult]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def pareto_front(self) -> list[FormatResult]:
        """The formats that no other beats on both size and error; smallest first."""
        return pareto_front(self.results)

    def by_tensor(self) -> "TensorsByFormat":
        return TensorsByFormat(self.results)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Size against error, with the Pareto front."""
        named = {r.format + " + fallbacks" * bool(r.fallbacks): r for r in self.results}
        return figures.tradeoff(named, self.name, ax, self.pareto_front())

    def plot_layers(self, ax: "Axes | None" = None) -> "Figure":
        """A heat map of SQNR by layer and format."""
        return figures.sqnr_heat_map(self.results, self.name, ax)

    def page(self) -> tuple[str, list[str | Table | Picture]]:
        blocks: list[str | Table | Picture] = list(self.blocks())
        blocks.insert(1, Picture("SQNR against bits per weight for each format", self.plot()))
        if sum(tensor.error is not None for tensor in self.results[0].tensors) > 1:
            blocks.append(Picture("SQNR of each layer in each format", self.plot_layers()))
        return f"Formats for {self.name}", [*blocks, *self.by_tensor().blocks()]

    def to_dict(self) -> dict[str, Any]:
        timings = {format: {"timing": asdict(each)} for format, each in self.timings.items()}
        return {
            **report_header("analyze"),
            "name": self.name,
            "source_nbytes": self.source_nbytes,
            "results": [each.to_dict() | timings.get(each.format, {}) for each in self.results],
            "left_out": dict(self.left_out),
            "pareto_front": [result.format for result in self.pareto_front()],
            "distributions": {name: each.to_dict() for name, each in self.distributions.items()},
        }

    def blocks(self) -> Iterator[str | Table]:
        count = self.results[0].num_parameters
        yield f"{self.name}: {count:,} parameters in {size_text(self.source_nbytes)}"
        headings = ("format", "size", "bits/weight", "SQNR dB", "gap dB", "MSE", "max error")
        front = {result.format for result in self.pareto_front()}
        rows = [
            (
                result.format,
                size_text(result.nbytes),
                f"{result.bits_per_weight:.2f}",
                f"{result.sqnr_db:.2f}",
                f"{result.bound_gap_db:.2f}" if result.mse else "",
                f"{result.mse:.3e}",
                f"{result.error.max_error:.3g}",
                "*" if result.format in front else "",
                str(len(result.fallbacks) or ""),
            )
            for result in self.results
        ]
        yield Table((*headings, "Pareto", "fallbacks"), rows, "lrrrrrrrr")
        yield "The gap is to the best that any code of that size could do on Gaussian weights."
        if any(result.fallbacks for result in self.results):
            yield "A fallback's rows do not divide into blocks, so it got a format of similar size."
        yield from (f"{format} is left out: {cause}" for format, cause in self.left_out.items())
        if self.distributions:
            yield from self._distribution_blocks()

    def _distribution_blocks(self) -> Iterator[str | Table]:
        named = self.distributions
        # A constant tensor's kurtosis is NaN, and comes last.
        order = sorted(named, key=lambda name: -named[name].kurtosis if named[name].std else 3)
        heading = "heaviest tails" if len(named) > _TENSORS_SHOWN else "tensor"
        yield distribution_table({name: named[name] for name in order[:_TENSORS_SHOWN]}, heading)
        counts = Counter(each.best_fit.name for each in named.values() if each.best_fit)
        if len(named) > _TENSORS_SHOWN and counts:
            yield f"Best fits: {', '.join(f'{name} {n}' for name, n in counts.most_common())}."
        sampled = any(each.sampled for each in named.values())
        yield (
            f"Kurtosis and outliers (beyond {OUTLIER_SIGMAS:g} std) count every value"
            + (f"; fits use a seeded sample of {SAMPLE_SIZE:,}." if sampled else ", as do fits.")
        )


@dataclass(frozen=True, repr=False)
class TensorsByFormat(Displayed):
    """Each tensor in each format. A row's `format` differs from `asked` where it fell back."""

    results: tuple[FormatResult, ...]

    def to_dict(self) -> dict[str, Any]:
        rows = [{"asked": r.format} | t.to_dict() for r in self.results for t in r.tensors]
        return {"tensors": rows}

    def blocks(self) -> Iterator[str | Table]:
        rows = [
            (same[0].name, *(f"{t.error.sqnr_db:.2f}" if t.error else "" for t in same))
            for same in zip(*(result.tensors for result in self.results), strict=True)
            if any(tensor.error for tensor in same)
        ]
        formats = [result.format for result in self.results]
        yield Table(("SQNR dB", *formats), rows, "l" + "r" * len(formats))
