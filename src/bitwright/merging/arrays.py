"""One tensor's merge. It loads the kernels, so import it when values are needed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from bitwright.errors import TensorError
from bitwright.kernels.blend import Term, blend, inner_products
from bitwright.kernels.pieces import aligned_empty, cut, is_column_major
from bitwright.kernels.run import convert
from bitwright.kernels.selection import bracket, select
from bitwright.merging.methods import Merge
from bitwright.quantization.inputs import first_unusable

_SLAB = 1 << 22
_BY_POSITION = ("ties", "dare")
_PARALLEL = 0.9995  # Past this cosine slerp is linear, as in mergekit.


def merge_arrays(
    merge: Merge,
    arrays: Sequence[np.ndarray],
    labels: Sequence[str],
    dtype: np.dtype,
    name: str = "",
) -> np.ndarray:
    """The base, if there is one, is the last array. DARE draws by the seed and `name`."""
    # Where a value's position decides nothing, column-major arrays are merged as they lie.
    is_turned = merge.method not in _BY_POSITION and all(map(np.isfortran, arrays))
    order: Literal["C", "F"] = "F" if is_turned else "C"
    out = aligned_empty((arrays[0].size,), dtype).reshape(arrays[0].shape, order=order)
    rows = [array.T.reshape(1, -1) if is_turned else _as_row(array) for array in arrays]
    base = rows.pop() if len(rows) > len(merge.weights) else None
    try:
        if not out.size or blend(
            _terms(merge, rows, base, dtype, name),
            base,
            out.reshape(1, -1, order=order),
            elect=merge.method == "ties",
            average=merge.normalize,
            scale=merge.scale,
        ):
            return out
    except FloatingPointError:
        pass
    for label, array in zip(labels, arrays, strict=True):
        if problem := first_unusable(array, np.float64):
            raise TensorError(f"{label} has {problem}")
    raise TensorError(f"the merged values overflow {dtype}")


def _as_row(array: np.ndarray) -> np.ndarray:
    if array.ndim == 2 and array.itemsize <= 4 and is_column_major(array):
        array, source = aligned_empty(array.shape, array.dtype), array
        convert(source, array)  # Several times as fast as NumPy's copy.
    return array.reshape(1, -1)


def _terms(
    merge: Merge, rows: list[np.ndarray], base: np.ndarray | None, dtype: np.dtype, name: str
) -> list[Term]:
    weights = _slerp_weights(merge.weights[1], *rows) if merge.method == "slerp" else merge.weights
    each = list(zip(rows, weights, merge.densities, strict=True))
    if merge.method == "ties":
        assert base is not None
        return [Term(row, w, *_trim(row, base, density, dtype)) for row, w, density in each]
    if merge.method == "dare":
        seeds = np.random.SeedSequence(merge.seed, spawn_key=tuple(map(ord, name)))
        keys = seeds.generate_state(len(rows), np.uint64).view(np.int64)
        return [
            Term(row, weight / density, chance=density, key=key)
            for (row, weight, density), key in zip(each, keys, strict=True)
        ]
    return [Term(row, weight) for row, weight, _ in each]


def _slerp_weights(share: float, first: np.ndarray, second: np.ndarray) -> tuple[float, ...]:
    aa, bb, ab = inner_products(first, second)
    lengths = math.sqrt(aa) * math.sqrt(bb)
    if not abs(ab) < _PARALLEL * lengths:
        return 1 - share, share
    angle = math.acos(ab / lengths)
    return tuple(math.sin(part * angle) / math.sin(angle) for part in (1 - share, share))


@dataclass(frozen=True)
class _Slabs:
    """Can be iterated again, as selection needs."""

    make: Callable[[int], np.ndarray]
    starts: range

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.make, self.starts)


def _trim(row: np.ndarray, base: np.ndarray, density: float, dtype: np.dtype) -> tuple[float, int]:
    """`Term`'s threshold and end of ties that keep exactly this share of the differences.

    Differences of 16-bit weights tie in their thousands. The earliest of those are kept.
    """
    kept = max(int(density * row.size), 1)
    if kept == row.size:
        return 0.0, 0

    @lru_cache(maxsize=1)
    def differences(start: int) -> np.ndarray:
        part = np.s_[:, start : start + _SLAB]
        out = aligned_empty(row[part].shape, np.promote_types(dtype, np.float32))
        if not blend([Term(row[part], 1.0)], base[part], out, add_base=False):
            raise FloatingPointError
        return out

    slabs = _Slabs(differences, range(0, row.size, _SLAB))
    ranked = select(slabs, row.size, [row.size - kept], magnitudes=True)
    assert ranked is not None
    threshold, below = ranked[0]
    surplus = row.size - kept - below
    for start in reversed(slabs.starts if threshold and surplus else ()):
        slab = differences(start)
        pieces = cut(slab.shape)
        if len(pieces) == len(slabs.starts) == 1:  # It holds every tie, so none need counting.
            return threshold, _tie_from_end(slab, threshold, surplus)
        counted = zip(pieces, bracket(slab, threshold, threshold, True), strict=True)
        for piece, counts in reversed(list(counted)):
            if (count := counts.up_to_low - counts.under_low) >= surplus:
                within = _tie_from_end(piece.of(slab), threshold, surplus)
                return threshold, start + piece.left + within
            surplus -= count
    return threshold, row.size


def _tie_from_end(values: np.ndarray, threshold: float, count: int) -> int:
    return int(np.flatnonzero(np.abs(values) == threshold)[-count])
