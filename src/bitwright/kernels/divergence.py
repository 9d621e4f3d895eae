"""The clipping threshold that loses the least information, by Kullback–Leibler divergence.

For each threshold, P is the histogram of magnitudes with the clipped values added to its last
bin, and Q is the unclipped part merged into the grid's levels and spread back over the bins that
were in use. Two things differ from TensorRT's version, which clips small or narrow tensors
ruinously: Q is not renormalized, so clipping always costs, and the divergence that sampling noise
alone would give (half a nat for each bin merged away) is subtracted.
"""

import math
from collections.abc import Callable

import numpy as np

from bitwright.kernels.compiler import OutDoubles, kernel
from bitwright.kernels.simd import scratch

BINS = 2048
_FEWEST_BINS = 128
_EDGES = BINS + 1


def kept_share(counts: np.ndarray, levels: int) -> float:
    """How much of the range of `BINS` counts of magnitudes a grid of `levels` should span."""
    return _threshold_finder()(counts, levels) / BINS


@kernel
def _threshold_finder() -> Callable[..., int]:
    def find(counts: OutDoubles, levels: int) -> int:
        # Running sums, which make a threshold cost one step per level and not per bin.
        mass, used = scratch(np.float64, _EDGES), scratch(np.float64, _EDGES)
        information = scratch(np.float64, _EDGES)
        mass[0] = used[0] = information[0] = 0.0
        for index in range(BINS):
            count = counts[max(index, 1)]  # Zeros are stored exactly, so their spike is ignored.
            mass[index + 1] = mass[index] + count
            used[index + 1] = used[index] + (count > 0)
            information[index + 1] = information[index]
            if count > 1:
                information[index + 1] += count * math.log(count)

        best, least, end = BINS, np.inf, BINS
        while end >= max(_FEWEST_BINS, levels):
            clipped, last = mass[BINS] - mass[end], counts[end - 1]
            divergence, start, density = information[end], 0, 1.0
            for level in range(1, levels + 1):
                stop = level * end // levels
                count, bins = mass[stop] - mass[start], used[stop] - used[start]
                density = count / bins if bins else 1.0
                if density != 1:
                    divergence -= count * math.log(density)
                divergence -= max(bins - 1, 0.0) / 2
                start = stop
            if clipped:
                divergence += (last + clipped) * math.log(last + clipped)
                divergence -= last * math.log(max(last, 1.0)) + clipped * math.log(density)
            if divergence < least:
                best, least = end, divergence
            end -= end >> 6
        return best

    return find
