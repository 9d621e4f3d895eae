"""The merge methods, and finding a low-rank product."""

import ml_dtypes

import bitwright as bw
from bitwright.merging.correction import low_rank_factors

from . import student_t

SHAPE = (2048, 2048)


class Merges:
    params = ("linear", "slerp", "task-arithmetic", "ties", "dare")
    param_names = ("method",)

    def setup(self, method):
        base = student_t(SHAPE)
        self.models = [
            (base + 0.1 * student_t(SHAPE, s)).astype(ml_dtypes.bfloat16) for s in (1, 2)
        ]
        self.base = None if method in ("linear", "slerp") else base.astype(ml_dtypes.bfloat16)
        self.time_merge(method)  # compiles the kernels

    def time_merge(self, method):
        bw.merge(self.models, method, base=self.base)


class LowRank:
    params = (16, 64)
    param_names = ("rank",)

    def setup(self, rank):
        self.weights = student_t(SHAPE)

    def track_error_left(self, rank):
        b, a = low_rank_factors(self.weights, rank)
        return bw.compare(self.weights, b @ a).relative_mse
