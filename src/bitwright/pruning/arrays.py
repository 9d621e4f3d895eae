"""The public function on single arrays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bitwright.errors import BitwrightError, TensorError
from bitwright.pruning.patterns import Pattern
from bitwright.quantization import ActivationStats
from bitwright.quantization.backend import kernels
from bitwright.quantization.encoding import NotFinite
from bitwright.quantization.inputs import as_floats, as_rows, converted, first_unusable

METHODS = ("magnitude", "wanda", "sparsegpt", "admm")


@dataclass(frozen=True, eq=False, repr=False)
class PrunedTensor:
    """`weights` have the input's shape and dtype, and are 0 wherever `mask` is False.

    `notes` record where the method had to depart from its usual course.
    """

    weights: np.ndarray
    mask: np.ndarray
    notes: tuple[str, ...] = ()

    @property
    def num_pruned(self) -> int:
        return self.mask.size - int(np.count_nonzero(self.mask))

    @property
    def sparsity(self) -> float:
        return self.num_pruned / max(self.mask.size, 1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.weights, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"PrunedTensor(shape={self.mask.shape}, sparsity={self.sparsity:.4g})"


def prune(
    weights: Any,
    sparsity: float | str | None = None,
    method: str | None = None,
    *,
    pattern: str | tuple[int, int] | None = None,
    scope: str | None = None,
    stats: ActivationStats | None = None,
) -> PrunedTensor:
    """Zero a share of `weights`, shaped (out, in): by default half; with "2:4", all but 2 of 4.

    `method` is `magnitude`, or with `stats` `wanda`, `sparsegpt` or, the default then, `admm`.
    `pattern` is "row", "column" or a block such as "4x4". Without one, weights compete within
    the `scope`: "tensor", or "row", which is Wanda's default.
    """
    array, method = as_floats(weights), method_named(method or default_method(stats))
    settled, matrix = settle(sparsity, method, pattern, scope), as_rows(array)
    require_stats(method, stats, matrix)
    out, mask, notes = prune_matrix(matrix, settled, method, stats, array)
    return PrunedTensor(out.reshape(array.shape), mask.reshape(array.shape), notes)


def default_method(stats: Any) -> str:
    if stats is None:
        return "magnitude"
    return "wanda" if getattr(stats, "gram", None) is None else "admm"


def method_named(method: str, known: Sequence[str] = METHODS) -> str:
    """Papers also write SparseGPT, sparse_gpt and minitron_depth."""
    name = re.sub("^minitron|[-_]", "", str(method).lower())
    if name not in known:
        raise BitwrightError(f"unknown pruning method {method!r}; use {', '.join(known)}")
    return name


def settle(sparsity: Any, method: str, pattern: Any, scope: str | None) -> Pattern:
    return Pattern.of(sparsity, pattern, scope, "row" if method == "wanda" else "tensor")


def require_stats(method: str, stats: Any, matrix: np.ndarray) -> None:
    if method == "magnitude":
        if stats is not None:
            raise BitwrightError("magnitude pruning takes no stats; use wanda, sparsegpt or admm")
    elif not isinstance(stats, ActivationStats):
        raise TensorError(f"{method} needs stats=ActivationStats(...) of the layer's inputs")
    elif method != "wanda" and stats.gram is None:
        raise TensorError(f"{method} needs statistics that include the Gram matrix")
    elif stats.channels != matrix.shape[1] and matrix.size:
        raise TensorError(
            f"the statistics cover {stats.channels} inputs, but the weights have {matrix.shape[1]}"
        )


def prune_matrix(
    matrix: np.ndarray,
    pattern: Pattern,
    method: str,
    stats: ActivationStats | None,
    source: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """The weights in the matrix's dtype, the mask, and notes. Errors give positions in `source`."""
    from bitwright.kernels.pieces import aligned_empty
    from bitwright.pruning.masks import choose

    scales, notes = None, tuple[str, ...]()
    try:
        if stats is not None and not stats.sum_squares.any():
            notes = ("pruned by magnitude, as its inputs have no signal",)
        elif stats is not None and method == "wanda":
            scales = wanda_scales(stats)
        elif stats is not None and matrix.size:
            return _compensated(matrix, pattern, method, stats)
        out = aligned_empty(matrix.shape, matrix.dtype)
        return out, choose(matrix, scales, pattern, out), notes
    except NotFinite:
        raise TensorError(
            f"found {first_unusable(source) or 'weights too large to prune'}"
        ) from None


def wanda_scales(stats: ActivationStats) -> np.ndarray:
    """The norm of each input channel."""
    scales = np.sqrt(stats.sum_squares, dtype=np.float64)
    if problem := first_unusable(scales, np.float64):
        raise TensorError(f"the activation statistics have {problem}")
    return scales


def narrowed(matrix: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """New float32 weights in the type that they are stored in."""
    return converted(matrix, dtype, "making up for the pruned weights overflows: the result")


def _compensated(
    matrix: np.ndarray, pattern: Pattern, method: str, stats: ActivationStats
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    from bitwright.pruning.admm import Spectrum, admm
    from bitwright.pruning.sparsegpt import curvature_for, sparsegpt

    assert stats.gram is not None
    if not kernels.value_range(matrix)[0]:
        raise NotFinite
    if method == "sparsegpt":
        curvature = curvature_for(stats.gram, stats.tokens, pattern)
        (solved, mask), notes = sparsegpt(matrix, curvature, pattern), tuple(curvature.notes)
    else:
        inputs = Spectrum.of_inputs(stats.gram, stats.tokens)
        (solved, mask), notes = admm(matrix, inputs, pattern), inputs.notes
    return solved if solved.dtype == matrix.dtype else narrowed(solved, matrix.dtype), mask, notes
