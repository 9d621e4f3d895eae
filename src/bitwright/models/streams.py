"""Every calibration token's activations at one place in the model."""

import weakref
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from bitwright.models.streamed import StreamedModel
from bitwright.models.workspace import Workspace


class Stream:
    """A list of batches that lies in a file. A batch that is read is a copy, on the CPU."""

    def __init__(self, workspace: Workspace, dtype: torch.dtype = torch.float32) -> None:
        self._file = workspace.scratch_file()
        weakref.finalize(self, self._file.close)
        self._folder, self._dtype = workspace.folder, dtype
        self.clear()

    def clear(self) -> None:
        """The file's room is used again."""
        self.shapes: list[torch.Size] = []
        self._starts = [0]

    def append(self, batch: Tensor) -> None:
        self.shapes.append(batch.shape)
        self._starts.append(self._starts[-1] + batch.numel() * self._dtype.itemsize)
        self[len(self) - 1] = batch

    def extend(self, batches: Iterable[Tensor]) -> None:
        for batch in batches:
            self.append(batch)

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Tensor:
        batch = torch.empty(self.shapes[index], dtype=self._dtype)
        self._file.seek(self._starts[index])
        self._file.readinto(_bytes_of(batch).data)
        return batch

    def __setitem__(self, index: int, batch: Tensor) -> None:
        data = _bytes_of(batch.to("cpu", self._dtype).reshape(self.shapes[index])).data
        try:
            self._file.seek(self._starts[index])
            self._file.write(data)
            self._file.flush()
        except OSError as error:  # The file has no name, and the user must know which disk is full.
            raise OSError(error.errno, error.strerror, str(self._folder.parent)) from None


def embedded(model: StreamedModel, batches: Sequence[Tensor], workspace: Workspace) -> Stream:
    """The residual stream before the first block. Needs the model's `ends`."""
    stream = Stream(workspace)
    stream.extend(map(model.embed, batches))
    return stream


def advance(model: StreamedModel, index: int, stream: Stream) -> None:
    """Move the stream past a loaded block."""
    for number, hidden in enumerate(stream):
        stream[number] = model.run_block(index, hidden)


def _bytes_of(batch: Tensor) -> np.ndarray:
    return batch.contiguous().view(-1).view(torch.uint8).numpy()
