"""Finding a tensor that another program saved under a slightly different name."""

from collections.abc import Container, Mapping
from typing import Any


def find_name(name: str, known: Container[str], config: Mapping[str, Any]) -> str | None:
    """A model's class may add a prefix to a file's names or drop one, and renames old norms."""
    if name in known:
        return name
    names = [name]
    for prefix in ("model", "transformer", "roberta", config.get("model_type")):
        names += [name.removeprefix(f"{prefix}."), f"{prefix}.{name}"]
    for pair in ("LayerNorm.weight", "LayerNorm.gamma"), ("LayerNorm.bias", "LayerNorm.beta"):
        names += [each.replace(old, new) for old, new in (pair, pair[::-1]) for each in names]
    return next((each for each in names if each in known), None)
