"""The `gptq` method: round so that a layer's output, and not each weight, stays close."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bitwright.errors import FormatError, TensorError
from bitwright.formats import Format
from bitwright.quantization.backend import kernels
from bitwright.quantization.encoding import Encoding
from bitwright.quantization.inputs import first_unusable
from bitwright.threads import map_in_threads

#: A matrix with at least this share of zeros, its all-zero rows aside, counts as pruned.
PRUNED_SHARE = 0.05
_ROWS_AT_ONCE = 128


class Curvature:
    """A layer's Gram matrix H, regularized and factored. Layers with one input can share it.

    H gains `damping` times its diagonal, and `floor` times the median of that diagonal. `notes`
    record anything more that the data made necessary. Runs of `together` inputs stay adjacent.
    """

    def __init__(
        self,
        gram: np.ndarray,
        tokens: int,
        damping: float = 0.05,
        floor: float = 0.03,
        together: int = 1,
    ) -> None:
        from scipy.linalg.lapack import spotrf

        self.gram, self.tokens, self.size, self.notes = gram, tokens, len(gram), list[str]()
        diagonal = gram.diagonal().astype(np.float64)
        # The sweep runs from the end, so the most active inputs are rounded first.
        whole = self.size - self.size % together
        activity = np.repeat(diagonal[:whole].reshape(-1, together).sum(axis=1), together)
        self.order = np.append(np.argsort(activity, kind="stable"), np.arange(whole, self.size))
        self._unit = float(diagonal.mean()) if diagonal.any() else 1.0
        if dead := np.count_nonzero(diagonal == 0):
            self.notes.append(f"plain rounding for {dead} of {self.size} inputs, with no signal")
        if dead < self.size:
            damping += damping_for_few_tokens(tokens, self.size, self.notes)
        if diagonal.any():
            # Not of the mean, which one massive input can raise to drown all the others.
            floor *= float(np.median(diagonal[diagonal > 0])) / self._unit
        while True:
            self._added = damping * diagonal[self.order] / self._unit + floor
            factor, failed = spotrf(
                self._regularized().T, lower=True, overwrite_a=True, clean=False
            )
            if not failed and np.isfinite(factor.diagonal()).all():
                break
            if problem := first_unusable(gram):
                raise TensorError(f"the Gram matrix has {problem}")
            floor = max(10 * floor, 1e-4)
            if floor > 100 * self.size:
                raise TensorError("this is not a Gram matrix: no damping makes it positive")
            self.notes.append(f"extra damping: raised to {floor:g} to factor the Gram matrix")
        #: Upper triangular, in `order`; what lies below the diagonal is undefined.
        self.factor: np.ndarray = factor.T

    @cached_property
    def regularized(self) -> np.ndarray:
        """H over the mean of its diagonal, in `order`, padded as the sweep needs."""
        return self._regularized()

    @property
    def column_costs(self) -> np.ndarray:
        """What a unit of squared error costs in each column, once later ones make up for it."""
        costs = np.empty(self.size)
        costs[self.order] = self.factor.diagonal()[: self.size].astype(np.float64) ** 2
        return costs

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """rows · H⁻¹."""
        from scipy.linalg.lapack import spotrs

        ordered = np.zeros((len(rows), len(self.factor)), np.float32)
        ordered[:, : self.size] = rows.take(self.order, axis=1) / self._unit
        solved, _ = spotrs(self.factor.T, ordered.T, lower=True, overwrite_b=True)
        return solved.T.take(np.argsort(self.order), axis=1)

    def _regularized(self) -> np.ndarray:
        size = self.size
        padded = -(-size // kernels.SWEEP_BLOCK) * kernels.SWEEP_BLOCK
        out = np.zeros((padded, padded), np.float32)

        def reorder(top: int) -> None:
            rows = self.gram[self.order[top : top + _ROWS_AT_ONCE]].take(self.order, axis=1)
            np.divide(rows, self._unit, out=out[top : top + len(rows), :size], casting="same_kind")

        map_in_threads(reorder, range(0, size, _ROWS_AT_ONCE))
        out.flat[:: padded + 1] += np.pad(self._added, (0, padded - size), constant_values=1)
        return out


def damping_for_few_tokens(tokens: int, inputs: int, notes: list[str]) -> float:
    """Fewer tokens than inputs leave directions unseen, which must not pass for free."""
    if not 0 < tokens < inputs:
        return 0.0
    notes.append(f"extra damping: only {tokens} tokens for {inputs} inputs")
    return 1 - tokens / inputs


def pruned_mask(matrix: np.ndarray) -> np.ndarray | None:
    """Which weights are kept, if the matrix has been pruned."""
    keep = matrix != 0
    live_rows = np.count_nonzero(keep.any(axis=1))
    zeros = live_rows * matrix.shape[1] - np.count_nonzero(keep)
    return keep if zeros and zeros >= PRUNED_SHARE * live_rows * matrix.shape[1] else None


def sweep(
    matrix: np.ndarray,
    format: Format,
    curvature: Curvature,
    keep: np.ndarray | None = None,
    refinements: int = 0,
) -> Encoding:
    """Search the scales once, then choose codes with error feedback.

    Weights where `keep` is False decode to exactly 0. Each of `refinements` is a pass of
    coordinate descent, at twice the cost of the sweep.
    """
    if format.axis:
        raise FormatError(f"gptq needs rows to be outputs, which they are not in {format}")
    if matrix.shape[1] != curvature.size:
        raise TensorError(
            f"the statistics cover {curvature.size} inputs, but the weights have {matrix.shape[1]}"
        )
    if keep is not None and not format.has_exact_zero:
        raise FormatError(
            f"these weights are pruned, and {format} cannot store an exact 0; use a format such "
            "as q4_0 or int4-g32, or pass keep_zeros=False"
        )
    if format.plain_dtype is not None or not matrix.size:
        return Encoding.prepare(matrix, format, "minmax")
    parts, _ = Encoding.prepare(matrix, format, "mse", curvature.column_costs).encode(
        0, len(matrix)
    )
    grid = kernels.Decoder(format, parts, *matrix.shape).steps_and_offsets()
    couplings = [curvature.factor, *(curvature.regularized for _ in range(refinements))]
    table = kernels.table_for(format, parts)
    rounded = kernels.sweep(matrix, format, table, grid, curvature.order, couplings, keep)
    return Encoding(rounded, format, "given", None, parts, matrix, tuple(curvature.notes))


def gptq(
    matrix: np.ndarray,
    format: Format,
    importance: np.ndarray | None,
    *,
    stats: Any = None,
    keep_zeros: bool | None = None,
    refinements: int = 0,
) -> Encoding:
    """`sweep` from `ActivationStats`. Zeros stay if the matrix looks pruned, or on request."""
    if getattr(stats, "gram", None) is None:
        raise TensorError("gptq needs stats=ActivationStats(...) that include the Gram matrix")
    keep = pruned_mask(matrix) if keep_zeros is None else (matrix != 0 if keep_zeros else None)
    swept = sweep(matrix, format, Curvature(stats.gram, stats.tokens), keep, refinements)
    return replace(swept, importance=importance)
