"""Models on the Hugging Face hub. One that is already cached costs no request."""

import errno
import re
from contextlib import suppress
from pathlib import Path

from bitwright.checkpoints.folders import weight_files
from bitwright.checkpoints.side_files import ADAPTER_CONFIG, SIDE_FILES, read_config
from bitwright.errors import CheckpointError

_WORD = r"\w[\w.-]*"
_REFERENCE = re.compile(
    rf"(?P<repository>{_WORD}(/{_WORD})?)(@(?P<revision>[\w.-]+))?(/(?P<file>.+\.gguf))?"
)
_FILE_SUFFIXES = (".safetensors", ".gguf", ".npy", ".npz", ".json", ".bin", ".pt", ".pth")
# Many repositories hold their weights twice, so other names are fetched only if these are absent.
_USUAL_WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]
_ANY_WEIGHTS = ["*.safetensors", "*.safetensors.index.json"]


def locate(model: str | Path) -> Path:
    """The local path of a file, a folder, or `owner/name[@revision][/file.gguf]` on the hub."""
    path = Path(model).expanduser()
    if model and path.exists():
        return path
    reference = _REFERENCE.fullmatch(model) if isinstance(model, str) else None
    if (
        not reference
        or reference["repository"].lower().endswith(_FILE_SUFFIXES)
        or (reference["file"] and path.parent.is_dir())
    ):
        raise FileNotFoundError(errno.ENOENT, "no such file or folder", str(model))
    try:
        if reference["file"]:
            return _fetch_file(reference["repository"], reference["revision"], reference["file"])
        return _fetch_model(reference["repository"], reference["revision"])
    except CheckpointError:
        raise
    # The hub's client lets its HTTP library's errors through, and those share no narrower base.
    except Exception as error:
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        raise CheckpointError(
            f"{model}: no such file or folder, and the hub did not supply it ({cause})"
        ) from error


def _fetch_file(repository: str, revision: str | None, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    def fetch(name: str) -> Path:
        with suppress(OSError):
            return Path(hf_hub_download(repository, name, revision=revision, local_files_only=True))
        return Path(hf_hub_download(repository, name, revision=revision))

    path = fetch(file)
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", file):
        for number in range(1, int(split[2]) + 1):
            fetch(f"{split[1]}-{number:05}-of-{split[2]}.gguf")
    return path


def _fetch_model(repository: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(weights: list[str], offline: bool = False) -> Path:
        return Path(
            snapshot_download(
                repository,
                revision=revision,
                allow_patterns=[*weights, *SIDE_FILES, ADAPTER_CONFIG],
                ignore_patterns="*/*",
                local_files_only=offline,
            )
        )

    with suppress(OSError, CheckpointError):
        if _is_complete(folder := fetch(_USUAL_WEIGHTS, offline=True)):
            return folder
    folder = fetch(_USUAL_WEIGHTS)
    with suppress(CheckpointError):
        if all(path.exists() for path in weight_files(folder)):
            return folder
    return fetch(_ANY_WEIGHTS)


def _is_complete(folder: Path) -> bool:
    """Another program may have cached only the config, or the weights without the tokenizer."""
    config = read_config(folder)
    prepares_input = any(folder.glob("tokenizer*")) or any(folder.glob("*processor_config.json"))
    return (
        (bool(config) or (folder / ADAPTER_CONFIG).is_file())
        and (prepares_input or "model_type" not in config)
        and all(path.exists() for path in weight_files(folder))
    )
