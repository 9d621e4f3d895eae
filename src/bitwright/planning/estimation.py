"""`estimate_memory`: a real model's memory, from its headers and config."""

from collections.abc import Sequence
from dataclasses import replace

from bitwright.checkpoints.headers import open_headers
from bitwright.checkpoints.opening import Model
from bitwright.errors import BitwrightError, naming
from bitwright.formats import Format
from bitwright.planning.dimensions import dimensions_of
from bitwright.planning.fine_tuning import USUAL_LENGTH, FineTuning, fine_tuning_memory
from bitwright.planning.inference import Workload, inference_memory
from bitwright.planning.memory import MemoryEstimate
from bitwright.planning.weights import weight_bytes


def estimate_memory(
    model: Model,
    format: Format | str | None = None,
    *,
    context: int | None = None,
    batch: int = 1,
    cache_type: Format | str = "f16",
    browser: bool = False,
    training: str | None = None,
    rank: int = 8,
    targets: Sequence[str] = (),
    optimizer: str = "adamw",
    gradient_checkpointing: bool = True,
) -> MemoryEstimate:
    """The memory to run a model in llama.cpp or, with `training`, to fine-tune it in PyTorch.

    `format` is a format or a GGUF preset; None leaves the weights as they are stored. `training`
    is "full", "lora" or "qlora". A hub model's weights are not downloaded.
    """
    tuning = None
    if training is not None:
        if browser:
            raise BitwrightError("there is no estimate for fine-tuning in a browser")
        tuning = FineTuning(training.lower(), rank, targets, optimizer, gradient_checkpointing)
    checkpoint = open_headers(model)
    with naming(checkpoint.name):
        sizes = dimensions_of(checkpoint)
    if tuning:
        workload = Workload.of(sizes, context, batch, usual_context=USUAL_LENGTH)
        return fine_tuning_memory(checkpoint, sizes, workload, tuning, format)

    workload = Workload.of(sizes, context, batch, cache_type)
    weights = weight_bytes(checkpoint, sizes, format)
    summary = f"{checkpoint.name} as {weights.stored_as}"
    if sizes is None:
        notes = [f"{summary}. It does not give a transformer's sizes, so only weights are counted."]
    else:
        runtime = "wllama" if browser else "llama.cpp"
        cache = f", with a KV cache in {workload.cache_type}" if sizes.caches else ""
        notes = [f"{summary}, as {runtime} would run {workload}{cache}."]
        if sizes.context and workload.context > sizes.context:
            notes.append(f"The model was trained on {sizes.context:,} tokens at most.")
    return replace(
        inference_memory(weights.nbytes, sizes, workload, browser),
        exact=("weights", "kv_cache") if weights.is_exact else ("kv_cache",),
        notes=tuple(notes),
    )
