"""Repeated timings, taken so that those of two runs can be compared."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bitwright.threads import get_threads, map_in_threads

ROUNDS = 16
_BURST_SECONDS, _FEWEST_CALLS = 0.0005, 2
_CONTROL_PIECE = 1 << 19

#: A call, and the weights that it works on.
Timed = tuple[Callable[[], object], np.ndarray]


@dataclass(frozen=True)
class Timing:
    """One sample from each round: the fastest call of a short burst."""

    weights: int
    threads: int
    seconds: tuple[float, ...]
    #: Bytes per second at which NumPy scanned the same weights, just after each sample.
    machine_speed: tuple[float, ...]

    @property
    def weights_per_second(self) -> float:
        return self.weights / min(self.seconds)


def time_in_rounds(cases: Sequence[Timed]) -> list[Timing]:
    """The cases take turns, so that a passing disturbance costs each one sample, not one all."""
    samples: list[list[tuple[float, float]]] = [[] for _ in cases]
    controls = [_control(weights) for _, weights in cases]
    for _ in range(ROUNDS):
        for (call, weights), control, taken in zip(cases, controls, samples, strict=True):
            taken.append((_fastest(call), max(weights.nbytes, 1) / _fastest(control)))
    return [
        Timing(weights.size, get_threads(), *zip(*taken, strict=True))
        for (_, weights), taken in zip(cases, samples, strict=True)
    ]


def _control(weights: np.ndarray) -> Callable[[], object]:
    """Work that no change to a kernel affects, but that a busy or slower machine does."""
    data = weights.ravel("K").view(np.uint8)
    pieces = [data[start : start + _CONTROL_PIECE] for start in range(0, data.size, _CONTROL_PIECE)]
    return partial(map_in_threads, np.max, pieces)


def _fastest(call: Callable[[], object]) -> float:
    durations: list[float] = []
    deadline = time.perf_counter() + _BURST_SECONDS
    while (start := time.perf_counter()) < deadline or len(durations) < _FEWEST_CALLS:
        call()
        durations.append(time.perf_counter() - start)
    return max(min(durations), 1e-9)
