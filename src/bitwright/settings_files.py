"""Reading the small files that describe a model or a job: configs, plans, budgets and baselines."""

import json
from pathlib import Path
from typing import Any

from bitwright.errors import BitwrightError, CheckpointError


def read_at_most(path: Path, limit: int, kind: str) -> bytes:
    """A model named by mistake is refused without being read."""
    with path.open("rb") as file:
        if path.stat().st_size <= limit and len(content := file.read(limit + 1)) <= limit:
            return content
    raise BitwrightError(f"is over {limit:,} bytes, so it is no {kind}")


def parse_json_object(text: bytes | str, name: object) -> dict[str, Any]:
    if not text:
        raise CheckpointError(f"{name} is empty")
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{name} is not valid JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise CheckpointError(f"{name} must hold a JSON object")
    return parsed
