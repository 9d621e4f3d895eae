"""The generated models of the table, and what their rows are set against."""

import shutil
from functools import partial

import numpy as np
from ml_dtypes import bfloat16

import bitwright as bw
from asv_bench.peers.features.jobs import run
from asv_bench.peers.generated_models import llama_config, write_lora, write_model
from asv_bench.peers.racing import best_seconds, reader, seconds_once

MODELS = {
    "small": (llama_config(2, 256, 768, 1013), np.float32),
    "large": (llama_config(2, 1792, 4864, 20011), bfloat16),
    "thin": (llama_config(97, 256, 512, 3001), np.float16),
}


class Files:
    """One generated model, and what is made from it, each written on first use."""

    def __init__(self, root, size):
        self.size, self._root, self.out = size, root / size, root / "out"
        self._config, self._dtype = MODELS[size]

    @property
    def model(self):
        return self.variant(0)

    @property
    def adapter(self):
        if not (folder := self._root / "adapter").exists():
            write_lora(folder, self._config)
        return folder

    def variant(self, number):
        if not (folder := self._root / f"model{number}").exists():
            write_model(folder, self._config, self._dtype, number)
        return folder

    def stored_as(self, name, format=None):
        if not (path := self._root / name).exists():
            bw.compress(self.model, path, format)
        return path

    def clear(self):
        shutil.rmtree(self.out, ignore_errors=True)

    def copying(self, *sources, share=0.0):
        """The time to read these files, and to write this share of the model's bytes."""

        def mapped(path):
            return np.memmap(path if path.is_file() else path / "model.safetensors", mode="r")

        def copy():
            reader(*map(mapped, sources))()
            self.out.mkdir()
            (self.out / "copy").write_bytes(block[: int(share * len(block))])

        block = mapped(self.model)
        return partial(best_seconds, copy, between=self.clear)

    def llama_quantize(self, preset):
        source, threads = self.stored_as("f16.gguf", "f16"), str(bw.get_threads())
        command = "llama-quantize", source, self._root / "theirs.gguf", preset, threads
        return partial(seconds_once, partial(run, *command))
