"""Masks, the methods that make up for them, and sparse storage."""

import shutil
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import bitwright as bw

from . import student_t


class Pruning:
    params = (("magnitude", "wanda", "sparsegpt", "admm"), ("50%", "2:4"))
    param_names = ("method", "sparsity")

    def setup(self, method, sparsity):
        side = 2048 if method in ("magnitude", "wanda") else 512
        self.weights = student_t((side, side))
        self.inputs = np.cumsum(student_t((1024, side)), axis=1)  # Neighbours are correlated.
        stats = bw.ActivationStats.from_activations(self.inputs, gram=method != "wanda")
        self.stats = None if method == "magnitude" else stats
        self.time_prune(method, sparsity)  # compiles the kernels

    def time_prune(self, method, sparsity):
        bw.prune(self.weights, sparsity, method, stats=self.stats)

    def track_relative_output_error(self, method, sparsity):
        pruned = bw.prune(self.weights, sparsity, method, stats=self.stats).weights
        return bw.compare(self.inputs @ self.weights.T, self.inputs @ pruned.T).relative_mse


class SparseFile:
    params = ("bf16", "int4-g32-asym-f16")
    param_names = ("format",)

    def setup(self, format):
        self.folder = Path(tempfile.mkdtemp())
        weights = student_t((2048, 2048)).astype(ml_dtypes.bfloat16)
        save_file({"fc.weight": weights}, self.folder / "model.safetensors")
        self.time_write(format)
        self.time_read(format)

    def teardown(self, format):
        shutil.rmtree(self.folder)

    def time_write(self, format):
        bw.prune_model(self.folder, self.folder / "out.safetensors", 0.5, format=format)

    def time_read(self, format):
        bw.load(self.folder / "out.safetensors")["fc.weight"]
