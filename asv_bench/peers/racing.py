"""What the array benchmarks share: data, timing and the speed of memory."""

import math
import time

import numba
import numpy as np

from asv_bench.benchmarks import student_t as student_t
from bitwright.threads import map_in_threads


def best_seconds(function, budget=0.25):
    """The fastest of as many runs as fit in `budget` seconds, and of at least two."""
    best, runs, start = math.inf, 0, None
    while runs < 2 or time.perf_counter() < start + budget:
        before = time.perf_counter()
        function()
        best, runs = min(best, time.perf_counter() - before), runs + 1
        start = start or time.perf_counter()  # The first run may compile.
    return best


def speed_ratio(ours, theirs, rounds=3):
    """Their best time over ours, taking turns, since the cost of fresh memory drifts."""
    times = [(best_seconds(ours, 0.1), best_seconds(theirs, 0.1)) for _ in range(rounds)]
    our_best, their_best = map(min, zip(*times, strict=True))
    return their_best / our_best


@numba.njit(nogil=True)
def _touch(words):
    seen = np.uint64(0)
    for index in range(words.size):
        seen ^= words[index]
    return seen


def read_seconds(*arrays):
    """The time to read the arrays once on our threads: no kernel can be faster."""
    words = [array.reshape(-1).view(np.uint8) for array in arrays]
    words = [each[: each.size // 8 * 8].view(np.uint64) for each in words]
    chunks = [chunk for each in words for chunk in np.array_split(each, 8)]
    return best_seconds(lambda: map_in_threads(_touch, chunks))


def rate(array, seconds):
    return f"{array.size / seconds / 1e6:6.0f} M/s"
