"""GGUF, the format of llama.cpp: reading it, converting to it, and llama-quantize's presets."""

from bitwright.checkpoints.gguf.architectures import ARCHITECTURES
from bitwright.checkpoints.gguf.container import GgufContainer
from bitwright.checkpoints.gguf.imatrix import Imatrix, read_imatrix, write_imatrix
from bitwright.checkpoints.gguf.presets import DEFAULT_PRESET, PRESETS, as_preset
from bitwright.checkpoints.gguf.reader import read_gguf
from bitwright.checkpoints.gguf.tensor_map import TensorLink, TensorMap

__all__ = [
    "ARCHITECTURES",
    "DEFAULT_PRESET",
    "PRESETS",
    "GgufContainer",
    "Imatrix",
    "TensorLink",
    "TensorMap",
    "as_preset",
    "read_gguf",
    "read_imatrix",
    "write_imatrix",
]
