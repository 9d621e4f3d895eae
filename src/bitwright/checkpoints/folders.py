"""Which files of a folder hold its weights."""

from pathlib import Path

from bitwright.errors import CheckpointError
from bitwright.settings_files import parse_json_object

INDEX_SUFFIX = ".safetensors.index.json"
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
NO_PICKLES = "pickled weights can run code and are never read; save the model as safetensors"


def main_file(folder: Path) -> Path:
    """The folder's one weight file or shard index, preferring the names that transformers does."""
    for name in ("model.safetensors", f"model{INDEX_SUFFIX}"):
        if (folder / name).exists():
            return folder / name
    for pattern in (f"*{INDEX_SUFFIX}", "*.safetensors", "*-00001-of-*.gguf", "*.gguf", "*.npz"):
        # macOS leaves a hidden "._name" beside each file that it copies to another file system.
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if pattern == "*.safetensors" and any(path.match("*-[0-9]*-of-[0-9]*") for path in found):
            raise CheckpointError(f"holds shards but no model{INDEX_SUFFIX}")
        if len(found) > 1:
            raise CheckpointError(f"holds {found[0].name}, {found[1].name}...; name one file")
        if found:
            return found[0]
    if any(path.suffix in PICKLE_SUFFIXES for path in folder.iterdir()):
        raise CheckpointError(NO_PICKLES)
    raise CheckpointError("holds no .safetensors, .gguf or .npz weights")


def read_index(path: Path) -> dict[str, Path]:
    """The shard that holds each tensor."""
    shards = parse_json_object(path.read_bytes(), path.name).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise CheckpointError(f"{path.name} has no weight_map")
    for file in shards.values():
        if not isinstance(file, str) or not file.isprintable() or Path(file).name != file:
            raise CheckpointError(f"{path.name} names {file!r}, which is not a file beside it")
    return {name: path.parent / file for name, file in shards.items()}


def weight_files(folder: Path) -> list[Path]:
    path = main_file(folder)
    return sorted(set(read_index(path).values())) if path.name.endswith(INDEX_SUFFIX) else [path]
