"""Arrays that are views of a file."""

import math
import mmap
from pathlib import Path

import numpy as np

from bitwright.formats.format import Shape


def map_array(path: Path, offset: int, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """A read-only view of these bytes. Its pages leave the process when the view is dropped."""
    count = math.prod(shape)
    if not count:
        return np.empty(shape, dtype)
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    with path.open("rb") as file:
        length = skipped + count * dtype.itemsize
        pages = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=offset - skipped)
    return np.frombuffer(pages, np.uint8, offset=skipped).view(dtype).reshape(shape)
