"""The results of an evaluation, with bootstrap intervals over sequences."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from bitwright.analysis.display import Displayed, Table
from bitwright.sizes import size_text

_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN for a single sequence."""

    value: float
    low: float
    high: float

    @staticmethod
    def of_mean(per_sequence: np.ndarray) -> "Estimate":
        count, mean = len(per_sequence), float(per_sequence.mean())
        if count < 2:
            return Estimate(mean, math.nan, math.nan)
        random = np.random.default_rng(0)
        means = [random.choice(per_sequence, count).mean() for _ in range(_RESAMPLES)]
        return Estimate(mean, *np.quantile(means, [0.025, 0.975]).tolist())

    def text(self, spec: str) -> str:
        interval = "" if math.isnan(self.low) else f" ({self.low:{spec}} to {self.high:{spec}})"
        return f"{self.value:{spec}}{interval}"


@dataclass(frozen=True, eq=False)
class Scores:
    """One model's means for each sequence. Losses and divergences are in nats."""

    name: str
    nbytes: int
    losses: np.ndarray
    divergences: np.ndarray
    agreements: np.ndarray

    @property
    def perplexity(self) -> Estimate:
        with np.errstate(over="ignore"):
            return Estimate(*np.exp(Estimate.of_mean(self.losses)).tolist())

    @property
    def kl_divergence(self) -> Estimate:
        return Estimate.of_mean(self.divergences)

    @property
    def top_token_agreement(self) -> Estimate:
        return Estimate.of_mean(self.agreements)

    def kl_difference(self, other: "Scores") -> Estimate:
        """Paired: both models are judged on the same draws of sequences."""
        return Estimate.of_mean(self.divergences - other.divergences)

    def to_dict(self) -> dict[str, Any]:
        measures = "perplexity", "kl_divergence", "top_token_agreement"
        estimates = {name: getattr(self, name)._asdict() for name in measures}
        return {"name": self.name, "nbytes": self.nbytes, **estimates}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Displayed):
    text: str
    sequence_length: int
    reference: Scores
    results: tuple[Scores, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "sequences": len(self.reference.losses),
            "sequence_length": self.sequence_length,
            "reference": self.reference.to_dict(),
            "results": [scores.to_dict() for scores in self.results],
            "comparisons": [
                {"first": a.name, "second": b.name, "kl_difference": a.kl_difference(b)._asdict()}
                for a, b in combinations(self.results, 2)
            ],
        }

    def blocks(self) -> Iterator[str | Table]:
        rows = [
            (
                scores.name,
                size_text(scores.nbytes),
                scores.perplexity.text(".2f"),
                "" if scores is self.reference else scores.kl_divergence.text(".4f"),
                "" if scores is self.reference else scores.top_token_agreement.text(".1%"),
            )
            for scores in (self.reference, *self.results)
        ]
        headings = "model", "tensors", "perplexity", "KL divergence", "same top token"
        yield Table(headings, rows, "lrrrr")
        if pairs := [_compared(*pair) for pair in combinations(self.results, 2)]:
            yield Table(("first", "second", "KL, first − second", "better"), pairs, "llrl")
        yield (
            f"{len(self.reference.losses)} × {self.sequence_length} tokens of {self.text}; "
            "95% intervals over sequences"
        )


def _compared(first: Scores, second: Scores) -> tuple[str, ...]:
    difference = first.kl_difference(second)
    better = "first" if difference.high < 0 else "second" if difference.low > 0 else "unclear"
    return first.name, second.name, difference.text("+.4f"), better
