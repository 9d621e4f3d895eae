"""Encoding, decoding and measuring arrays."""

import ml_dtypes

import bitwright as bw
from bitwright.formats import GGML_FORMATS

from . import SHAPES, student_t


class EveryFormat:
    params = (
        *GGML_FORMATS, "int8", "int8-ch", "int4-g32-asym", "int3-g64-f16", "nf4", "nf4-dq", "fp4",
        "fp8-e4m3", "fp8-e5m2", "mxfp8", "nvfp4", "lloyd4", "codebook",
    )  # fmt: skip
    param_names = ("format",)

    def setup(self, format):
        own = bw.Format.codebook([-1, -0.5, -0.2, 0, 0.2, 0.5, 1], group_size=32)
        self.weights, self.format = student_t((1024, 1024)), own if format == "codebook" else format
        self.tensor = bw.quantize(self.weights, self.format)

    def time_quantize(self, format):
        bw.quantize(self.weights, self.format)

    def track_relative_mse(self, format):
        return bw.compare(self.weights, self.tensor).relative_mse

    def track_bits_per_weight(self, format):
        return self.tensor.bits_per_weight


class Grids:
    params = (("q4_0", "int8-ch", "nf4", "mxfp8", "q4_k"), tuple(SHAPES))
    param_names = ("format", "size")

    def setup(self, format, size):
        self.weights = student_t(SHAPES[size]).astype(ml_dtypes.bfloat16)
        self.tensor = bw.quantize(self.weights, format, "minmax")
        self.time_search(format, size)  # loads the kernels
        self.time_dequantize(format, size)

    def time_minmax(self, format, size):
        bw.quantize(self.weights, format, "minmax")

    def time_search(self, format, size):
        bw.quantize(self.weights, format, "mse")

    def time_dequantize(self, format, size):
        self.tensor.dequantize()

    def time_measure(self, format, size):
        bw.measure(self.weights, format, "minmax")


class ErrorFeedback:
    def setup(self):
        inputs = 1024
        self.inputs = student_t((2 * inputs, inputs), 1) @ student_t((inputs, inputs), 2)
        self.stats = bw.ActivationStats.from_activations(self.inputs)
        self.weights = student_t((inputs, inputs))

    def track_relative_output_mse(self):
        decoded = bw.quantize(self.weights, "q4_0", "gptq", stats=self.stats).dequantize()
        return bw.compare(self.inputs @ self.weights.T, self.inputs @ decoded.T).relative_mse
