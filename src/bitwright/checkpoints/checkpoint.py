"""A model as named lazy tensors, whatever they are read or computed from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bitwright.checkpoints.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """`name` is how messages refer to it, and `kind` the container that it came from."""

    name: str
    kind: str
    #: In the model's order. A tied weight appears once.
    tensors: Mapping[str, Tensor]
    #: The contents of config.json; empty if there is none.
    config: Mapping[str, Any] = field(default_factory=dict)
    #: Where config.json, the tokenizer and other side files lie.
    folder: Path | None = None
    #: The files that the tensors are read from, which no output may replace.
    paths: tuple[Path, ...] = ()
    #: The container's own key-value pairs.
    metadata: Mapping[str, Any] = field(default_factory=dict)
    #: Each name left out of `tensors` because it is tied, with the name that holds its values.
    ties: Mapping[str, str] = field(default_factory=dict)
    #: Side files that travel inside the checkpoint's own file, in place of a `folder`.
    carried_files: Mapping[str, bytes] = field(default_factory=dict)

    def originals(self) -> dict[str, str]:
        """Every name, tied or not, with the name that holds its values."""
        return {name: name for name in self.tensors} | dict(self.ties)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    @property
    def num_parameters(self) -> int:
        return sum(tensor.size for tensor in self.tensors.values())
