"""What the array benchmarks share: data, timing and the speed of memory."""

import math
import time
from functools import partial

import numba
import numpy as np

from bitwright.threads import map_in_threads


def best_seconds(function, budget=0.25, between=lambda: None, long_run=math.inf):
    """The fastest of as many runs as fit in `budget` seconds. `between` is not timed.

    The first may compile, so there is a second unless the first took `long_run` seconds.
    """
    times = []
    while not times or (sum(times[1:]) < budget and times[0] < long_run):
        times.append(seconds_once(function))
        between()
    return min(times)


def seconds_once(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def best_in_turns(*sides, rounds=3):
    """Each side's best seconds. They take turns, since the cost of fresh memory drifts."""
    times = [[best_seconds(side, 0.1) for side in sides] for _ in range(rounds)]
    return np.min(times, axis=0)


@numba.njit(nogil=True)
def _touch(words):
    seen = np.uint64(0)
    for index in range(words.size):
        seen ^= words[index]
    return seen


def reader(*arrays):
    """A call that reads the arrays once on our threads: no kernel can be faster."""
    words = [array.reshape(-1).view(np.uint8) for array in arrays]
    words = [each[: each.size // 8 * 8].view(np.uint64) for each in words]
    chunks = [chunk for each in words for chunk in np.array_split(each, 8)]
    return partial(map_in_threads, _touch, chunks)


def read_seconds(*arrays):
    return best_seconds(reader(*arrays))


def rate(array, seconds):
    return f"{array.size / seconds / 1e6:6.0f} M/s"
