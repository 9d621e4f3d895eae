"""The input statistics of a language model's layers, measured one block at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.checkpoints.opening import Model, open_checkpoint, require_readable_weights
from bitwright.checkpoints.side_files import with_folder
from bitwright.models.hooks import Recorder
from bitwright.models.layer_stats import LayerStats
from bitwright.models.modules import input_of, is_linear
from bitwright.models.streamed import StreamedModel
from bitwright.models.streams import advance, embedded
from bitwright.models.tokens import calibration_batches, settle
from bitwright.models.workspace import Workspace
from bitwright.quantization import ActivationStats


def measure_activations(
    model: Model,
    calibrate: Any = True,
    *,
    gram: bool = False,
    device: str | None = None,
    progress: Progress | None = None,
) -> LayerStats:
    """`calibrate` is as for `compress`. Gram matrices together can outgrow the model."""
    with with_folder(open_checkpoint(model)) as checkpoint, Workspace.temporary() as workspace:
        require_readable_weights(checkpoint)
        streamed = StreamedModel(checkpoint, device)
        config, _ = settle(streamed, calibrate)
        batches = calibration_batches(streamed, config)
        return LayerStats(
            input_stats(streamed, batches, workspace, gram, progress), config.normalize
        )


def input_stats(
    streamed: StreamedModel,
    batches: Sequence[Tensor],
    workspace: Workspace,
    gram: bool = False,
    progress: Progress | None = None,
) -> dict[str, ActivationStats]:
    layers = filter(is_linear, streamed.network.modules())
    recorder = Recorder({streamed.name_of(layer): layer for layer in layers}, gram)
    counter = WeightCounter(len(streamed.blocks), progress)
    with streamed.loaded(streamed.ends):
        stream = embedded(streamed, batches, workspace)
    with recorder.attached():
        for index, block in enumerate(streamed.blocks):
            with streamed.loaded(block.modules()):
                advance(streamed, index, stream)
            counter.advance(1)
        with streamed.loaded(streamed.ends):
            for hidden in stream:
                input_of(streamed.head, partial(streamed.logits, hidden))
    return recorder.stats
