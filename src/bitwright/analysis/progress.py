"""Telling a caller how far long work has come."""

from collections.abc import Callable

#: Called with the weights done so far, and the total.
Progress = Callable[[int, int], None]


class WeightCounter:
    def __init__(self, total: int, progress: Progress | None) -> None:
        self._done, self._total, self._progress = 0, total, progress
        self.advance(0)

    def advance(self, weights: int) -> None:
        self._done += weights
        if self._progress:
            self._progress(self._done, self._total)
