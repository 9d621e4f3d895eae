"""The merge methods, and the settings that each takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bitwright.errors import BitwrightError

METHODS = ("linear", "slerp", "task-arithmetic", "ties", "dare")
DEFAULT_DENSITIES = {"ties": 0.2, "dare": 0.5}
MOST_MODELS = 256
_LARGEST_WEIGHT = 1e30


@dataclass(frozen=True)
class Merge:
    """Checked settings, with a weight and a density for each model."""

    method: str
    weights: tuple[float, ...]
    densities: tuple[float, ...]
    #: TIES divides by the weights of the models that agree, which differ from value to value.
    normalize: bool
    scale: float
    seed: int

    @classmethod
    def of(
        cls,
        method: str,
        count: int,
        has_base: bool,
        weights: Sequence[float] | None = None,
        density: float | Sequence[float] | None = None,
        normalize: bool | None = None,
        scale: float = 1.0,
        seed: int = 0,
    ) -> "Merge":
        method = method.lower().replace("_", "-")
        _check_inputs(method, count, has_base)
        if density is not None and method not in DEFAULT_DENSITIES:
            raise BitwrightError(f"a density is for ties and dare, not {method}")
        if density is None:
            density = DEFAULT_DENSITIES.get(method, 1.0)
        densities = _one_each("density", density, count, may_share=True)
        if not all(0 < each <= 1 for each in densities):
            raise BitwrightError(f"a density must be over 0 and at most 1, not {density}")
        if not math.isfinite(scale) or (scale != 1 and not has_base):
            raise BitwrightError("a scale must be finite, and is for the methods that take a base")
        if seed < 0:
            raise BitwrightError(f"the seed must be 0 or more, not {seed}")
        if normalize is None:
            # Normalizing would turn "half of this change", or "take it away", into "all of it".
            normalize = weights is None or method not in ("task-arithmetic", "dare")
        shares = (1.0,) * count if weights is None else _one_each("weight", weights, count)
        if max(map(abs, shares)) > _LARGEST_WEIGHT:
            raise BitwrightError(f"weights must be at most {_LARGEST_WEIGHT:g} in size")
        if method == "slerp" or (normalize and method != "ties"):
            if (whole := math.fsum(shares)) <= 1e-9 * max(map(abs, shares)):
                raise BitwrightError("weights that are normalized must add up to more than 0")
            shares = tuple(share / whole for share in shares)
        return cls(method, shares, densities, normalize, scale, seed)

    def averaging(self, count: int) -> "Merge":
        """A mean of `count` inputs, base included. Unlike a sum of changes, it keeps signs."""
        shares = [max(weight, 0) for weight in self.weights]
        shares += [0] * (count - len(shares))
        if not any(shares):
            shares[-1] = 1
        weights = tuple(share / sum(shares) for share in shares)
        return Merge("linear", weights, (1.0,) * count, True, 1.0, 0)


def _check_inputs(method: str, count: int, has_base: bool) -> None:
    if method not in METHODS:
        raise BitwrightError(f"unknown merge method {method!r}; use {', '.join(METHODS)}")
    if not 1 <= count <= MOST_MODELS:
        raise BitwrightError(f"a merge takes from 1 to {MOST_MODELS} models, not {count}")
    if method == "slerp" and count != 2:
        raise BitwrightError(f"slerp takes two models, not {count}")
    if has_base == (method in ("linear", "slerp")):
        problem = "takes no base" if has_base else "needs the base that the models were tuned from"
        raise BitwrightError(f"{method} {problem}")


def _one_each(
    what: str, given: float | Sequence[float], count: int, may_share: bool = False
) -> tuple[float, ...]:
    numbers = tuple(np.asarray(given, np.float64).ravel().tolist())
    if may_share and len(numbers) == 1:
        numbers *= count
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise BitwrightError(f"give one finite {what} for each of the {count} models, not {given}")
    return numbers
