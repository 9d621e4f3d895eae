"""A GGUF model under the names and row order of the transformers model it was made from."""

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.gguf.tensor_map import TensorLink, TensorMap
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError


def as_transformers(gguf: Checkpoint, original: Checkpoint) -> Checkpoint:
    """Packed tensors load decoded."""

    def converted(link: TensorLink, stored: Tensor) -> Tensor:
        if stored.shape != link.shape:
            raise CheckpointError(
                f"{stored.name} does not have the shape that {original.name}'s has"
            )
        return Tensor(
            link.hf_name,
            link.hf_shape,
            stored.type_name if stored.is_quantized else stored.stored,
            stored.nbytes,
            lambda: link.to_hf(stored.values()),
        )

    links = [link for link in TensorMap(original.config) if link.gguf_name in gguf.tensors]
    tensors = {link.hf_name: converted(link, gguf.tensors[link.gguf_name]) for link in links}
    return Checkpoint(gguf.name, gguf.kind, tensors, original.config)
