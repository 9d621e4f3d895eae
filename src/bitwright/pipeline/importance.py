"""Which inputs of a transformer's layers are large, estimated from its weights alone.

A few channels of the residual stream are far larger than the rest, and errors in the weights that
read them dominate a model's loss. The weights give those channels away: the rows that write to
them have outliers, and each norm's gain says how much of a channel reaches the next layer.
"""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError
from bitwright.pipeline.encoding import Slabs, encode

# In GGUF's names, which are the same for every architecture. A block has two stages.
_NORMS = ("attn_norm", "ffn_norm")
_WRITERS = ("attn_output", "ffn_down")
_READER = re.compile(r"blk\.(\d{1,3})\.(?:attn_(?:q|k|v|qkv)|(ffn)_(?:gate|up)(?:_exps)?)\.weight")
_WRITER = re.compile(r"blk\.\d+\.(?:attn_output|ffn_down)\.weight")

# Chosen by KL divergence on SmolLM2-135M and GPT-2; docs/gguf.md has the results.
_WRITER_POWER = 1.5
_OWN_OUTLIER_SHARE = 0.5
_FLOOR = 0.2  # of the median, so that no column is given up


class EstimatedImportance:
    """Weights are read on demand. Only a vector or two per layer is kept."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._outliers: dict[str, tuple[np.ndarray, np.ndarray] | None] = {}
        self._streams: dict[int, list[np.ndarray]] = {}

    def encode(self, planned: PlannedTensor) -> Slabs:
        """An encoder that gives a searched tensor the estimate, unless it has a measurement."""
        searched = planned.method == "mse" and planned.format and planned.format.axis == 0
        if searched and planned.importance is None:
            planned = replace(planned, importance=self.of(planned))
        return encode(planned)

    def of(self, planned: PlannedTensor) -> np.ndarray | None:
        """A relative mean square for each input, or None where the weights tell nothing."""
        name, inputs = self._gguf_names.get(planned.source.name, ""), planned.shape[-1]
        estimate = None
        if reader := _READER.fullmatch(name):
            layer, stage = int(reader[1]), int(bool(reader[2]))
            if (gain := self._gain(f"blk.{layer}.{_NORMS[stage]}", inputs)) is not None:
                estimate = gain * self._stream(2 * layer + stage, inputs)
        elif _WRITER.fullmatch(name) and (outliers := self._outliers_of(name)):
            # No norm precedes these layers; their own outlying columns meet the large inputs.
            estimate = 1 + _OWN_OUTLIER_SHARE * np.maximum(outliers[1] - 1, 0)
        elif name == ("output.weight" if "output.weight" in self._tensors else "token_embd.weight"):
            estimate = self._gain("output_norm", inputs)
        if estimate is None or not np.isfinite(estimate).all():
            return None  # The tensor at fault raises its own error.
        return estimate + _FLOOR * np.median(estimate)

    @cached_property
    def _gguf_names(self) -> dict[str, str]:
        names = self._checkpoint.tensors
        if self._checkpoint.kind == "gguf":
            return {name: name for name in names}
        from bitwright.checkpoints.gguf import TensorMap

        with suppress(CheckpointError):  # An architecture that we do not know.
            links = TensorMap(self._checkpoint.config)
            return {name: link.gguf_name for name in names if (link := links.by_hf_name(name))}
        return {}

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        return {ours: self._checkpoint.tensors[name] for name, ours in self._gguf_names.items()}

    def _gain(self, norm: str, inputs: int) -> np.ndarray | None:
        parts = [self._tensors.get(f"{norm}.{part}") for part in ("weight", "bias")]
        squares = [p.values().astype(np.float64) ** 2 for p in parts if p and p.shape == (inputs,)]
        return np.sum(squares, axis=0) if squares else None

    def _stream(self, stages: int, inputs: int) -> np.ndarray:
        """Each channel's size after this many stages have added to it."""
        history = self._streams.setdefault(inputs, [np.ones(inputs)])
        for stage in range(len(history) - 1, stages):
            outliers = self._outliers_of(f"blk.{stage // 2}.{_WRITERS[stage % 2]}.weight")
            added = outliers[0] ** _WRITER_POWER if outliers and outliers[0].size == inputs else 0
            history.append(history[-1] + added)
        return history[stages]

    def _outliers_of(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        """The fourth moment of each output's and each input's weights, over the median one."""
        if name not in self._outliers:
            from bitwright.kernels.moments import fourth_power_sums

            self._outliers[name] = None
            tensor = self._tensors.get(name)
            if tensor and len(tensor.shape) == 2 and tensor.size and not tensor.is_quantized:
                sums = fourth_power_sums(tensor.values())
                outputs, inputs = sums[::-1] if tensor.transposed else sums
                if all(0 < np.median(each) < np.inf for each in sums):
                    self._outliers[name] = outputs / np.median(outputs), inputs / np.median(inputs)
        return self._outliers[name]
