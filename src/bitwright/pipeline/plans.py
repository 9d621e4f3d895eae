"""`plan`: the formats that `compress` would choose within limits."""

from pathlib import Path
from typing import Any

from bitwright.checkpoints.gguf.architectures import is_convertible
from bitwright.checkpoints.headers import open_headers
from bitwright.checkpoints.opening import Model
from bitwright.errors import BitwrightError
from bitwright.pipeline.compression import compress
from bitwright.planning.budgets import WasmBudget
from bitwright.planning.plans import Plan


def plan(
    model: Model,
    output: str | Path | None = None,
    *,
    size: int | str | None = None,
    bits_per_weight: float | None = None,
    memory: int | str | None = None,
    budget: WasmBudget | str | Path | None = None,
    **options: Any,
) -> Plan:
    """A format for each tensor, with the least predicted loss within the limits.

    Nothing is written: `output` only tells the container. By default that is GGUF where the model
    can be one, and else our own file. `options` are those of `compress`, such as `context`,
    `calibrate` and `rules`. Apply the result with `compress(model, output, plan=plan)`.
    """
    limits = {"size": size, "bits_per_weight": bits_per_weight, "memory": memory, "budget": budget}
    if all(limit is None for limit in limits.values()):
        raise BitwrightError(f"a plan needs a limit: {', '.join(limits)}")
    if output is None:
        headers = open_headers(model)
        is_gguf = headers.kind == "gguf" or is_convertible(headers.config)
        output = "model.gguf" if is_gguf else "model.safetensors"
    options |= limits
    found = compress(model, output, dry_run=True, **options).plan
    assert found is not None
    return found
