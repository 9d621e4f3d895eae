"""Every calibration token's activations at one place in the model."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bitwright.models.streamed import StreamedModel
from bitwright.models.workspace import Workspace


def allocate(
    workspace: Workspace, batches: Sequence[Tensor], width: int, dtype: torch.dtype = torch.float32
) -> list[Tensor]:
    """Room for `width` values for each token of each batch, on disk if that is large."""
    shape = (sum(map(len, batches)), batches[0].shape[1], width)
    room = torch.from_numpy(workspace.scratch(math.prod(shape) * dtype.itemsize))
    return list(room.view(dtype).view(shape).split([len(batch) for batch in batches]))


def embedded(model: StreamedModel, batches: Sequence[Tensor], workspace: Workspace) -> list[Tensor]:
    """The residual stream before the first block. Needs the model's `ends`."""
    stream: list[Tensor] = []
    for number, ids in enumerate(batches):
        hidden = model.embed(ids)
        stream = stream or allocate(workspace, batches, hidden.shape[-1])
        stream[number].copy_(hidden)
    return stream


def advance(model: StreamedModel, index: int, stream: Sequence[Tensor]) -> None:
    """Move the stream past a loaded block."""
    for hidden in stream:
        hidden.copy_(model.run_block(index, hidden))
