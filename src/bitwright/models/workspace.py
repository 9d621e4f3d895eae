"""A folder for what does not fit in memory, and for what lets an interrupted run go on."""

import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from io import BufferedRandom
from pathlib import Path
from urllib.parse import quote
from weakref import WeakSet

import numpy as np

from bitwright.atomic import atomic_file
from bitwright.errors import BitwrightError

_VERSION = "2"


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._scratch_files: WeakSet[BufferedRandom] = WeakSet()

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator["Workspace"]:
        with tempfile.TemporaryDirectory() as folder, closing(cls(Path(folder))) as workspace:
            yield workspace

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
            with closing(cls(folder)) as workspace:
                yield workspace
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

    def save_series(self, name: str, arrays: Iterable[np.ndarray]) -> None:
        """For arrays that may not fit in memory together."""
        with atomic_file(self._path(name)) as staged, staged.open("wb") as file:
            for array in arrays:
                np.save(file, array, allow_pickle=False)

    def load_series(self, name: str) -> Generator[np.ndarray, None, None]:
        with self._path(name).open("rb") as file:
            while file.peek(1):
                yield np.load(file)

    def scratch_file(self) -> BufferedRandom:
        """A file with no name, which goes when it or the workspace is closed."""
        file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        self._scratch_files.add(file)
        return file

    def close(self) -> None:
        for file in self._scratch_files:
            with suppress(OSError):  # On a full disk, what failed to be written fails again.
                file.close()

    def _path(self, name: str) -> Path:
        return self.folder / f"{quote(name, safe='')}.arrays"
