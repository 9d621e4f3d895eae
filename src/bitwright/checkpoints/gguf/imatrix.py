"""llama-imatrix's files: the mean square of each input of each matrix."""

import mmap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, GGUFType, Keys

from bitwright.checkpoints.gguf.cursor import Cursor
from bitwright.checkpoints.gguf.header import MAGIC, MOST_TENSORS, Entry, read_header
from bitwright.checkpoints.gguf.metadata import Metadata
from bitwright.checkpoints.gguf.writer import OutputFile, write_files
from bitwright.checkpoints.mapping import map_array
from bitwright.errors import CheckpointError, TensorError, naming

_SUMS, _COUNTS = ".in_sum2", ".counts"
_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True, eq=False)
class Imatrix:
    #: By GGUF tensor name: one value per input column, or one such row per expert.
    mean_squares: Mapping[str, np.ndarray]
    datasets: Sequence[str] = ()
    chunk_count: int = 0
    #: Tokens in a chunk; 0 if unknown.
    chunk_size: int = 0

    def __post_init__(self) -> None:
        if not self.mean_squares:
            raise CheckpointError("not an importance matrix: it has no entries")
        for name, values in self.mean_squares.items():
            if (bad := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))).size:
                raise TensorError(
                    f"{name}: importance must be finite and not negative, "
                    f"but is {values.flat[bad[0]]} at position {bad[0]}"
                )


def read_imatrix(path: Path) -> Imatrix:
    """Read either the GGUF form or the older .dat form."""
    with path.open("rb") as file, np.errstate(all="ignore"):
        magic = file.read(len(MAGIC))
        if magic == MAGIC:
            return _read_gguf(path)
        with naming(str(path)):
            if not magic:
                raise CheckpointError("not an importance matrix: it is empty")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _read_legacy(Cursor(data, limit=len(data)))


def write_imatrix(path: Path, imatrix: Imatrix) -> None:
    """Write the GGUF form, which llama-quantize reads and llama-imatrix can combine with others."""
    tokens = max(1, imatrix.chunk_count * imatrix.chunk_size)
    arrays = {}
    for name, values in sorted(imatrix.mean_squares.items()):
        rows = np.atleast_2d(values).astype(np.float32)
        arrays[name + _SUMS] = rows * np.float32(tokens)
        arrays[name + _COUNTS] = np.full((len(rows), 1), tokens, np.float32)
    metadata = {
        Keys.General.TYPE: GGUFType.IMATRIX,
        # llama-quantize reads the first data set's name without checking that there is one.
        Keys.IMatrix.DATASETS: list(imatrix.datasets) or ["unnamed"],
        Keys.IMatrix.CHUNK_COUNT: imatrix.chunk_count,
        Keys.IMatrix.CHUNK_SIZE: max(1, imatrix.chunk_size),
    }
    entries = [Entry(name, array.shape, GGMLQuantizationType.F32) for name, array in arrays.items()]
    write_files([OutputFile(path, Metadata(metadata), entries)], lambda entry: [arrays[entry.name]])


def _read_gguf(path: Path) -> Imatrix:
    header = read_header(path)
    arrays = {
        entry.name: np.array(map_array(path, offset, _FLOAT32, entry.shape))
        for entry, offset in header.offsets.items()
        if entry.type == GGMLQuantizationType.F32 and entry.name.endswith((_SUMS, _COUNTS))
    }
    with naming(str(path)):
        means = {
            name: _means(name, arrays.get(name + _SUMS), arrays.get(name + _COUNTS))
            for name in dict.fromkeys(key.rpartition(".")[0] for key in arrays)
        }
        datasets = header.metadata.get(Keys.IMatrix.DATASETS)
        return Imatrix(
            means,
            list(map(str, datasets)) if isinstance(datasets, list) else [],
            header.metadata.integer(Keys.IMatrix.CHUNK_COUNT, 0),
            header.metadata.integer(Keys.IMatrix.CHUNK_SIZE, 0),
        )


def _means(name: str, sums: np.ndarray | None, counts: np.ndarray | None) -> np.ndarray:
    if sums is None or counts is None or not counts.size or sums.size % counts.size:
        raise CheckpointError(f"{name}: its sums and counts do not match")
    counts = counts.reshape(-1, 1)
    # An expert that no token reached gets equal weights.
    means = np.where(counts == 0, np.float32(1), sums.reshape(len(counts), -1) / counts)
    return means[0] if len(means) == 1 else means


def _read_legacy(cursor: Cursor) -> Imatrix:
    count = cursor.integer("i")
    if not 0 < count <= MOST_TENSORS:
        raise CheckpointError("not an importance matrix, in either the GGUF or the .dat form")
    means = {}
    for _ in range(count):
        name = cursor.name("i")
        calls, size = cursor.integer("i"), cursor.integer("i")
        means[name] = np.frombuffer(cursor.take(4 * size), _FLOAT32) / np.float32(max(1, calls))
    if cursor.position == len(cursor.data):
        return Imatrix(means)
    chunk_count = max(0, cursor.integer("i"))
    return Imatrix(means, [cursor.take(cursor.integer("i")).decode(errors="replace")], chunk_count)
