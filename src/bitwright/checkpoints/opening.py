"""Any model that we can read, as a `Checkpoint`."""

import re
from dataclasses import replace
from pathlib import Path

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.compressed_tensors.reading import read_compressed_tensors
from bitwright.checkpoints.folders import (
    INDEX_SUFFIX,
    NO_PICKLES,
    PICKLE_SUFFIXES,
    main_file,
    read_index,
)
from bitwright.checkpoints.hub import locate_weights
from bitwright.checkpoints.native.keys import VERSION_KEY
from bitwright.checkpoints.native.reading import read_native
from bitwright.checkpoints.numpy_file import read_npy, read_npz
from bitwright.checkpoints.roles import assign_roles
from bitwright.checkpoints.safetensors_file import read_safetensors
from bitwright.checkpoints.side_files import read_config
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import merge_ties
from bitwright.errors import CheckpointError, naming

#: A hub id, a folder, a file, or a checkpoint that is already open.
Model = str | Path | Checkpoint

_LFS_POINTER = b"version https://git-lfs"


def open_checkpoint(model: Model) -> Checkpoint:
    """Read and validate the headers. Values are read when a tensor is loaded."""
    if isinstance(model, Checkpoint):
        return model
    name, path = str(model), locate_weights(model)
    if path.is_dir():
        with naming(name):
            path = main_file(path)
    with naming(str(path)):
        magic = _read_start(path)
    if magic.startswith(b"GGUF") or path.suffix.lower() == ".gguf":
        from bitwright.checkpoints.gguf.reader import read_gguf

        return replace(read_gguf(path), name=name)
    with naming(str(path)):
        checkpoint = _read(name, path)
        tensors = dict(sorted(checkpoint.tensors.items(), key=lambda item: _model_order(item[0])))
        checkpoint = merge_ties(assign_roles(replace(checkpoint, tensors=tensors)))
    if checkpoint.kind == "npy" and (array := checkpoint.tensors[path.stem]).is_float:
        # A lone array is what the user wants quantized, whatever its name and shape.
        return replace(checkpoint, tensors={array.name: replace(array, role="linear")})
    return checkpoint


def require_readable_weights(checkpoint: Checkpoint) -> None:
    """Another tool's packed codes and scales would pass for buffers and weights."""
    if config := checkpoint.config.get("quantization_config"):
        method = config.get("quant_method") if isinstance(config, dict) else None
        raise CheckpointError(
            f"{checkpoint.name}: is quantized by {method or 'another tool'}, which bitwright "
            "cannot decode; start from the float model"
        )


def _read_start(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise CheckpointError("is not a regular file")
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise CheckpointError("is a Git LFS pointer, not the weights; run `git lfs pull`")
    if not start:
        raise CheckpointError("is empty")
    return start


def _read(name: str, path: Path) -> Checkpoint:
    suffix = path.suffix.lower()
    if suffix in PICKLE_SUFFIXES:
        raise CheckpointError(NO_PICKLES)
    if suffix in (".npy", ".npz"):
        tensors = read_npy(path) if suffix == ".npy" else read_npz(path)
        return Checkpoint(name, suffix[1:], tensors, paths=(path,))
    if path.name.endswith(INDEX_SUFFIX):
        raw = _read_shards(name, path)
    else:
        tensors, metadata = read_safetensors(path)
        raw = Checkpoint(name, "safetensors", tensors, paths=(path,), metadata=metadata)
    if VERSION_KEY in raw.metadata:
        raw = read_native(raw)
        if raw.carried_files or raw.kind == "bitwright":
            return raw
    return read_compressed_tensors(
        replace(raw, config=read_config(path.parent), folder=path.parent)
    )


def _read_shards(name: str, index: Path) -> Checkpoint:
    shard_of = read_index(index)
    shards: dict[Path, dict[str, Tensor]] = {}
    for path in dict.fromkeys(shard_of.values()):
        with naming(path.name):
            _read_start(path)
            shards[path] = read_safetensors(path)[0]
    # transformers loads all that the shards hold, listed or not.
    tensors = {tensor.name: tensor for shard in shards.values() for tensor in shard.values()}
    for tensor_name, path in shard_of.items():
        if tensor_name not in shards[path]:
            raise CheckpointError(f"{tensor_name} is missing from {path.name}")
        tensors[tensor_name] = shards[path][tensor_name]
    return Checkpoint(name, "safetensors", tensors, paths=(index, *shards))


def _model_order(name: str) -> str:
    """Layer 2 before layer 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)
