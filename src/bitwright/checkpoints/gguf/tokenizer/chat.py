"""Chat templates and the sampling that a model's authors recommend."""

import fnmatch
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gguf import Keys

from bitwright.checkpoints.gguf.tokenizer.vocabulary import Json, json_file, text_file
from bitwright.checkpoints.side_files import MORE_TEMPLATES

_SAMPLING = {
    "temperature": (Keys.General.SAMPLING_TEMP, np.float32),
    "top_k": (Keys.General.SAMPLING_TOP_K, np.int32),
    "top_p": (Keys.General.SAMPLING_TOP_P, np.float32),
    "min_p": (Keys.General.SAMPLING_MIN_P, np.float32),
    "repetition_penalty": (Keys.General.SAMPLING_PENALTY_REPEAT, np.float32),
}


def read_templates(files: Mapping[str, bytes], settings: Json) -> dict[str, str]:
    """By name. As in transformers, template files come before tokenizer_config.json."""
    others = fnmatch.filter(files, MORE_TEMPLATES)
    templates = {Path(name).stem: text_file(files, name) for name in others}
    if "chat_template.jinja" in files:
        templates["default"] = text_file(files, "chat_template.jinja")
    if templates:
        return templates
    given = settings.get("chat_template") or json_file(files, "chat_template.json").get(
        "chat_template", {}
    )
    if isinstance(given, list):
        return {entry["name"]: entry["template"] for entry in given}
    return {"default": given} if isinstance(given, str) else dict(given)


def template_metadata(templates: Mapping[str, str]) -> dict[str, Any]:
    named = {re.sub(r"[^A-Za-z0-9]", "_", name): text for name, text in templates.items()}
    values: dict[str, Any] = {}
    if "default" in named:
        values[Keys.Tokenizer.CHAT_TEMPLATE] = str(named.pop("default"))
    for name, text in named.items():
        values[Keys.Tokenizer.CHAT_TEMPLATE_N.format(name=name)] = str(text)
    return values | ({Keys.Tokenizer.CHAT_TEMPLATES: list(named)} if named else {})


def sampling_metadata(generation: Json) -> dict[str, Any]:
    """From generation_config.json."""
    return {
        key: number(generation[name])
        for name, (key, number) in _SAMPLING.items()
        if isinstance(generation.get(name), int | float)
    }
