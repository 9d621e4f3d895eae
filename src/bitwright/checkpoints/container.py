"""What every output container does: plan its tensors, know its size, then write."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.sparse import stored_nbytes
from bitwright.checkpoints.tensor import Slab, Tensor
from bitwright.errors import FormatError
from bitwright.formats import Format
from bitwright.formats.format import Shape
from bitwright.quantization.tensor import swapped


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    #: A format or a preset; None is the container's default.
    format: Format | str | None = None
    #: None is the container's default.
    method: str | None = None
    #: For the method of that name.
    percentile: float | None = None
    #: Formats by exact source name, from rules or a plan. None keeps a tensor as it is stored.
    formats: Mapping[str, Format | None] = field(default_factory=dict)
    embedding_type: Format | None = None
    output_type: Format | None = None
    allow_requantize: bool = False
    #: For our own file: how many weights are not 0 in the tensors that may be stored sparse.
    kept: Mapping[str, int] = field(default_factory=dict)
    #: Inputs will be measured, so a GGUF preset picks the types that it does with an imatrix.
    calibrated: bool = False
    # The rest is for GGUF alone, and means what it does to llama-quantize.
    imatrix: Path | None = None
    pure: bool = False
    #: Regular expressions, searched for in GGUF names.
    tensor_types: Sequence[tuple[str, Format]] = ()
    split_max_size: int | None = None
    split_max_tensors: int | None = None
    keep_split: bool = False

    def require_quantizable(self, tensor: Tensor) -> None:
        if tensor.is_quantized and not self.allow_requantize:
            raise FormatError(
                f"is already {tensor.type_name}, and quantizing twice loses quality; start from "
                "the float model, or pass --allow-requantize"
            )


@dataclass(frozen=True, eq=False)
class PlannedTensor:
    """One tensor of the output. With no `format`, the source's bytes pass through."""

    name: str
    source: Tensor
    format: Format | None = None
    method: str | None = None
    #: Why it did not get the format that was asked for.
    fallback: str | None = None
    #: Swap the source's last two axes before encoding.
    transposed: bool = False
    #: Output row i is encoded row `row_order[i]`. Only for formats whose one part is "data".
    row_order: np.ndarray | None = None
    #: One weight per input column, or one such row per expert.
    importance: np.ndarray | None = None
    #: If it is stored sparse, how many values go with its mask.
    kept: int | None = None
    #: For the method of that name.
    percentile: float | None = None

    @property
    def shape(self) -> Shape:
        """The shape that is encoded."""
        shape = self.source.shape
        return swapped(shape) if self.transposed else shape

    @property
    def stored(self) -> np.dtype | Format | str:
        """As `Tensor.stored` will be in the output."""
        if self.format is None:
            return self.source.stored
        return self.format if self.format.plain_dtype is None else self.format.plain_dtype

    @property
    def nbytes(self) -> int:
        if isinstance(stored := self.stored, str):
            return self.source.nbytes
        return stored_nbytes(stored, self.shape, self.kept)

    def weights(self) -> np.ndarray:
        """The values to encode, in `shape`, with rows in the source's order."""
        values = self.source.values()
        return values.swapaxes(-1, -2) if self.transposed else values


#: Gives a tensor's final bytes: each part, joined over the slabs, is whole and in output order.
SlabSource = Callable[[PlannedTensor], Iterator[Slab]]


class Container(Protocol):
    """Making one plans the output and refuses what it cannot hold, without reading weights."""

    def __init__(self, checkpoint: Checkpoint, path: Path, request: Request) -> None: ...

    @property
    def format_name(self) -> str:
        """The format or preset in effect."""

    @property
    def tensors(self) -> Sequence[PlannedTensor]: ...

    @property
    def nbytes(self) -> int:
        """The exact size of everything that `write` will write."""

    def write(self, slabs_of: SlabSource) -> list[Path]:
        """Write atomically, asking once for each of `tensors` in order; return what was written."""
