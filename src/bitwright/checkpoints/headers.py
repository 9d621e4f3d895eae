"""A model's names, shapes and config, with none of its weights downloaded."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bitwright.checkpoints import hub
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.folders import main_file
from bitwright.checkpoints.gguf import ARCHITECTURES, TensorMap, read_gguf
from bitwright.checkpoints.gguf.architectures import is_convertible
from bitwright.checkpoints.gguf.cursor import LONGEST_HEADER
from bitwright.checkpoints.gguf.header import read_header
from bitwright.checkpoints.gguf.names import OUTPUT
from bitwright.checkpoints.opening import Model, open_checkpoint
from bitwright.checkpoints.roles import assign_roles
from bitwright.checkpoints.safetensors_file import dtype_of
from bitwright.checkpoints.side_files import CONFIG, read_config
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import merge_ties
from bitwright.errors import CheckpointError
from bitwright.formats.grids import FLOATS
from bitwright.paths import as_path

_FIRST_READ = 1 << 20
_DTYPES = {grid.dtype.name: grid.dtype for grid in FLOATS.values()}


def open_headers(model: Model, with_side_files: bool = False) -> Checkpoint:
    """As `open_checkpoint`, but values may be unreadable. For some models, config.json will do."""
    if isinstance(model, Checkpoint):
        return model
    if (reference := hub.reference_to(model)) is None:
        return _open_local(model)
    if path := hub.cached(reference):
        return replace(open_checkpoint(path), name=str(model))
    with hub.explaining(model):
        remote = _remote_gguf(reference) if reference.file else _remote_safetensors(reference)
        if with_side_files and not reference.file:
            remote = replace(remote, folder=hub.fetch_folder(reference, weights=[]))
    return replace(remote, name=str(model))


def _open_local(model: str | Path) -> Checkpoint:
    path = as_path(model)
    if path.name == CONFIG:
        return _from_config(str(model), path.parent)
    if path.is_dir() and is_convertible(read_config(path)):
        try:
            main_file(path)
        except CheckpointError:
            return _from_config(str(model), path)
    return open_checkpoint(model)


def _from_config(name: str, folder: Path) -> Checkpoint:
    config = read_config(folder)
    if not is_convertible(config) or "quantization_config" in config:
        raise CheckpointError(
            f"{name}: a config alone gives the shapes of float {', '.join(ARCHITECTURES)} models; "
            "for others, name the model's folder or hub id"
        )
    links = TensorMap(config)
    dtype = _DTYPES.get(str(config.get("dtype") or config.get("torch_dtype")), _DTYPES["float32"])
    tensors = {
        link.hf_name: Tensor.unread(link.hf_name, link.hf_shape, dtype)
        for link in links
        if link.gguf_name != OUTPUT or not links.model.config.get("tie_word_embeddings")
    }
    return assign_roles(Checkpoint(name, "safetensors", tensors, config, folder))


def _remote_safetensors(reference: hub.Reference) -> Checkpoint:
    from huggingface_hub import get_safetensors_metadata, hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, NotASafetensorsRepoError

    repository, revision, _ = reference
    folder = None
    with suppress(EntryNotFoundError):
        folder = Path(hf_hub_download(repository, CONFIG, revision=revision)).parent
    try:
        files = get_safetensors_metadata(repository, revision=revision).files_metadata
    except NotASafetensorsRepoError:
        if folder is None:
            raise
        return _from_config(repository, folder)
    tensors = {
        name: Tensor.unread(name, tuple(entry.shape), dtype_of(entry.dtype))
        for file in files.values()
        for name, entry in file.tensors.items()
    }
    config = read_config(folder) if folder else {}
    checkpoint = assign_roles(Checkpoint(repository, "safetensors", tensors, config))
    return merge_ties(checkpoint, trust_config=True)


def _remote_gguf(reference: hub.Reference) -> Checkpoint:
    """Each header goes at the start of a sparse file of the true size, which the reader checks."""
    from huggingface_hub import HfFileSystem

    with tempfile.TemporaryDirectory() as folder:
        for name in hub.gguf_parts(str(reference.file)):
            stand_in, start = Path(folder, Path(name).name), b""
            source = f"{reference.repository}/{name}"
            with HfFileSystem().open(
                source, revision=reference.revision, cache_type="none"
            ) as file:
                while len(start) < min(file.size, LONGEST_HEADER):
                    start += file.read(max(_FIRST_READ, len(start)))
                    if _holds_header(stand_in, start, file.size):
                        break
        checkpoint = read_gguf(stand_in)
    tensors = {name: t.without_values() for name, t in checkpoint.tensors.items()}
    return replace(checkpoint, tensors=tensors, paths=())


def _holds_header(stand_in: Path, start: bytes, size: int) -> bool:
    with stand_in.open("wb") as file:
        file.write(start)
        file.truncate(size)
    try:
        return min(read_header(stand_in).offsets.values(), default=0) <= len(start)
    except CheckpointError:
        return not start.startswith(b"GGUF")  # more bytes cannot help another kind of file
