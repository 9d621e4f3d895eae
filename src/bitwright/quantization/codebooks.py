"""The levels of a stored codebook: the user's own, or fitted by Lloyd and Max's iteration."""

import numpy as np

from bitwright.errors import FormatError
from bitwright.formats import Format
from bitwright.formats.grids import Table

_SAMPLE_VALUES = 1 << 18
_ITERATIONS = 200


def codebook_for(matrix: np.ndarray, format: Format, importance: np.ndarray | None) -> np.ndarray:
    """2^bits ascending levels. A shorter codebook repeats its last."""
    grid, size = format.grid, 1 << format.bits
    assert isinstance(grid, Table)
    if grid.values:
        return np.pad(np.array(grid.values, np.float32), (0, size - len(grid.values)), "edge")
    require_levels(format)
    values, weights = _scaled_sample(matrix, format, importance)
    return _lloyd_max(values, weights, size).astype(np.float32)


def require_levels(format: Format) -> None:
    grid = format.grid
    if isinstance(grid, Table) and not grid.values and not grid.name.startswith("lloyd"):
        raise FormatError(
            f"{format} needs its levels: give them to Format.codebook, or use lloyd{grid.bits}"
        )


def _scaled_sample(
    matrix: np.ndarray, format: Format, importance: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Seeded values over their group's largest magnitude, and the weight of each one's error."""
    from bitwright.quantization.encoding import Encoding

    if not matrix.size:
        return np.zeros(0), np.zeros(0)
    # An 8-bit scale is the largest magnitude over 127.
    twin = Format(Format.integer(8).grid, format.granularity, format.group_size)
    reach = 127 * Encoding.prepare(matrix, twin, "minmax").parameters()["scales"].astype(np.float64)
    picks = np.arange(min(matrix.size, _SAMPLE_VALUES))
    if matrix.size > _SAMPLE_VALUES:
        picks = np.sort(np.random.default_rng(0).integers(matrix.size, size=_SAMPLE_VALUES))
    rows, columns = np.divmod(picks, matrix.shape[1])
    groups = columns // (format.group_size or matrix.shape[1])
    scales = reach[rows % len(reach), groups]
    weights = (scales / scales.max()) ** 2
    if importance is not None and importance.any():
        weights *= importance[columns] / importance.max()
    return matrix[rows, columns].astype(np.float32) / scales, weights


def _lloyd_max(values: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    order = np.argsort(values)
    values, weights = values[order], weights[order]
    mass, moment = (np.concatenate([[0], np.cumsum(each)]) for each in (weights, weights * values))
    if not mass[-1]:
        return np.linspace(-1, 1, size)
    # The best levels have a density near the cube root of the data's, which makes a good start.
    counts, edges = np.histogram(values, 512, (-1.0001, 1.0001), weights=weights)
    spacing = np.concatenate([[0], np.cumsum(np.cbrt(np.maximum(counts, 0)))])
    levels = np.interp((np.arange(size) + 0.5) / size * spacing[-1], spacing, edges)
    for _ in range(_ITERATIONS):
        cuts = [0, *np.searchsorted(values, (levels[:-1] + levels[1:]) / 2), values.size]
        cell_mass = np.diff(mass[cuts])
        filled = cell_mass > 1e-12 * mass[-1]
        levels = np.sort(np.divide(np.diff(moment[cuts]), cell_mass, out=levels, where=filled))
    return levels
