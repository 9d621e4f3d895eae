"""What a checkpoint holds, from its headers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bitwright.analysis.display import Displayed, Table, shape_text
from bitwright.analysis.results import format_table
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.opening import Model, open_checkpoint
from bitwright.checkpoints.tensor import Tensor
from bitwright.sizes import size_text


@dataclass(frozen=True, repr=False)
class Inspection(Displayed):
    checkpoint: Checkpoint

    @property
    def architecture(self) -> str | None:
        config, metadata = self.checkpoint.config, self.checkpoint.metadata
        # As transformers, timm and GGUF record it.
        found = (
            config.get("model_type")
            or config.get("architecture")
            or metadata.get("general.architecture")
        )
        return found if isinstance(found, str) else None

    def to_dict(self) -> dict[str, Any]:
        checkpoint = self.checkpoint
        return {
            "name": checkpoint.name,
            "container": checkpoint.kind,
            "architecture": self.architecture,
            "files": [str(path) for path in checkpoint.paths],
            "num_parameters": checkpoint.num_parameters,
            "nbytes": checkpoint.nbytes,
            "bits_per_weight": 8 * checkpoint.nbytes / max(1, checkpoint.num_parameters),
            "ties": dict(checkpoint.ties),
            "tensors": [
                {
                    "name": tensor.name,
                    "shape": list(tensor.shape),
                    "format": tensor.type_name,
                    "nbytes": tensor.nbytes,
                    "role": tensor.role,
                    "transposed": tensor.transposed,
                    "sparse": tensor.is_sparse,
                }
                for tensor in checkpoint.tensors.values()
            ],
        }

    def blocks(self) -> Iterator[str | Table]:
        checkpoint = self.checkpoint
        tensors = checkpoint.tensors.values()
        rows = [
            (t.name, shape_text(t.shape), t.type_name, size_text(t.nbytes), _role_text(t))
            for t in tensors
        ]
        yield Table(("tensor", "shape", "format", "size", "role"), rows, "lllrl")
        yield format_table((t.type_name, t.size, t.nbytes) for t in tensors)
        for name, original in checkpoint.ties.items():
            yield f"{name} is tied to {original}, and counted once."
        kind = ", ".join(filter(None, (checkpoint.kind, self.architecture)))
        yield (
            f"{checkpoint.name} ({kind}): {checkpoint.num_parameters:,} parameters "
            f"in {len(tensors):,} tensors, {size_text(checkpoint.nbytes)}"
        )


def inspect(model: Model) -> Inspection:
    """The tensors of a hub id, folder or file: shapes, stored formats, sizes and roles."""
    return Inspection(open_checkpoint(model))


def _role_text(tensor: Tensor) -> str:
    role = f"{tensor.role}, stored (in, out)" if tensor.transposed else tensor.role
    return f"{role}, sparse" if tensor.is_sparse else role
