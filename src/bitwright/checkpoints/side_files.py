"""The config, tokenizer and other small files that belong with a model's weights."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.settings_files import parse_json_object

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
#: No code is among them: a checkpoint's own Python is never run, so it is not passed on either.
SIDE_FILES = (
    CONFIG, "generation_config.json", "preprocessor_config.json", "processor_config.json",
    "video_preprocessor_config.json", "tokenizer.json", "tokenizer_config.json", "tokenizer.model",
    "special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt",
    "spiece.model", "sentencepiece.bpe.model", "spm.model", "source.spm", "target.spm",
    "normalizer.json", "tekken.json", "chat_template.jinja", "chat_template.json",
)  # fmt: skip


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG
    return parse_json_object(path.read_bytes(), path) if path.is_file() else {}


def side_files(checkpoint: Checkpoint) -> dict[str, bytes]:
    """By name. config.json comes from `checkpoint.config`, which may differ from the file."""
    files = dict(checkpoint.carried_files)
    if checkpoint.folder:
        paths = (checkpoint.folder / name for name in SIDE_FILES)
        files |= {path.name: path.read_bytes() for path in paths if path.is_file()}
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
        for name, content in side_files(checkpoint).items():
            Path(folder, name).write_bytes(content)
        yield replace(checkpoint, folder=Path(folder))
