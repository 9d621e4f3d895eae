"""One call for each family of kernels: its time and its memory."""

import tracemalloc
from functools import partial

import numpy as np

import bitwright as bw
from bitwright.kernels.low_rank import add_product

from . import SHAPES, student_t


def statistics_for(weights):
    return bw.ActivationStats.from_activations(student_t((1024, weights.shape[1]), seed=1))


def low_rank(weights):
    factors = student_t((len(weights), 16)), student_t((16, weights.shape[1]))
    return partial(add_product, weights, *factors, np.empty_like(weights))


# Each takes the weights, and returns the call to measure.
FAMILIES = {
    "encode": lambda w: partial(bw.quantize, w, "q4_0"),
    "search": lambda w: partial(bw.quantize, w, "q4_k"),
    "decode": lambda w: bw.quantize(w, "q4_0").dequantize,
    "ranges": lambda w: partial(bw.MinMaxCalibrator().update, w),
    "copies": lambda w: partial(bw.quantize, w.T, "int4-g32-asym"),
    "error sums": lambda w: partial(bw.compare, w, -w),
    "sweep": lambda w: partial(bw.quantize, w, "q4_0", "gptq", stats=statistics_for(w)),
    "selection": lambda w: partial(bw.percentile, w, 99.99),
    "selection by row": lambda w: partial(bw.percentile, w, 99.9, axis=1),
    "moments": lambda w: partial(bw.describe, w),
    "float bins": lambda w: partial(bw.HistogramCalibrator().update, w),
    "histogram and divergence": lambda w: partial(bw.quantize, w, "int4", "entropy"),
    "masks": lambda w: partial(bw.prune, w, 0.5),
    "sparse sweep": lambda w: partial(bw.prune, w, "2:4", "sparsegpt", stats=statistics_for(w)),
    "blend": lambda w: partial(bw.merge, [w, -w]),
    "low rank": low_rank,
}


def call_each_family():
    for prepare in FAMILIES.values():
        prepare(student_t(SHAPES["small"]))()


class Families:
    params = (tuple(FAMILIES), tuple(SHAPES))
    param_names = ("family", "size")

    def setup(self, family, size):
        self.call = FAMILIES[family](student_t(SHAPES[size]))
        self.call()  # loads the kernels

    def time_call(self, family, size):
        self.call()

    def track_memory(self, family, size):
        # The process's peak would hide these arrays behind Numba and the setup.
        bw.set_threads(1)
        tracemalloc.start()
        self.call()
        return max(tracemalloc.get_traced_memory()[1], 1 << 16)  # Less is noise.

    track_memory.unit = "bytes"
