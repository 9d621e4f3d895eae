"""The ways of choosing scales and codes, by name."""

from typing import Any

import numpy as np

from bitwright.errors import FormatError
from bitwright.formats import Format
from bitwright.formats.grids import IQ4
from bitwright.quantization.encoding import Encoding
from bitwright.quantization.error_feedback import gptq
from bitwright.quantization.inputs import as_importance

METHODS = ("minmax", "mse", "gptq")


def default_method(format: Format) -> str:
    return "mse" if format.super_scale == "block" or format.grid == IQ4 else "minmax"


def prepare(
    matrix: np.ndarray, format: Format, method: str | None, importance: Any, **options: Any
) -> Encoding:
    if method == "gptq" or (method is None and options.get("stats") is not None):
        return gptq(matrix, format, importance, **options)
    if importance is not None:
        importance = as_importance(importance, matrix.shape[1])
    if method is None:
        method = default_method(format) if importance is None else "mse"
    if method not in METHODS:
        raise FormatError(f"unknown method {method!r}; use {', '.join(METHODS)}")
    return Encoding.prepare(matrix, format, "mse" if method == "mse" else "minmax", importance)
