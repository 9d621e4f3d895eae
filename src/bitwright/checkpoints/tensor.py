"""One tensor of a checkpoint, described without reading its values."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal, NoReturn

import numpy as np

from bitwright.errors import CheckpointError, TensorError, naming
from bitwright.formats import Format
from bitwright.formats.format import Shape
from bitwright.formats.grids import FLOATS
from bitwright.quantization.tensor import swapped

if TYPE_CHECKING:
    from bitwright.quantization import QuantizedTensor

#: "other" covers norms, biases and buffers, which stay as they are.
Role = Literal["linear", "embedding", "head", "convolution", "experts", "other"]
#: Some rows of each of a stored tensor's parts, by the names of `Format.parts`.
Slab = dict[str, np.ndarray]

_FLOAT_NAMES = {grid.dtype: name for name, grid in FLOATS.items()} | {np.dtype(np.float64): "f64"}


@dataclass(frozen=True, eq=False)
class Tensor:
    """`load` gives a memory-mapped array, or a `QuantizedTensor` where `stored` is a `Format`.

    `stored` is a string for a packed type that we can only decode, such as `iq2_xs`. Then `load`
    gives decoded values, and `load_packed` the stored bytes.
    """

    name: str
    shape: Shape
    stored: np.dtype | Format | str
    nbytes: int
    load: "Callable[[], np.ndarray | QuantizedTensor]"
    role: Role = "other"
    #: The last two axes are (in, out), as in GPT-2's Conv1D, and not (out, in).
    transposed: bool = False
    load_packed: Callable[[], np.ndarray] | None = None
    #: The file holds a mask and the kept values, which `nbytes` counts. `load` fills in the zeros.
    is_sparse: bool = False

    @staticmethod
    def from_array(name: str, array: np.ndarray) -> "Tensor":
        return Tensor(name, array.shape, array.dtype, array.nbytes, partial(np.asarray, array))

    @staticmethod
    def unread(name: str, shape: Shape, dtype: np.dtype) -> "Tensor":
        """One that is known from a header or a config alone."""
        nbytes = dtype.itemsize * math.prod(shape)
        return Tensor(name, shape, dtype, nbytes, partial(_refuse_to_load, name))

    def computed(self, load: Callable[[], np.ndarray], dtype: np.dtype) -> "Tensor":
        """A tensor in this one's place, whose values `load` makes."""
        nbytes = self.size * dtype.itemsize
        return replace(
            self, stored=dtype, nbytes=nbytes, load=load, load_packed=None, is_sparse=False
        )

    def without_values(self) -> "Tensor":
        return replace(self, load=partial(_refuse_to_load, self.name), load_packed=None)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def out_in_shape(self) -> Shape:
        return swapped(self.shape) if self.transposed else self.shape

    @property
    def dtype(self) -> np.dtype:
        """Of `values`."""
        return self.stored if isinstance(self.stored, np.dtype) else np.dtype(np.float32)

    @property
    def is_quantized(self) -> bool:
        return not isinstance(self.stored, np.dtype)

    @property
    def is_float(self) -> bool:
        """Whether it holds real numbers of 16 bits or more, or decodes to them."""
        return self.is_quantized or self.stored in _FLOAT_NAMES

    @property
    def is_parameter(self) -> bool:
        """Parameters must be finite, but a buffer such as an attention mask need not be."""
        is_vector = len(self.shape) == 1 and self.name.endswith(("bias", "gamma", "beta"))
        return self.is_float and (self.role != "other" or self.name.endswith("weight") or is_vector)

    @property
    def type_name(self) -> str:
        if isinstance(self.stored, np.dtype):
            return _FLOAT_NAMES.get(self.stored) or self.stored.name
        return str(self.stored)

    def values(self) -> np.ndarray:
        """The numbers, decoded to float32 if they are quantized."""
        loaded = self.load()
        return loaded if isinstance(loaded, np.ndarray) else loaded.dequantize()

    def stored_parts(self) -> Slab:
        """The bytes as they are stored."""
        loaded = (self.load_packed or self.load)()
        return {"data": loaded} if isinstance(loaded, np.ndarray) else dict(loaded.parts)


@contextmanager
def naming_tensor(tensor: Tensor) -> Iterator[None]:
    """Errors give positions as stored, though encoders see it transposed, or expert by expert."""
    with naming(tensor.name):
        try:
            yield
        except TensorError:
            from bitwright.quantization.inputs import first_unusable

            is_rearranged = tensor.transposed or tensor.role == "experts"
            if is_rearranged and (problem := first_unusable(tensor.values())):
                raise TensorError(f"found {problem}") from None
            raise


def _refuse_to_load(name: str) -> NoReturn:
    raise CheckpointError(f"{name}: only its header was read")
