"""A whole checkpoint as a mapping."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.opening import Model, open_checkpoint

if TYPE_CHECKING:
    from bitwright.quantization import QuantizedTensor


class Weights(Mapping[str, "np.ndarray | QuantizedTensor"]):
    """Read-only tensors by name, each mapped from its file when it is asked for."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self._originals = checkpoint.originals()

    def __getitem__(self, name: str) -> "np.ndarray | QuantizedTensor":
        return self.checkpoint.tensors[self._originals[name]].load()

    def __contains__(self, name: object) -> bool:
        return name in self._originals

    def __iter__(self) -> Iterator[str]:
        return iter(self._originals)

    def __len__(self) -> int:
        return len(self._originals)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors of {self.checkpoint.name}>"


def load(model: Model) -> Weights:
    """The tensors of a hub id, folder or file: a `QuantizedTensor` if packed, else an array.

    A tied weight is found under each of its names.
    """
    return Weights(open_checkpoint(model))
