"""Outputs that appear whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bitwright.errors import CheckpointError


@contextmanager
def atomic_file(path: Path, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A sibling of `path` to write, which takes its place if the block ends without an error."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "the output is an existing folder", str(path))
    if path.exists() and not path.is_file():
        raise CheckpointError(f"{path}: the output must be a regular file")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise CheckpointError(f"{path}: the output would replace an input; choose another name")
    with _staged(path) as staged:
        yield staged


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """The same for a folder. One that already holds files is refused, so that none is lost."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(errno.EEXIST, "the output must be a new or empty folder", str(path))
    # A mounted folder cannot be replaced, and a shell would be left in the old current one.
    stays = path.exists() and (path.resolve().is_mount() or path.samefile("."))
    with _staged(path.resolve(), inside=stays) as staged:
        staged.mkdir()
        yield staged


@contextmanager
def _staged(path: Path, inside: bool = False) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = (path if inside else path.parent) / f".{path.name[:48]}.{secrets.token_hex(4)}.partial"
    try:
        yield staged
        if inside:
            for file in list(staged.iterdir()):
                file.replace(path / file.name)
        else:
            staged.replace(path)
    except OSError as error:
        # A failed write, as on a full disk, names no file or else the hidden one.
        if error.errno and os.fspath(error.filename or staged).startswith(os.fspath(staged)):
            raise type(error)(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        if staged.is_dir():
            shutil.rmtree(staged)
        elif staged.exists():
            staged.unlink()
