"""The ways of choosing scales and codes, by name."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bitwright.errors import FormatError
from bitwright.formats import Format
from bitwright.formats.grids import IQ4
from bitwright.quantization.clipping import by_entropy, by_percentile, by_range, require_clipping
from bitwright.quantization.codebooks import require_levels
from bitwright.quantization.encoding import Encoding
from bitwright.quantization.error_feedback import gptq
from bitwright.quantization.inputs import as_importance


def _minmax(
    matrix: np.ndarray, format: Format, importance: np.ndarray | None, *, clip: Any = None
) -> Encoding:
    if clip is not None:
        return by_range(matrix, format, importance, clip)
    return Encoding.prepare(matrix, format, "minmax", importance)


def _mse(matrix: np.ndarray, format: Format, importance: np.ndarray | None) -> Encoding:
    return Encoding.prepare(matrix, format, "mse", importance)


#: A method's options are its keyword-only arguments.
METHODS: dict[str, Callable[..., Encoding]] = {
    "minmax": _minmax,
    "mse": _mse,
    "percentile": by_percentile,
    "entropy": by_entropy,
    "gptq": gptq,
}


def default_method(format: Format) -> str:
    return "mse" if format.super_scale == "block" or format.grid == IQ4 else "minmax"


def require_suited(format: Format, method: str | None) -> None:
    """What can be refused before any weight is read."""
    require_clipping(format, method)
    require_levels(format)


def prepare(
    matrix: np.ndarray, format: Format, method: str | None, importance: Any, **options: Any
) -> Encoding:
    options = {name: value for name, value in options.items() if value is not None}
    if importance is not None:
        importance = as_importance(importance, matrix.shape[1])
    if method is None and "stats" in options:
        method = "gptq"
    elif method is None:
        method = default_method(format) if importance is None else "mse"
    if method not in METHODS:
        raise FormatError(f"unknown method {method!r}; use {', '.join(METHODS)}")
    for option in options:
        _require_option(method, option)
    return METHODS[method](matrix, format, importance, **options)


def _require_option(method: str, option: str) -> None:
    taken = {name: function.__kwdefaults__ or {} for name, function in METHODS.items()}
    if option in taken[method]:
        return
    if owners := [name for name in METHODS if option in taken[name]]:
        raise FormatError(f"option {option} needs method {' or '.join(owners)}, not {method}")
    known = ", ".join(taken[method]) or "none"
    raise FormatError(f"unknown option {option!r}; method {method} takes {known}")
