"""The figures of benchmark cases, one by one and side by side."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from bitwright.analysis import figures
from bitwright.analysis.baseline import report_header
from bitwright.analysis.display import Displayed, Table
from bitwright.analysis.timing import Timing
from bitwright.analysis.tradeoffs import gaussian_bound_db, pareto_front

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class BenchmarkResult:
    name: str
    format: str
    num_elements: int
    bits: int
    granularity: str
    mode: str
    mse: float
    max_error: float
    sqnr_db: float
    nbytes: int
    timing: Timing = field(compare=False, repr=False)

    @property
    def weights_per_second(self) -> float:
        """Of `quantize`, in its fastest run."""
        return self.timing.weights_per_second

    @property
    def compression_ratio(self) -> float:
        """float32 bytes over stored bytes, scales and zero points included."""
        return 4 * self.num_elements / self.nbytes if self.nbytes else 0.0

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.nbytes / max(self.num_elements, 1)

    @property
    def bound_gap_db(self) -> float:
        """How far the SQNR lies under the Gaussian rate-distortion bound at this size."""
        return gaussian_bound_db(self.bits_per_weight) - self.sqnr_db

    def to_dict(self) -> dict[str, Any]:
        derived = "compression_ratio", "bits_per_weight", "bound_gap_db", "weights_per_second"
        return asdict(self) | {name: getattr(self, name) for name in derived}


@dataclass(frozen=True, repr=False)
class BenchmarkSuite(Displayed):
    """Index it by position or by the name of a case."""

    results: tuple[BenchmarkResult, ...] = ()

    def __getitem__(self, key: int | str) -> BenchmarkResult:
        if isinstance(key, str):
            return {result.name: result for result in self.results}[key]
        return self.results[key]

    def __iter__(self) -> Iterator[BenchmarkResult]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def best_by_sqnr(self) -> BenchmarkResult | None:
        return max(self.results, key=attrgetter("sqnr_db"), default=None)

    def best_by_mse(self) -> BenchmarkResult | None:
        return min(self.results, key=attrgetter("mse"), default=None)

    def pareto_front(self) -> list[BenchmarkResult]:
        """The cases that no other beats on both compression and SQNR; smallest first."""
        return pareto_front(self.results, error=lambda result: -result.sqnr_db)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Size against error, with the Pareto front."""
        named = {result.name: result for result in self.results}
        return figures.tradeoff(named, "Benchmark suite", ax, self.pareto_front())

    def to_dict(self) -> dict[str, Any]:
        return {
            **report_header("bench"),
            "results": [result.to_dict() for result in self.results],
            "pareto_front": [result.name for result in self.pareto_front()],
        }

    def blocks(self) -> Iterator[str | Table]:
        headings = "case", "format", "weights", "SQNR dB", "MSE", "max error", "compression"
        rows = [
            (
                result.name,
                result.format,
                f"{result.num_elements:,}",
                f"{result.sqnr_db:.2f}",
                f"{result.mse:.3e}",
                f"{result.max_error:.3g}",
                f"{result.compression_ratio:.3f}x",
                f"{result.weights_per_second / 1e6:,.0f}",
            )
            for result in self.results
        ]
        yield Table((*headings, "M weights/s"), rows, "llrrrrrr")
