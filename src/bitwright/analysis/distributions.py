"""The shape of a tensor's distribution: moments over every value, and fits to a sample."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bitwright.analysis.display import Displayed, Table
from bitwright.errors import BitwrightError
from bitwright.quantization.backend import kernels
from bitwright.quantization.inputs import as_floats, unusable_error
from bitwright.quantization.percentiles import in_memory_order

SAMPLE_SIZE = 4096
OUTLIER_SIGMAS = 3.0
_FEWEST_FITTED = 8
_DEGREES = 0.5, 1000.0  # Beyond these, Student's t is no model of weights, or is the normal.


@dataclass(frozen=True)
class Fit:
    """`scipy.stats.<family>(**parameters)` by maximum likelihood."""

    family: str
    parameters: dict[str, float]
    #: The Kolmogorov–Smirnov statistic: the largest gap between the two cumulative distributions.
    ks_distance: float
    #: The Bayesian information criterion, which charges for each parameter. Lower is better.
    bic: float

    @property
    def name(self) -> str:
        return {"norm": "normal", "laplace": "Laplace", "t": "Student t"}[self.family]

    def cdf(self, values: np.ndarray) -> np.ndarray:
        # Not scipy.stats: it takes longer to import, and to fit one t, than all of this takes.
        from scipy.special import ndtr, stdtr

        z = (values - self.parameters["loc"]) / self.parameters["scale"]
        if self.family == "laplace":
            return 0.5 - np.sign(z) * np.expm1(-np.abs(z)) / 2
        return ndtr(z) if self.family == "norm" else stdtr(self.parameters["df"], z)

    def __str__(self) -> str:
        return f"{self.name}({self.parameters['df']:.1f})" if self.family == "t" else self.name


@dataclass(frozen=True, repr=False)
class Distribution(Displayed):
    """`fits`, best first, rest on `sample_size` values, and everything else on all `count`."""

    count: int
    mean: float
    std: float
    minimum: float
    maximum: float
    #: Excess kurtosis: 0 for the normal, 3 for Laplace's; NaN where all values are equal.
    kurtosis: float
    outlier_share: float
    fits: tuple[Fit, ...]
    sample_size: int
    seed: int

    @property
    def best_fit(self) -> Fit | None:
        """None where the values are too few, or all equal."""
        return self.fits[0] if self.fits else None

    @property
    def sampled(self) -> bool:
        return self.sample_size < self.count

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "best_fit": self.best_fit.family if self.best_fit else None,
            "moments_from": "kernels over every value",
            "fits_from": "a seeded sample" if self.sampled else "every value",
        }

    def blocks(self) -> Iterator[str | Table]:
        yield distribution_table({f"{self.count:,} values": self})
        sample = f"a sample of {self.sample_size:,} with seed {self.seed}"
        yield f"Kernels summed every value. The fits use {sample if self.sampled else 'all too'}."


def distribution_table(named: dict[str, Distribution], heading: str = "") -> Table:
    rows = [
        (
            name,
            f"{each.std:.3g}",
            f"{each.kurtosis:.2f}",
            f"{each.outlier_share:.2%}",
            str(each.best_fit or ""),
            f"{each.best_fit.ks_distance:.3f}" if each.best_fit else "",
        )
        for name, each in named.items()
    ]
    headings = heading, "std", "excess kurtosis", "outliers", "best fit", "KS distance"
    return Table(headings, rows, "lrrrlr")


def describe(
    weights: Any,
    *,
    outlier_sigmas: float = OUTLIER_SIGMAS,
    sample_size: int = SAMPLE_SIZE,
    seed: int = 0,
) -> Distribution:
    """Kurtosis, the share over `outlier_sigmas` deviations from the mean, and the best fit."""
    from bitwright.kernels.moments import power_sums

    if sample_size < _FEWEST_FITTED or not outlier_sigmas > 0:
        raise BitwrightError(
            f"sample_size must be at least {_FEWEST_FITTED} and outlier_sigmas above 0, "
            f"not {sample_size} and {outlier_sigmas}"
        )
    array = as_floats(weights)
    count, matrix = array.size, in_memory_order(array)
    if not count:
        return Distribution(0, 0.0, 0.0, 0.0, 0.0, math.nan, 0.0, (), 0, seed)
    finite, low, high = kernels.value_range(matrix)
    if not finite:
        raise unusable_error(array)
    picks = np.random.default_rng(seed).choice(count, min(count, sample_size), replace=False)
    sample = array.flat[np.sort(picks)].astype(np.float64)

    # A first pass about a typical value finds the mean; the second, about that, loses no digits.
    typical = float(np.median(sample))
    first, second, *_ = power_sums(matrix, typical, math.inf)
    mean = typical + first / count
    limit = outlier_sigmas * math.sqrt(max(second / count - (first / count) ** 2, 0))
    _, second, _, fourth, outliers = power_sums(matrix, mean, limit)
    variance = second / count
    kurtosis = fourth / count / variance**2 - 3 if variance**2 else math.nan
    return Distribution(
        count, mean, math.sqrt(variance), low, high, kurtosis, outliers / count, _fits(sample),
        sample.size, seed,
    )  # fmt: skip


def _fits(sample: np.ndarray) -> tuple[Fit, ...]:
    sample, size = np.sort(sample), sample.size
    if size < _FEWEST_FITTED or sample[0] == sample[-1]:
        return ()

    def fit(family: str, cost: float, **parameters: float) -> Fit:
        """`cost` is the mean negative log-likelihood at a scale of 1."""
        gaps = Fit(family, parameters, 0, 0).cdf(sample) - np.arange(size) / size
        bic = 2 * size * (cost + math.log(parameters["scale"])) + len(parameters) * math.log(size)
        return Fit(family, parameters, float(max(gaps.max(), 1 / size - gaps.min())), float(bic))

    median = float(np.median(sample))
    spread = float(np.abs(sample - median).mean())
    df, shift, stretch, t_cost = _student_t((sample - median) / spread)
    normal_cost = math.log(2 * math.pi * math.e) / 2
    fits = (
        fit("norm", normal_cost, loc=float(sample.mean()), scale=float(sample.std())),
        fit("laplace", 1 + math.log(2), loc=median, scale=spread),
        fit("t", t_cost, df=df, loc=median + shift * spread, scale=stretch * spread),
    )
    return tuple(sorted(fits, key=lambda each: each.bic))


def _student_t(values: np.ndarray) -> tuple[float, float, float, float]:
    """Degrees of freedom, location, scale, and mean negative log-likelihood at a scale of 1."""
    from scipy.optimize import minimize
    from scipy.special import betaln, digamma

    def cost_and_gradient(point: np.ndarray) -> tuple[float, list[float]]:
        df, location, scale = math.exp(point[0]), point[1], math.exp(point[2])
        z = (values - location) / scale
        squares = z * z
        logs, pull = np.log1p(squares / df).sum() / z.size, (df + 1) / z.size / (df + squares)
        pulled = (pull * squares).sum()
        cost = point[2] + point[0] / 2 + betaln(df / 2, 0.5) + (df + 1) / 2 * logs
        by_df = (1 + df * (digamma(df / 2) - digamma((df + 1) / 2) + logs) - pulled) / 2
        return cost, [by_df, -(pull * z).sum() / scale, 1 - pulled]

    # The floor on the scale matters where most values are equal, as in a pruned tensor.
    bounds = [np.log(_DEGREES), (values[0], values[-1]), (-12, 3)]
    best = minimize(cost_and_gradient, [1.6, 0, 0], jac=True, bounds=bounds, method="TNC")
    return math.exp(best.x[0]), float(best.x[1]), math.exp(best.x[2]), best.fun - best.x[2]
