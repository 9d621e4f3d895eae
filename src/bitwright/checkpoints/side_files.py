"""The config, tokenizer and other small files that belong with a model's weights."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.settings_files import parse_json_object

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
MODEL_CONFIGS = (
    CONFIG, "generation_config.json", "preprocessor_config.json", "processor_config.json",
    "video_preprocessor_config.json",
)  # fmt: skip
#: No code is among them: a checkpoint's own Python is never run, so it is not passed on either.
SIDE_FILES = (
    *MODEL_CONFIGS, "tokenizer.json", "tokenizer_config.json", "tokenizer.model",
    "special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt",
    "spiece.model", "sentencepiece.bpe.model", "spm.model", "source.spm", "target.spm",
    "normalizer.json", "tekken.json", "chat_template.jinja", "chat_template.json",
)  # fmt: skip
#: A pattern for the chat templates beside the default one, such as one for tool use.
MORE_TEMPLATES = "additional_chat_templates/*.jinja"
_TEMPLATE = re.compile(r"additional_chat_templates/[^/\\\0.][^/\\\0]{0,200}\.jinja")


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG
    return parse_json_object(path.read_bytes(), path) if path.is_file() else {}


def is_side_file(name: str) -> bool:
    """No such name leads out of a folder."""
    return name in SIDE_FILES or bool(_TEMPLATE.fullmatch(name))


def read_side_files(folder: Path) -> dict[str, bytes]:
    templates = (path.relative_to(folder).as_posix() for path in folder.glob(MORE_TEMPLATES))
    names = [*SIDE_FILES, *sorted(filter(is_side_file, templates))]
    return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}


def write_side_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def side_files(checkpoint: Checkpoint) -> dict[str, bytes]:
    """By name. config.json comes from `checkpoint.config`, which may differ from the file."""
    files = dict(checkpoint.carried_files)
    if checkpoint.folder:
        files |= read_side_files(checkpoint.folder)
    if checkpoint.config:
        files[CONFIG] = json.dumps(dict(checkpoint.config), indent=2).encode() + b"\n"
    return files


@contextmanager
def with_folder(checkpoint: Checkpoint) -> Iterator[Checkpoint]:
    """The checkpoint with any files that it carries laid out in a temporary `folder`."""
    if not checkpoint.carried_files:
        yield checkpoint
        return
    with tempfile.TemporaryDirectory() as folder:
        write_side_files(Path(folder), side_files(checkpoint))
        yield replace(checkpoint, folder=Path(folder))
