"""Whole checkpoints: reading headers, and each container's write."""

import json
import shutil
import tempfile
from pathlib import Path

import ml_dtypes
from safetensors.numpy import save_file

import bitwright as bw

from . import student_t


class Checkpoints:
    params = ("out.safetensors", "folder")
    param_names = ("output",)

    def setup(self, output):
        self.model = Path(tempfile.mkdtemp())
        weights = student_t((512, 1024)).astype(ml_dtypes.bfloat16)
        tensors = {f"layers.{number}.up_proj.weight": weights for number in range(128)}
        save_file(tensors, self.model / "model.safetensors")
        (self.model / "config.json").write_text(json.dumps({"model_type": "generated"}))
        self.time_compress(output)  # compiles the kernels

    def teardown(self, output):
        shutil.rmtree(self.model)

    def time_compress(self, output):
        with tempfile.TemporaryDirectory() as folder:
            bw.compress(self.model, Path(folder, output))

    def time_dry_run(self, output):
        bw.compress(self.model, self.model / output, dry_run=True)
