"""The merge methods, applying a low-rank product, and finding one."""

import ml_dtypes
import numpy as np

import bitwright as bw
from bitwright.kernels.low_rank import add_product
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
        self.factors = student_t((SHAPE[0], rank)), student_t((rank, SHAPE[1]))
        self.out = np.empty(SHAPE, ml_dtypes.bfloat16)
        self.time_add_product(rank)

    def time_add_product(self, rank):
        add_product(self.weights, *self.factors, self.out)

    def track_error_left(self, rank):
        b, a = low_rank_factors(self.weights, rank)
        return bw.compare(self.weights, b @ a).relative_mse
