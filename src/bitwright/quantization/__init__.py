"""Quantizing arrays and measuring their error. Numba loads with the first kernel call."""

from bitwright.quantization.activation_stats import ActivationStats
from bitwright.quantization.arrays import compare, measure, quantize, quantize_slabs
from bitwright.quantization.error_stats import ErrorStats
from bitwright.quantization.tensor import QuantizedTensor

__all__ = [
    "ActivationStats",
    "ErrorStats",
    "QuantizedTensor",
    "compare",
    "measure",
    "quantize",
    "quantize_slabs",
]
