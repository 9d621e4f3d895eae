"""What fine-tuning in PyTorch holds: weights, gradients, optimizer state and activations."""

from collections.abc import Sequence
from dataclasses import dataclass

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.gguf.architectures import DERIVED_BUFFERS
from bitwright.checkpoints.opening import require_readable_weights
from bitwright.checkpoints.tensor import Tensor
from bitwright.counts import whole_number
from bitwright.errors import BitwrightError, FormatError, naming
from bitwright.formats import Format, as_format
from bitwright.planning.dimensions import Dimensions
from bitwright.planning.inference import Workload
from bitwright.planning.memory import MemoryEstimate

#: The format of the frozen or trained weights, unless another is asked for.
DEFAULT_FORMATS = {"full": "f32", "lora": "bf16", "qlora": "nf4-dq"}
#: The values kept for each trained weight, and their bytes if those are not the weight's own.
OPTIMIZERS = {"adamw": (2, None), "adamw-8bit": (2, 1), "momentum": (1, None), "sgd": (0, None)}
USUAL_LENGTH = 512


@dataclass(frozen=True)
class FineTuning:
    """`targets` are the last names of the layers that get adapters; by default, all linear ones."""

    method: str
    rank: int = 8
    targets: Sequence[str] = ()
    optimizer: str = "adamw"
    gradient_checkpointing: bool = True

    def __post_init__(self) -> None:
        whole_number("rank", self.rank, 1)
        for name, choices in ("method", DEFAULT_FORMATS), ("optimizer", OPTIMIZERS):
            if (value := getattr(self, name)) not in choices:
                raise BitwrightError(f"unknown {name} {value!r}; use {', '.join(choices)}")


def fine_tuning_memory(
    checkpoint: Checkpoint,
    model: Dimensions | None,
    workload: Workload,
    tuning: FineTuning,
    format: Format | str | None = None,
) -> MemoryEstimate:
    require_readable_weights(checkpoint)
    format = as_format(format or DEFAULT_FORMATS[tuning.method])
    if tuning.method == "full" and format.plain_dtype is None:
        raise FormatError(f"{format} weights cannot be trained; use f32 or bf16, or qlora")
    precision = 2 if format.plain_dtype is None else format.plain_dtype.itemsize
    tensors = [
        tensor
        for name, tensor in checkpoint.tensors.items()
        if tensor.is_float and not name.endswith(DERIVED_BUFFERS)
    ]
    weights = 0
    for tensor in tensors:
        with naming(tensor.name):
            is_packed = tensor.role in ("linear", "experts")
            weights += format.nbytes(tensor.out_in_shape) if is_packed else precision * tensor.size
    if tuning.method == "full":
        trained, width = sum(tensor.size for tensor in tensors), precision
    else:
        # Adapters are float32, whatever the frozen weights are.
        trained, width = tuning.rank * sum(sum(t.shape) for t in _targets(tensors, tuning)), 4
        weights += width * trained
    states, state_bytes = OPTIMIZERS[tuning.optimizer]
    return MemoryEstimate(
        weights,
        _activation_bytes(model, workload, tuning, precision) if model else 0,
        gradients=width * trained,
        optimizer=states * (state_bytes or width) * trained,
        exact=("weights", "gradients", *(() if state_bytes else ("optimizer",))),
        unknown=() if model else ("activations",),
        notes=(
            f"{checkpoint.name}: {tuning.method} fine-tuning of {trained:,} parameters with "
            f"{tuning.optimizer}, {format} weights, on {workload}. PyTorch's own memory is extra.",
        ),
    )


def _targets(tensors: list[Tensor], tuning: FineTuning) -> list[Tensor]:
    def is_named(tensor: Tensor, target: str) -> bool:
        return f".{tensor.name}".removesuffix(".weight").endswith(f".{target}")

    matrices = [tensor for tensor in tensors if tensor.role != "other" and len(tensor.shape) == 2]
    targets = [tuning.targets] if isinstance(tuning.targets, str) else tuning.targets
    for target in targets:
        if not any(is_named(tensor, target) for tensor in matrices):
            raise BitwrightError(f"no layer is named {target!r}, so it cannot get an adapter")
    if not targets:
        return [tensor for tensor in matrices if tensor.role == "linear"]
    return [tensor for tensor in matrices if any(is_named(tensor, name) for name in targets)]


def _activation_bytes(
    model: Dimensions, workload: Workload, tuning: FineTuning, precision: int
) -> int:
    """What autograd saves for the backward pass, with attention that keeps no scores."""
    attention = 2 * (model.heads + model.key_heads) * model.head_size
    norms = 2 * model.width * (4 + 2 * precision)
    layer = norms + precision * (attention + (4 if model.is_gated else 2) * model.feed_forward)
    if tuning.gradient_checkpointing:
        layers = model.layers * precision * model.width + layer
    else:
        layers = model.layers * layer
    # The logits, their logarithms in float32, and the gradient of those.
    logits = (precision + 8) * model.vocabulary if model.generates else 0
    return workload.batch * workload.context * (layers + logits)
