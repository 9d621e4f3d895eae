"""Streaming tensors into GGUF files whose sizes are known beforehand."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from bitwright.atomic import atomic_file
from bitwright.checkpoints.gguf.header import Entry, aligned, alignment_of, encode_header
from bitwright.checkpoints.gguf.metadata import Metadata
from bitwright.errors import CheckpointError

#: Gives a tensor's bytes, in any number of pieces.
Pieces = Callable[[Entry], Iterable[np.ndarray]]


class OutputFile:
    def __init__(self, path: Path, metadata: Metadata, entries: Sequence[Entry]) -> None:
        self.path = path
        self._entries = entries
        self._header = encode_header(metadata, entries)
        self._alignment = alignment_of(metadata)

    @property
    def nbytes(self) -> int:
        data = sum(aligned(entry.nbytes, self._alignment) for entry in self._entries)
        return len(self._header) + data

    def write_to(self, staged: Path, pieces_of: Pieces) -> None:
        with staged.open("wb") as file:
            file.write(self._header)
            for entry in self._entries:
                written = sum(
                    file.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
                    for piece in pieces_of(entry)
                )
                if written != entry.nbytes:
                    raise CheckpointError(
                        f"{entry.name}: got {written:,} bytes for a tensor of {entry.nbytes:,}"
                    )
                file.write(bytes(-written % self._alignment))


def write_files(
    files: Sequence[OutputFile], pieces_of: Pieces, inputs: Sequence[Path] = ()
) -> list[Path]:
    """No file takes its name until all are whole."""
    with ExitStack() as stack:
        staged = [stack.enter_context(atomic_file(file.path, inputs)) for file in files]
        for file, path in zip(files, staged, strict=True):
            file.write_to(path, pieces_of)
    return [file.path for file in files]
