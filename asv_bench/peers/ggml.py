"""ggml's own encoders and decoders, from the llama.cpp on PATH, on as many threads as ours."""

import ctypes
import shutil
from functools import cache
from itertools import pairwise
from pathlib import Path

import gguf
import numpy as np

from bitwright.threads import map_in_threads

_CHUNKS = 16


@cache
def _library():
    program = shutil.which("llama-quantize")
    if program is None:
        raise SystemExit("llama-quantize is not on PATH")
    folder = Path(program).resolve().parents[1] / "lib"
    library = ctypes.CDLL(str(min(folder.glob("libggml-base.*"))))
    pointer, size = ctypes.c_void_p, ctypes.c_int64
    library.ggml_quantize_chunk.argtypes = [ctypes.c_int, pointer, pointer, *[size] * 3, pointer]
    return library


def _row_ranges(rows):
    edges = np.linspace(0, rows, min(_CHUNKS, rows) + 1).astype(int).tolist()
    return list(pairwise(edges))


def encode(weights, name, importance=None):
    """`weights` and `importance` are contiguous float32."""
    kind = gguf.GGMLQuantizationType[name.upper()]
    rows, columns = weights.shape
    out = np.empty(gguf.quant_shape_to_byte_shape(weights.shape, kind), np.uint8)
    source, target = weights.ctypes.data, out.ctypes.data
    hint = None if importance is None else importance.ctypes.data
    chunk = _library().ggml_quantize_chunk
    map_in_threads(
        lambda span: chunk(
            kind, source, target, span[0] * columns, span[1] - span[0], columns, hint
        ),
        _row_ranges(rows),
    )
    return out


def decode(data, name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    out = np.empty(gguf.quant_shape_from_byte_shape(data.shape, kind), np.float32)
    function = getattr(_library(), f"dequantize_row_{name.replace('_k', '_K')}")
    function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]

    def decode_rows(span):
        rows = slice(*span)
        function(data[rows].ctypes.data, out[rows].ctypes.data, out[rows].size)

    map_in_threads(decode_rows, _row_ranges(len(out)))
    return out
