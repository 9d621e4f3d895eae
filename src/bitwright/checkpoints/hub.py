"""Models on the Hugging Face hub. One that is already cached costs no request."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from bitwright.checkpoints.folders import weight_files
from bitwright.checkpoints.side_files import ADAPTER_CONFIG, MORE_TEMPLATES, SIDE_FILES, read_config
from bitwright.errors import CheckpointError
from bitwright.paths import as_path

_WORD = r"\w[\w.-]*"
_REFERENCE = re.compile(
    rf"(?P<repository>{_WORD}(/{_WORD})?)(@(?P<revision>[\w.-]+))?(/(?P<file>.+\.gguf))?"
)
_FILE_SUFFIXES = (".safetensors", ".gguf", ".npy", ".npz", ".json", ".bin", ".pt", ".pth")
# Many repositories hold their weights twice, so other names are fetched only if these are absent.
_USUAL_WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]
_ANY_WEIGHTS = ["*.safetensors", "*.safetensors.index.json"]


class Reference(NamedTuple):
    repository: str
    revision: str | None
    file: str | None


def locate(model: str | Path) -> Path:
    """The local path of a file, a folder, or `owner/name[@revision][/file.gguf]` on the hub."""
    if (reference := reference_to(model)) is None:
        return as_path(model)
    with explaining(model):
        return cached(reference) or _download(reference)


def locate_weights(model: str | Path) -> Path:
    """As `locate`. Of a repository, only safetensors are fetched, so it must have some."""
    path = locate(model)
    if path.is_dir() and reference_to(model) and not any(path.glob("*.safetensors")):
        raise CheckpointError(
            f"{model}: holds no .safetensors weights. Pickled ones are never read; "
            f"for a GGUF, name the file, as in {model}/FILE.gguf"
        )
    return path


def reference_to(model: str | Path) -> Reference | None:
    """None for a file or folder that exists."""
    if not isinstance(model, str | os.PathLike):
        raise CheckpointError(
            f"a model is a hub id, a folder or a file, not a {type(model).__name__}"
        )
    path = as_path(model)
    if model and path.exists():
        return None
    match = _REFERENCE.fullmatch(model) if isinstance(model, str) else None
    if (
        not match
        or match["repository"].lower().endswith(_FILE_SUFFIXES)
        or (match["file"] and path.parent.is_dir())
    ):
        raise FileNotFoundError(errno.ENOENT, "no such file or folder", str(model))
    return Reference(match["repository"], match["revision"], match["file"])


@contextmanager
def explaining(model: str | Path) -> Iterator[None]:
    try:
        yield
    except CheckpointError:
        raise
    # The hub's client lets its HTTP library's errors through, and those share no narrower base.
    except Exception as error:
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        raise CheckpointError(
            f"{model}: no such file or folder, and the hub did not supply it ({cause})"
        ) from error


def cached(reference: Reference) -> Path | None:
    with suppress(OSError, ValueError):  # The hub's client raises the second for a malformed id.
        if reference.file:
            return _fetch_file(reference, reference.file, offline=True)
        if _is_complete(folder := fetch_folder(reference, _USUAL_WEIGHTS, offline=True)):
            return folder
    return None


def gguf_parts(file: str) -> list[str]:
    """All the files of a split model, given one of them."""
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", file):
        return [f"{split[1]}-{n + 1:05}-of-{split[2]}.gguf" for n in range(int(split[2]))] or [file]
    return [file]


def _download(reference: Reference) -> Path:
    if reference.file:
        return _fetch_file(reference, reference.file)
    folder = fetch_folder(reference, _USUAL_WEIGHTS)
    with suppress(CheckpointError):
        if all(path.exists() for path in weight_files(folder)):
            return folder
    return fetch_folder(reference, _ANY_WEIGHTS)


def _fetch_file(reference: Reference, file: str, offline: bool = False) -> Path:
    from huggingface_hub import hf_hub_download

    repository, revision, _ = reference
    paths = [
        hf_hub_download(repository, name, revision=revision, local_files_only=offline)
        for name in gguf_parts(file)
    ]
    return Path(paths[0])


def fetch_folder(reference: Reference, weights: list[str], offline: bool = False) -> Path:
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            reference.repository,
            revision=reference.revision,
            allow_patterns=[*weights, *SIDE_FILES, MORE_TEMPLATES, ADAPTER_CONFIG],
            ignore_patterns="*/*.safetensors*",
            local_files_only=offline,
        )
    )


def _is_complete(folder: Path) -> bool:
    """Another program may have cached only the config, or the weights without the tokenizer."""
    config = read_config(folder)
    prepares_input = any(folder.glob("tokenizer*")) or any(folder.glob("*processor_config.json"))
    return (
        (bool(config) or (folder / ADAPTER_CONFIG).is_file())
        and (prepares_input or "model_type" not in config)
        and all(path.exists() for path in weight_files(folder))
    )
