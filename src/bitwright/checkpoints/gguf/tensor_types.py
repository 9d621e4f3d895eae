"""GGUF's tensor types, and what each is to us."""

import math
from functools import lru_cache

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from bitwright.errors import CheckpointError, FormatError
from bitwright.formats import GGML_FORMATS, Format
from bitwright.formats.format import Shape
from bitwright.formats.grids import FLOATS

#: What `Tensor.stored` can be.
Stored = np.dtype | Format | str

_DTYPES = {name: grid.dtype for name, grid in FLOATS.items()} | {
    "f64": np.dtype(np.float64),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
}
_STORED: dict[GGMLQuantizationType, Stored] = {
    kind: (_DTYPES | GGML_FORMATS).get(kind.name.lower(), kind.name.lower())
    for kind in GGMLQuantizationType
}


def stored_as(kind: GGMLQuantizationType) -> Stored:
    return _STORED[kind]


@lru_cache(maxsize=256, typed=True)
def type_of(stored: Stored) -> GGMLQuantizationType:
    """The GGUF type of a dtype, a format or a type's name."""
    if isinstance(stored, np.dtype):
        name = next((name for name, dtype in _DTYPES.items() if dtype == stored), stored.name)
    else:
        name = str(stored)
    if name.upper() not in GGMLQuantizationType.__members__:
        raise FormatError(
            f"GGUF cannot hold {name}; its types are {', '.join([*GGML_FORMATS, *FLOATS])}"
        )
    return GGMLQuantizationType[name.upper()]


def stored_size(kind: GGMLQuantizationType, shape: Shape) -> int:
    block_size, block_bytes = GGML_QUANT_SIZES[kind]
    columns = shape[-1] if shape else 1
    if columns % block_size:
        raise CheckpointError(
            f"rows of {columns:,} do not divide into {kind.name.lower()} blocks of {block_size}"
        )
    return math.prod(shape) // block_size * block_bytes
