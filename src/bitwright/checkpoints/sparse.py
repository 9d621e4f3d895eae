"""A pruned tensor in our own file: a bit for each weight, and the values of those that stay."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from bitwright.checkpoints.bit_streams import pack_codes, unpack_codes
from bitwright.checkpoints.tensor import Slab
from bitwright.errors import CheckpointError
from bitwright.formats import Format, Part
from bitwright.formats.format import Shape
from bitwright.formats.grids import FLOATS

#: A floating-point type, or a format for which `can_be_sparse` holds.
Stored = np.dtype | Format

_BYTE = np.dtype(np.uint8)
_FLOAT_DTYPES = {grid.dtype for grid in FLOATS.values()}
_AT_ONCE = 1 << 18  # Positions take 8 bytes each, and should stay in the cache.


def can_be_sparse(stored: Stored | str) -> bool:
    """ggml's types mix codes and scales in blocks of a fixed size."""
    if isinstance(stored, Format):
        return stored.has_exact_zero and not stored.layout
    return stored in _FLOAT_DTYPES


def stored_parts(stored: Stored, shape: Shape, kept: int | None) -> dict[str, Part]:
    """A tensor's arrays. With a number of `kept` weights, `mask` and `values` replace `data`."""
    if kept is None:
        return stored.parts(shape) if isinstance(stored, Format) else {"data": Part(stored, shape)}
    mask = Part(_BYTE, (-(-math.prod(shape) // 8),))
    if not isinstance(stored, Format):
        return {"mask": mask, "values": Part(stored, (kept,))}
    values = Part(_BYTE, (-(-kept * stored.bits // 8),))
    return {"mask": mask, "values": values, **_without_data(stored.parts(shape))}


@lru_cache(maxsize=4096, typed=True)
def stored_nbytes(stored: Stored, shape: Shape, kept: int | None = None) -> int:
    return sum(part.nbytes for part in stored_parts(stored, shape, kept).values())


def count_kept(stored: Stored, shape: Shape, slabs: Iterable[Slab]) -> int:
    return sum(values.size for values in _kept(stored, shape, _joined(slabs))[1])


def pack(stored: Stored, shape: Shape, slabs: Iterable[Slab]) -> list[Slab]:
    """A weight is left out only if it has the very bits that `unpack` gives it, so -0 stays."""
    parts = _joined(slabs)
    mask, pieces = _kept(stored, shape, parts)
    if isinstance(stored, Format):
        pieces = [pack_codes(np.concatenate(pieces)[None], stored.bits)[0]]
    return [{"mask": mask, **_without_data(parts)}, *({"values": piece} for piece in pieces)]


def unpack(stored: Stored, shape: Shape, kept: int, parts: Mapping[str, np.ndarray]) -> Slab:
    """The dense parts. A floating-point tensor is its one part, `data`."""
    others = {name: part for name, part in parts.items() if name not in ("mask", "values")}
    if isinstance(stored, Format):
        dense = _zero_codes(stored, shape, others)
        values = unpack_codes(parts["values"][None], stored.bits, kept)[0]
    else:
        dense, values = np.zeros(shape, stored), parts["values"]
    flat, bits = dense.reshape(-1), parts["mask"]
    if (marked := int(np.bitwise_count(bits).sum())) != kept:
        raise CheckpointError(f"its mask marks {marked:,} weights, but it has {kept:,} values")
    if flat.size % 8 and bits[-1] >> flat.size % 8:
        raise CheckpointError("its mask marks weights past its end")
    for start in range(0, flat.size, _AT_ONCE):
        mask = np.unpackbits(bits[start // 8 : (start + _AT_ONCE) // 8], bitorder="little")
        places = np.flatnonzero(mask.view(np.bool_))
        flat[start:][places], values = values[: places.size], values[places.size :]
    data = pack_codes(dense, stored.bits) if isinstance(stored, Format) else dense
    return {"data": data, **others}


def _joined(slabs: Iterable[Slab]) -> Slab:
    slabs = list(slabs)
    if len(slabs) == 1:
        return slabs[0]
    return {name: np.concatenate([s[name] for s in slabs if name in s]) for name in slabs[0]}


def _without_data(parts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if name != "data"}


def _kept(stored: Stored, shape: Shape, parts: Slab) -> tuple[np.ndarray, list[np.ndarray]]:
    """The mask, and in pieces the bits of each weight that differs from a pruned one."""
    from bitwright.kernels.filters import differing

    if not isinstance(stored, Format):
        return differing(parts["data"].ravel().view(f"u{stored.itemsize}"), None)
    codes = unpack_codes(parts["data"], stored.bits, stored.matrix_shape(shape)[1])
    return differing(codes.ravel(), _zero_codes(stored, shape, _without_data(parts)).ravel())


def _zero_codes(format: Format, shape: Shape, parameters: Slab) -> np.ndarray:
    """What 0 is encoded as in each place, given the scales and zero points."""
    from bitwright.quantization.encoding import Encoding, NotFinite

    rows, columns = format.matrix_shape(shape)
    zeros = np.broadcast_to(np.zeros(columns, np.float32), (rows, columns))
    writable = {name: np.array(part) for name, part in parameters.items()}
    try:
        parts, _ = Encoding(zeros, format, "given", None, writable).encode(0, rows)
    except NotFinite:
        raise CheckpointError("its stored scales are damaged") from None
    return unpack_codes(parts["data"], format.bits, columns)
