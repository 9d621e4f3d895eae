"""What llama.cpp holds beside the weights while it runs a model, natively or in a browser."""

from dataclasses import dataclass

from bitwright.counts import whole_number
from bitwright.errors import FormatError
from bitwright.formats import Format, as_format
from bitwright.planning.dimensions import Dimensions
from bitwright.planning.memory import MemoryEstimate

CACHE_TYPES = ("f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")
#: The context that is assumed, unless the model was trained on a shorter one.
USUAL_CONTEXT = 4096
#: llama.cpp computes a prompt this many tokens at a time.
STEP = 512
_CELL_MULTIPLE = 256
# Fitted to llama.cpp's resident memory, and to wllama's heap, which grows by a fifth at a time.
_PROGRAM_BYTES, _BYTES_PER_TOKEN = 28_000_000, 330
_WASM_PROGRAM_BYTES, _WASM_BYTES_PER_TOKEN = 68_000_000, 200
SMALLEST_WASM_HEAP, LARGEST_WASM_HEAP = 128 << 20, 4 << 30


@dataclass(frozen=True)
class Workload:
    """`batch` sequences of `context` tokens each."""

    context: int
    batch: int
    cache_type: Format

    @staticmethod
    def of(
        model: Dimensions | None,
        context: int | None = None,
        batch: int = 1,
        cache_type: Format | str = "f16",
        usual_context: int = USUAL_CONTEXT,
    ) -> "Workload":
        if context is None:
            context = min(usual_context, (model and model.context) or usual_context)
        if (format := as_format(cache_type)).name not in CACHE_TYPES:
            raise FormatError(f"a KV cache is one of {', '.join(CACHE_TYPES)}, not {format}")
        return Workload(
            whole_number("context", context, 1), whole_number("batch", batch, 1), format
        )

    def __str__(self) -> str:
        sequences = f"{self.batch:,} sequences" if self.batch > 1 else "one sequence"
        return f"{sequences} of {self.context:,} tokens"


def inference_memory(
    weights: int, model: Dimensions | None, workload: Workload, browser: bool = False
) -> MemoryEstimate:
    if model is None:
        return MemoryEstimate(weights, 0, unknown=("kv_cache", "activations"))
    cache, tokens = kv_cache_bytes(model, workload), workload.context * workload.batch
    step = min(STEP, tokens) if model.generates else tokens
    activations = _layer_bytes(model, step) + 6 * step * _cells(workload.context)  # and the mask
    if model.generates:
        activations += 4 * model.vocabulary * workload.batch
    runtime = _PROGRAM_BYTES + _BYTES_PER_TOKEN * model.vocabulary
    if browser:
        runtime = _WASM_PROGRAM_BYTES + _WASM_BYTES_PER_TOKEN * model.vocabulary
        runtime = max(runtime, SMALLEST_WASM_HEAP - weights - cache - activations)
    return MemoryEstimate(weights, activations, kv_cache=cache, runtime=runtime)


def kv_cache_bytes(model: Dimensions, workload: Workload) -> int:
    format, context = workload.cache_type, workload.context
    if model.caches and model.head_size % format.block_size:
        raise FormatError(
            f"heads of {model.head_size} values do not divide into {format} blocks of "
            f"{format.block_size}, so the KV cache cannot have that type"
        )
    return workload.batch * sum(
        format.nbytes((_cells(min(context, window + STEP) if window else context), keys + values))
        for keys, values, window in model.caches
    )


def _cells(tokens: int) -> int:
    return tokens + -tokens % _CELL_MULTIPLE


def _layer_bytes(model: Dimensions, tokens: int) -> int:
    """Layers reuse one buffer of float32. Flash attention never holds a matrix of scores."""
    return 4 * tokens * ((3 if model.is_gated else 1) * model.feed_forward + 4 * model.width)
