"""One format of each kind. Every variant compiles its own kernels, so tests share this list."""

from bitwright.formats import GGML_FORMATS

GGUF = list(GGML_FORMATS)
K_AND_IQ = [name for name in GGUF if "k" in name or "iq" in name]
NATIVE = [
    "int4", "int8-ch", "int4-g32-asym", "int3-ch-asym-f16", "int4-g64-bf16", "nf4", "nf4-dq", "fp4",
    "fp8-e4m3", "fp8-e5m2-ch", "mxfp8", "nvfp4", "lloyd3",
]  # fmt: skip
EVERY = GGUF + NATIVE
