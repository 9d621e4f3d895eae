"""The low-rank product that best cancels an error."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from threadpoolctl import ThreadpoolController

from bitwright.errors import TensorError
from bitwright.quantization.inputs import first_unusable

_KRYLOV_STEPS, _SPARE_COLUMNS = 8, 4
_INPUT_DAMPING, _OUTPUT_DAMPING = 0.05, 0.5


# Threads make the many thin factorizations slower, by twenty times or more.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def low_rank_factors(
    error: np.ndarray, rank: int, gram: np.ndarray | None = None, bands: Sequence[np.ndarray] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """b and a that minimize tr(G D H Dᵀ) for D = error − b @ a, which is shaped (out, in).

    H is the inputs' `gram` matrix, or its diagonal. `bands` are the diagonal blocks of the outputs'
    Fisher matrix G. With G = RᵀR, the best b is R⁻¹ times the top eigenvectors of R E H Eᵀ Rᵀ.
    """
    size = float(np.abs(error).max()) or 1.0
    if not np.isfinite(size):
        raise TensorError(f"found {first_unusable(error)}")
    roots = [cholesky(band, check_finite=False) for band in _damped_bands(bands)]
    seen = _by_band(np.matmul, roots, error / size)
    inputs = np.ones(error.shape[1]) if gram is None else gram
    inputs = (
        _damped(inputs, _INPUT_DAMPING)
        if inputs.ndim == 2
        else (inputs / inputs.mean()).astype(np.float32)
    )

    def times(columns: np.ndarray) -> np.ndarray:
        inner = seen.T @ columns
        return seen @ (inputs @ inner if inputs.ndim == 2 else inputs[:, None] * inner)

    directions = _top_eigenvectors(times, len(error), min(rank, *error.shape))
    b, a = _by_band(solve_triangular, roots, directions), directions.T @ seen
    # Factors of equal length train evenly. Where there is no error, b alone keeps a gradient alive.
    lengths = np.linalg.norm(a, axis=1)
    balance = np.where(lengths > 0, np.sqrt(size * lengths / np.linalg.norm(b, axis=0)), 1)
    return b * balance, a * (size / balance)[:, None]


def _damped(gram: np.ndarray, damping: float, unit: float | None = None) -> np.ndarray:
    """In units of its mean diagonal, and raised so that thin data decide less."""
    scaled = gram / np.float32((unit or gram.diagonal().mean(dtype=np.float64)) or 1)
    scaled.flat[:: len(gram) + 1] += damping * scaled.diagonal() + 0.01
    return scaled


def _damped_bands(bands: Sequence[np.ndarray]) -> list[np.ndarray]:
    unit = sum(float(band.trace()) for band in bands) / max(sum(map(len, bands)), 1)
    return [_damped(band, _OUTPUT_DAMPING, unit) for band in bands]


def _by_band(
    apply: Callable[..., np.ndarray], roots: Sequence[np.ndarray], matrix: np.ndarray
) -> np.ndarray:
    if not roots:
        return matrix
    parts = np.split(matrix, np.cumsum([len(root) for root in roots])[:-1])
    return np.vstack([apply(root, part) for root, part in zip(roots, parts, strict=True)])


def _top_eigenvectors(times: Callable[..., np.ndarray], size: int, count: int) -> np.ndarray:
    """By a block Krylov space: rounding errors have too flat a spectrum for power iteration."""
    width = count + _SPARE_COLUMNS
    if size <= width * _KRYLOV_STEPS:
        basis = np.eye(size, dtype=np.float32)
    else:
        block = np.random.default_rng(0).standard_normal((size, width), np.float32)
        basis = block[:, :0]
        for _ in range(_KRYLOV_STEPS):
            block = times(block)
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
            basis = np.hstack([basis, block])
        basis = np.linalg.qr(basis)[0]
    return basis @ np.linalg.eigh(basis.T @ times(basis))[1][:, : -count - 1 : -1]
