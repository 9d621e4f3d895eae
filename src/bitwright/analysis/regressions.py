"""Whether a run is worse than an earlier one in error, size or speed."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import harmonic_mean, median
from typing import Any

from bitwright.analysis.baseline import Baseline, Figures
from bitwright.analysis.benchmark_results import BenchmarkSuite
from bitwright.analysis.display import Displayed, Table
from bitwright.analysis.report import Report
from bitwright.analysis.timing import Timing
from bitwright.errors import BitwrightError

MAX_ERROR_RATIO = 1.01
MAX_SLOWDOWN = 1.3
#: Shared between all the cases of a run.
SIGNIFICANCE = 0.01
_MAX_SIZE_RATIO = 1.001
_FEWEST_SAMPLES = 8  # With fewer, a dozen rank tests cannot reach that significance.


@dataclass(frozen=True)
class Change:
    """Ratios are new over old, so above 1 is worse."""

    name: str
    error_ratio: float
    size_ratio: float
    #: Of the median times; None where speed was not compared.
    time_ratio: float | None
    #: Of the hypothesis that the slowdown is within the limit.
    p_value: float | None
    #: Any of "error", "size" and "speed".
    regressed: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class BaselineCheck(Displayed):
    changes: tuple[Change, ...]
    notes: tuple[str, ...] = ()

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.regressed]

    @property
    def passed(self) -> bool:
        return not self.regressions

    @property
    def summary(self) -> str:
        if self.passed:
            return f"No regression in {len(self.changes)} compared with the baseline."
        found = (f"{each.name} ({', '.join(each.regressed)})" for each in self.regressions)
        return f"Worse than the baseline: {'; '.join(found)}"

    def to_dict(self) -> dict[str, Any]:
        changes = [asdict(change) for change in self.changes]
        return {"passed": self.passed, "results": changes, "notes": list(self.notes)}

    def blocks(self) -> Iterator[str | Table]:
        rows = [
            (
                change.name,
                f"{change.error_ratio:.3f}x",
                f"{change.size_ratio:.3f}x",
                "" if change.time_ratio is None else f"{change.time_ratio:.2f}x",
                "" if change.p_value is None else f"{change.p_value:.1g}",
                ", ".join(change.regressed),
            )
            for change in self.changes
        ]
        yield Table(("new / old", "error", "size", "time", "p", "regressed"), rows, "lrrrrl")
        yield from self.notes
        yield self.summary


def check_baseline(
    result: BenchmarkSuite | Report,
    baseline: BenchmarkSuite | Report | Baseline | str | Path,
    *,
    max_error_ratio: float = MAX_ERROR_RATIO,
    max_slowdown: float = MAX_SLOWDOWN,
) -> BaselineCheck:
    """Compare a suite or report with an earlier one, or with a file of its JSON.

    A `max_slowdown` of infinity leaves speed out. See docs/regressions.md.
    """
    if not (max_error_ratio >= 1 and max_slowdown >= 1):
        raise BitwrightError(
            f"the limits are ratios of 1 or more, not {max_error_ratio} and {max_slowdown}"
        )
    current = Baseline.from_dict(result.to_dict())
    if isinstance(baseline, str | Path):
        baseline = Baseline.load(baseline, current.command)
    elif not isinstance(baseline, Baseline):
        baseline = Baseline.from_dict(baseline.to_dict())
    new, old = current.figures, baseline.figures
    names = [name for name in new if name in old]
    if not names:
        raise BitwrightError(f"the baseline has none of {', '.join(new)}")
    level = SIGNIFICANCE / len(names)
    changes = [_change(n, new[n], old[n], max_error_ratio, max_slowdown, level) for n in names]
    left_out = {
        "Not in the baseline": [name for name in new if name not in old],
        "Only in the baseline": [name for name in old if name not in new],
        "Speed was not compared, for want of like timings": [
            each.name for each in changes if each.p_value is None and max_slowdown < math.inf
        ],
        "Slower, but within the noise or the machine's own slowdown": [
            each.name
            for each in changes
            if (each.time_ratio or 0) > max_slowdown and "speed" not in each.regressed
        ],
    }
    notes = [f"{why}: {', '.join(listed)}." for why, listed in left_out.items() if listed]
    return BaselineCheck(tuple(changes), tuple(notes))


def _change(
    name: str, new: Figures, old: Figures, max_error_ratio: float, max_slowdown: float, level: float
) -> Change:
    if new.weights != old.weights:
        raise BitwrightError(
            f"{name} has {new.weights:,} weights, but {old.weights:,} in the baseline; "
            "use the same model or --size"
        )
    error = _ratio(new.relative_mse, old.relative_mse)
    size = _ratio(new.bits_per_weight, old.bits_per_weight)
    time, p_value = _slowdown(new.timing, old.timing, max_slowdown)
    worse = {
        "error": error > max_error_ratio,
        "size": size > _MAX_SIZE_RATIO,
        "speed": p_value is not None and p_value < level,
    }
    return Change(name, error, size, time, p_value, tuple(filter(worse.get, worse)))


def _slowdown(
    new: Timing | None, old: Timing | None, limit: float
) -> tuple[float, float] | tuple[None, None]:
    """The ratio of median times, and the p-value that it is within `limit`.

    The samples of one process share its luck, so a test for any difference at all would often
    fire between identical runs. Hence the limit, which widens if the machine has slowed.
    """
    if not new or not old or new.weights != old.weights or limit == math.inf:
        return None, None
    if min(len(new.seconds), len(old.seconds)) < _FEWEST_SAMPLES:
        return None, None
    if new.threads != old.threads:
        raise BitwrightError(
            f"the baseline was timed with --threads {old.threads}, and this run with "
            f"{new.threads}; use the same, or leave speed out with --max-slowdown inf"
        )
    from scipy.stats import mannwhitneyu

    allowed = limit * max(1, harmonic_mean(old.machine_speed) / harmonic_mean(new.machine_speed))
    test = mannwhitneyu(new.seconds, [allowed * s for s in old.seconds], alternative="greater")
    return median(new.seconds) / median(old.seconds), float(test.pvalue)


def _ratio(new: float, old: float) -> float:
    return 1.0 if new == old else new / old if old else math.inf
