"""Arrays that are views of a file."""

import math
import mmap
from pathlib import Path

import numpy as np

from bitwright.errors import CheckpointError
from bitwright.formats.format import Shape

MOST_AXES = 32
MOST_ELEMENTS = 1 << 48


def checked_shape(lengths: object) -> Shape:
    """A shape from a header. A file's size cannot vouch for it, since one axis may be empty."""
    if (
        not isinstance(lengths, list | tuple)
        or len(lengths) > MOST_AXES
        or any(type(length) is not int or length < 0 for length in lengths)
        or math.prod(filter(None, lengths)) > MOST_ELEMENTS
    ):
        raise CheckpointError(f"impossible shape {lengths!r:.80}")
    return tuple(lengths)


def map_array(path: Path, offset: int, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """A read-only view of these bytes. Its pages leave the process when the view is dropped."""
    count = math.prod(shape)
    if not count:
        return np.empty(shape, dtype)
    nbytes, skipped = count * dtype.itemsize, offset % mmap.ALLOCATIONGRANULARITY
    with path.open("rb", buffering=0) as file:
        pages = mmap.mmap(
            file.fileno(), skipped + nbytes, access=mmap.ACCESS_READ, offset=offset - skipped
        )
    return np.ndarray(shape, dtype, pages, skipped)
