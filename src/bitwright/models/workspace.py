"""A folder for what does not fit in memory, and for what lets an interrupted run go on."""

import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import numpy as np

from bitwright.atomic import atomic_file
from bitwright.errors import BitwrightError

#: Arrays of activations above this size are backed by files.
LARGEST_IN_MEMORY = 1 << 26
_VERSION = "1"


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator["Workspace"]:
        with tempfile.TemporaryDirectory() as folder:
            yield cls(Path(folder))

    @classmethod
    @contextmanager
    def beside(cls, output: Path, key: str) -> Iterator["Workspace"]:
        """It outlives an interruption, for a run with the same `key`; another run clears it."""
        output = output.absolute()
        parent = output.with_name(f".{output.name[:200]}.calibration")
        folder = parent / f"{_VERSION}-{key}"
        if not folder.is_dir():
            shutil.rmtree(parent, ignore_errors=True)
            folder.mkdir(parents=True)
        try:
            yield cls(folder)
        except BitwrightError:
            shutil.rmtree(parent)  # The same run would fail again.
            raise
        shutil.rmtree(parent)

    def __contains__(self, name: str) -> bool:
        return self._path(name).exists()

    def save(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        with atomic_file(self._path(name)) as staged, staged.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    def load(self, name: str) -> dict[str, np.ndarray]:
        with np.load(self._path(name)) as arrays:
            return dict(arrays)

    def load_into(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        """One array at a time, as together they may not fit in memory."""
        with np.load(self._path(name)) as saved:
            for key, array in arrays.items():
                array[...] = saved[key]

    def scratch(self, nbytes: int) -> np.ndarray:
        """Bytes that last as long as the array does."""
        if nbytes <= LARGEST_IN_MEMORY:
            return np.empty(nbytes, np.uint8)
        with tempfile.TemporaryFile(dir=self.folder) as file:
            # Writing first makes a full disk an error now, and not a crash at some later store.
            for _ in range(math.ceil(nbytes / (1 << 20))):
                file.write(bytes(1 << 20))
            file.flush()
            return np.memmap(file, np.uint8, "r+", shape=nbytes)

    def _path(self, name: str) -> Path:
        return self.folder / f"{quote(name, safe='')}.npz"
