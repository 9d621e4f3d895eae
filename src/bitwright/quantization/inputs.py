"""Checks what users pass as weights and importance, and finds what is wrong with it."""

import sys
from typing import Any

import ml_dtypes
import numpy as np

from bitwright.errors import RangeError, TensorError
from bitwright.formats import Format
from bitwright.quantization.backend import kernels

FLOAT_DTYPES = frozenset(map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16, np.float64)))
_SCANNED_AT_ONCE = 1 << 20


def as_floats(values: Any) -> np.ndarray:
    """An array, memory map, CPU torch tensor or list as a floating-point array, without a copy."""
    if type(values) is np.ndarray and values.dtype in FLOAT_DTYPES:
        return values
    array = as_array(values)
    if array.dtype not in FLOAT_DTYPES:
        raise TensorError(f"expected float32, float16, bfloat16 or float64, not {array.dtype}")
    return array


def as_array(values: Any) -> np.ndarray:
    """The same for any dtype."""
    torch = sys.modules.get("torch")
    if torch and isinstance(values, torch.Tensor):
        values = _from_torch(torch, values)
    elif np.ma.is_masked(values):
        raise TensorError("a masked array has no values under its mask; fill them first")
    array = np.asarray(values)
    if array.dtype.kind in "iu" and not isinstance(values, np.ndarray):
        return array.astype(np.float64)  # A list such as [1, 2, 3].
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _from_torch(torch: Any, tensor: Any) -> np.ndarray:
    if tensor.device.type != "cpu":
        raise TensorError(f"the tensor is on {tensor.device}; move it with .cpu()")
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    try:
        return tensor.detach().numpy()
    except TypeError as error:
        raise TensorError(f"cannot read this torch tensor: {error}") from None


def as_torch(array: np.ndarray) -> Any:
    """A tensor that shares the memory of a writable floating-point array. torch must be loaded."""
    torch = sys.modules["torch"]
    whole = torch.from_numpy(array.view(f"i{array.itemsize}"))  # torch lacks NumPy's bfloat16.
    return whole.view(getattr(torch, array.dtype.name))


def converted(values: np.ndarray, dtype: Any, subject: str) -> np.ndarray:
    """A contiguous copy in `dtype`, by way of float32. Every value must be finite in both."""
    source = values if values.dtype in FLOAT_DTYPES else values.astype(np.float32)
    out = np.empty(values.shape, dtype)
    if not kernels.convert(as_rows(source), as_rows(out)):
        raise TensorError(
            f"{subject} has {first_unusable(source, dtype) or first_unusable(source)}"
        )
    return out


def as_matrix(array: np.ndarray, format: Format) -> np.ndarray:
    """The array as the rows that `format` stores."""
    shape = format.matrix_shape(array.shape)
    if format.axis and array.ndim > 1:
        array = np.moveaxis(array, format.axis, 0)
    return array.reshape(shape)


def as_rows(array: np.ndarray) -> np.ndarray:
    """Any matrix view of the array, for work that does not depend on a format."""
    if array.ndim == 2:
        return array
    return array.reshape(len(array), -1) if array.ndim > 2 and array.size else array.reshape(1, -1)


def as_importance(importance: Any, columns: int) -> np.ndarray:
    """One finite, non-negative float64 for each column."""
    if isinstance(importance, np.ndarray) and importance.dtype.kind in "iub":
        importance = importance.astype(np.float64)
    vector = as_floats(importance).astype(np.float64)
    if vector.shape != (columns,):
        raise TensorError(
            f"importance needs one value for each of {columns} columns, not shape {vector.shape}"
        )
    if not np.isfinite(vector).all():
        raise TensorError(f"importance has {first_unusable(vector, np.float64)}")
    if (negative := vector < 0).any():
        raise TensorError(f"importance is negative at position {negative.argmax()}")
    return vector


def first_unusable(array: np.ndarray, dtype: Any = np.float32) -> str | None:
    """Describe the first value that is not finite as `dtype`. It is slow: call it after a fault."""
    for start in range(0, array.size, _SCANNED_AT_ONCE):
        values = array.flat[start : start + _SCANNED_AT_ONCE]
        with np.errstate(over="ignore", invalid="ignore"):
            unusable = np.flatnonzero(~np.isfinite(values.astype(dtype)))
        if unusable.size:
            value = float(values[unusable[0]])
            index = tuple(map(int, np.unravel_index(start + unusable[0], array.shape)))
            place = f"at position {index[0] if len(index) == 1 else index}"
            if np.isfinite(value):
                return f"{value:g} {place}, which is too large for {np.dtype(dtype)}"
            return f"{'NaN' if np.isnan(value) else value} {place}"
    return None


def unusable_error(array: np.ndarray, format: Format | None = None) -> TensorError:
    """Why a kernel found something that is not finite in `array`, or in its encoding."""
    if problem := first_unusable(array):
        return TensorError(f"found {problem}")
    if format is not None and format.plain_dtype is not None:
        return RangeError(f"found {first_unusable(array, format.plain_dtype)}")
    largest = max(-float(array.min()), float(array.max()))
    return RangeError(
        f"values as large as {largest:g} overflow the scales of {format}; "
        "use a format with wider scales, or keep this tensor in floating point"
    )
