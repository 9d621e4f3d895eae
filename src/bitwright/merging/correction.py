"""The low-rank product that best cancels an error."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from bitwright.errors import TensorError
from bitwright.quantization.inputs import first_unusable
from bitwright.threads import SMALL_TENSOR, map_in_threads

_KRYLOV_STEPS, _SPARE_COLUMNS = 8, 4
_INPUT_DAMPING, _OUTPUT_DAMPING = 0.05, 0.5
_ORTHONORMAL_WITHIN = 1e-4
_FEWEST_ROWS = 128  # of a product that one thread computes


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS's own threads make thin factorizations slower, by twenty times or more.

    The limit is the whole process's, so hold it around any threads that find factors at once.
    """
    return _libraries().limit(limits=1, user_api="blas")


def low_rank_factors(
    error: np.ndarray, rank: int, gram: np.ndarray | None = None, bands: Sequence[np.ndarray] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """b and a that minimize tr(G D H Dᵀ) for D = error − b @ a, which is shaped (out, in).

    H is the inputs' `gram` matrix, or its diagonal. `bands` are the diagonal blocks of the outputs'
    Fisher matrix G. With G = RᵀR, the best b is R⁻¹ times the top eigenvectors of R E H Eᵀ Rᵀ.
    """
    size = max(float(error.max()), -float(error.min())) or 1.0
    if not np.isfinite(size):
        raise TensorError(f"found {first_unusable(error)}")
    inputs = np.ones(error.shape[1]) if gram is None else gram
    inputs = (
        _damped(inputs, _INPUT_DAMPING)
        if inputs.ndim == 2
        else (inputs / inputs.mean()).astype(np.float32)
    )

    def weigh(columns: np.ndarray) -> np.ndarray:
        return _product(inputs, columns) if inputs.ndim == 2 else inputs[:, None] * columns

    with one_blas_thread():
        roots = [np.linalg.cholesky(band).T for band in _damped_bands(bands)]
        seen = _by_band(_product, roots, error / size)
        directions, a = _top_directions(seen, weigh, min(rank, *error.shape))
        b = _by_band(np.linalg.solve, roots, directions)
    # Factors of equal length train evenly. Where there is no error, b alone keeps a gradient alive.
    lengths = np.linalg.norm(a, axis=1)
    balance = np.where(lengths > 0, np.sqrt(size * lengths / np.linalg.norm(b, axis=0)), 1)
    return b * balance, a * (size / balance)[:, None]


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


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


def _product(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """On our threads, in bands of rows that depend on the shape alone."""
    height = max(SMALL_TENSOR // matrix.shape[1], _FEWEST_ROWS)
    if height >= len(matrix):
        return matrix @ columns
    tops = range(0, len(matrix), height)
    return np.vstack(map_in_threads(lambda top: matrix[top : top + height] @ columns, tops))


def _top_directions(
    error: np.ndarray, weigh: Callable[[np.ndarray], np.ndarray], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The top eigenvectors V of E H Eᵀ, where `weigh` multiplies by H; and VᵀE."""
    width = count + _SPARE_COLUMNS
    if len(error) <= width * _KRYLOV_STEPS:
        basis, images = np.eye(len(error), dtype=np.float32), error.T
    else:
        basis, images = _krylov_space(error, weigh, width)
    top = np.linalg.eigh(images.T @ weigh(images))[1][:, : -count - 1 : -1]
    return basis @ top, (images @ top).T


def _krylov_space(
    error: np.ndarray, weigh: Callable[[np.ndarray], np.ndarray], width: int
) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis B, and EᵀB. Rounding errors are too even for power iteration."""
    block = np.random.default_rng(0).standard_normal((len(error), width), np.float32)
    basis, images = block[:, :0], [_product(error.T, block)]
    for _ in range(_KRYLOV_STEPS):
        block = _product(error, weigh(images[-1]))
        for _ in range(2):  # One projection leaves too much in float32.
            block -= basis @ (basis.T @ block)
        block = np.linalg.qr(block)[0]
        basis = np.hstack([basis, block])
        images.append(_product(error.T, block))
    if np.abs(basis.T @ basis - np.eye(basis.shape[1])).max() < _ORTHONORMAL_WITHIN:
        return basis, np.hstack(images[1:])
    basis = np.linalg.qr(basis)[0]  # An error of low rank has run out of new directions.
    return basis, _product(error.T, basis)
