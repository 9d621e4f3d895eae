"""The `admm` method: search for the mask and the kept weights together.

It lowers tr(G E H Eᵀ) for the change E, where H is the inputs' Gram matrix and G, if known, says
how much each direction of the output matters. Each round solves for the weights that best trade
that cost against their distance from a sparse copy, and then prunes them to make the next copy. A
rising penalty on the distance lets the mask change freely at first, and then settles it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bitwright.errors import TensorError
from bitwright.pruning.masks import choose
from bitwright.pruning.patterns import Pattern
from bitwright.quantization.error_feedback import damping_for_few_tokens
from bitwright.quantization.inputs import first_unusable

# Against a cost whose matrices have unit diagonals. Twice the rounds gain about 2%.
_PENALTIES = np.geomspace(0.1, 1.0, 20)

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A damped matrix as S·V·diag(values)·Vᵀ·S, where the `scales` S leave a unit diagonal."""

    scales: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    notes: tuple[str, ...] = ()

    @staticmethod
    def of(gram: np.ndarray, damping: float, floor: float, tokens: int = 0) -> "Spectrum":
        """The diagonal gains `damping` times itself, and `floor` times its mean."""
        from scipy.linalg import eigh

        if not np.isfinite(gram).all():
            raise TensorError(f"the Gram matrix has {first_unusable(gram)}")
        notes, diagonal = list[str](), gram.diagonal().astype(np.float64)
        damping += damping_for_few_tokens(tokens, len(gram), notes)
        scales = np.sqrt((1 + damping) * diagonal + floor * diagonal.mean() + 1e-30)
        unit = gram / scales.astype(np.float32)[:, None] / scales.astype(np.float32)
        np.fill_diagonal(unit, 1)
        values, vectors = eigh(unit.T, overwrite_a=True, check_finite=False, driver="evd")
        return Spectrum(scales, np.maximum(values, 1e-6), vectors, tuple(notes))

    @staticmethod
    def of_inputs(gram: np.ndarray, tokens: int) -> "Spectrum":
        return Spectrum.of(gram, 0.01, 0.001, tokens)


def admm(
    matrix: np.ndarray,
    inputs: Spectrum,
    pattern: Pattern,
    outputs: Sequence[Spectrum] = (),
    product: Product = np.matmul,
) -> tuple[np.ndarray, np.ndarray]:
    """The new weights as float32, and the mask. `outputs` are the diagonal blocks of G."""
    scales, stiffness = inputs.scales[None], inputs.values[None]
    if outputs:
        scales = scales * np.concatenate([band.scales for band in outputs])[:, None]
        stiffness = stiffness * np.concatenate([band.values for band in outputs])[:, None]
    scales = (scales / scales.max()).astype(np.float32)
    edges = np.cumsum([len(band.values) for band in outputs])[:-1]

    def rotated(change: np.ndarray, back: bool) -> np.ndarray:
        change = product(change, inputs.vectors.T if back else inputs.vectors)
        for band, rows in zip(outputs, np.split(change, edges), strict=False):
            rows[:] = product(band.vectors if back else band.vectors.T, rows)
        return change

    target = np.multiply(matrix, scales, dtype=np.float32, order="C")
    sparse, pull = np.empty_like(target), np.zeros_like(target)
    mask = choose(target, None, pattern, sparse)
    growth = float(_PENALTIES[1] / _PENALTIES[0])
    for penalty in _PENALTIES.tolist():
        step = rotated(sparse - pull - target, back=False)
        step *= penalty / (stiffness + penalty)
        dense = rotated(step, back=True)
        dense += target
        dense += pull
        mask = choose(dense, None, pattern, sparse)
        np.subtract(dense, sparse, out=pull)
        pull /= growth
    return np.divide(sparse, scales, out=sparse), mask
