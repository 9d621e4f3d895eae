"""Choosing and checking the container for an output, before any weight is read."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.compressed_tensors.writing import ModelFolder
from bitwright.checkpoints.container import Container, PlannedTensor, Request
from bitwright.checkpoints.folders import PICKLE_SUFFIXES
from bitwright.checkpoints.gguf import GgufContainer
from bitwright.checkpoints.native.writing import NativeFile
from bitwright.checkpoints.opening import (
    require_readable_weights,
)
from bitwright.checkpoints.tensor import Slab, Tensor
from bitwright.errors import CheckpointError, FormatError, naming
from bitwright.formats.grids import FLOATS
from bitwright.quantization.methods import METHODS, require_suited

_CONTAINERS: dict[str, type[Container]] = {".gguf": GgufContainer, ".safetensors": NativeFile}
# Anything else names a folder, since models have names such as "Llama-3.2".
_NOT_WRITTEN = (*PICKLE_SUFFIXES, ".npy", ".npz", ".onnx", ".json", ".safetensor", ".ggml")


def plan_output(checkpoint: Checkpoint, path: Path, request: Request) -> Container:
    """The container that the output's name asks for, with every tensor's format and size."""
    require_readable_weights(checkpoint)
    if request.method not in (None, *METHODS):
        raise FormatError(f"unknown method {request.method!r}; use {', '.join(METHODS)}")
    suffix = path.suffix.lower()
    if suffix in _NOT_WRITTEN:
        raise CheckpointError(f"{path}: an output is a .gguf file, a .safetensors file or a folder")
    container = _CONTAINERS.get(suffix, ModelFolder)(checkpoint, path, request)
    for planned in container.tensors:
        if planned.format and planned.format.plain_dtype is None:
            with naming(planned.source.name):
                require_suited(planned.format, planned.method)
    return container


def require_writable(container: Container) -> None:
    """Begin to write and give up, so that a bad output path is refused before long work."""

    class Begun(Exception):
        pass

    def give_up(_: PlannedTensor) -> Iterator[Slab]:
        raise Begun

    with suppress(Begun):
        container.write(give_up)


def commonest_float(tensors: Iterable[Tensor]) -> str:
    """The format to name an output for, if its tensors keep their own types."""
    sizes = Counter({"f32": 0})
    for tensor in tensors:
        if tensor.type_name in FLOATS:
            sizes[tensor.type_name] += tensor.size
    return sizes.most_common(1)[0][0]
