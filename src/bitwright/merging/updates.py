"""The values of an adapted tensor. The kernels load on first use."""

import numpy as np

from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import TensorError
from bitwright.merging.adapter import Layer
from bitwright.quantization.inputs import converted, first_unusable


def adapted(weight: Tensor, layer: Layer, transposed: bool) -> np.ndarray:
    """With `transposed`, the weight is stored (in, out)."""
    from bitwright.kernels.low_rank import add_product

    a, b = (_as_float32(factor).reshape(factor.shape[0], -1) for factor in (layer.a, layer.b))
    with np.errstate(over="ignore"):
        b = b * np.float32(layer.scale)
    left, right = (a.T, b.T) if transposed else (b, a)
    values, dtype = weight.values(), weight.dtype
    out = np.empty((len(left), right.shape[1]), np.float32 if layer.magnitudes else dtype)
    if not add_product(values.reshape(out.shape), left, right, out):
        problem = first_unusable(values)
        raise TensorError(f"found {problem}" if problem else f"the adapter overflows {out.dtype}")
    if layer.magnitudes:
        rows = out.T if transposed else out
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
        factors = _as_float32(layer.magnitudes).ravel() / np.where(lengths > 0, lengths, 1)
        rows *= factors.astype(np.float32)[:, None]
        out = converted(out, dtype, weight.name)
    return out.reshape(weight.shape)


def in_dtype(saved: Tensor, dtype: np.dtype) -> np.ndarray:
    values = saved.values()
    if values.dtype == dtype or not saved.is_float:
        return values.astype(dtype, copy=False)
    return converted(values, dtype, saved.name)


def _as_float32(tensor: Tensor) -> np.ndarray:
    return converted(tensor.values(), np.float32, tensor.name)
