"""Paths as people type them."""

import errno
import os
from pathlib import Path


def as_path(typed: str | os.PathLike[str]) -> Path:
    """With ~ expanded. `~models/x` is taken for a slip, unless `~models` is a user or exists."""
    path = Path(typed)
    try:
        return path.expanduser()
    except RuntimeError:
        if len(path.parts) == 1 or Path(path.parts[0]).exists():
            return path
        cause = f"{path.parts[0]} is neither a user's home nor a folder"
        raise FileNotFoundError(errno.ENOENT, cause, str(path)) from None
