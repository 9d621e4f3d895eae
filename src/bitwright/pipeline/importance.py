"""Which inputs of a transformer's layers are large, estimated from its weights alone.

A few channels of the residual stream are far larger than the rest, and errors in the weights that
read them dominate a model's loss. The weights give those channels away: the rows that write to
them have outliers, and each norm's gain says how much of a channel reaches the next layer.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from bitwright.analysis.workers import Workers
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError
from bitwright.formats import Format

# In GGUF's names, which are the same for every architecture. A block has two stages.
_NORMS = ("attn_norm", "ffn_norm")
_WRITERS = ("attn_output", "ffn_down")
_READER = re.compile(r"blk\.(\d{1,3})\.(?:attn_(?:q|k|v|qkv)|(ffn)_(?:gate|up)(?:_exps)?)\.weight")
_WRITER = re.compile(r"blk\.\d+\.(?:attn_output|ffn_down)\.weight")

# Chosen by KL divergence on SmolLM2-135M and GPT-2; docs/gguf.md has the results.
_WRITER_POWER = 1.5
_OWN_OUTLIER_SHARE = 0.5
_FLOOR = 0.2  # of the median, so that no column is given up
_COARSE_BITS, _COARSE_CEILING = 3, 4.0  # With so few levels, a wrong guess costs the other columns.

Outliers = tuple[np.ndarray, np.ndarray] | None


class EstimatedImportance:
    """Weights are read on demand. Only a vector or two per layer is kept."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._outliers: dict[str, Outliers] = {}
        self._streams: dict[int, list[np.ndarray]] = {}

    def weighted(self, planned: PlannedTensor) -> PlannedTensor:
        """A searched tensor gets the estimate, unless it has a measurement."""
        return replace(planned, importance=self.of(planned)) if _is_wanted(planned) else planned

    def read_ahead(self, tensors: Iterable[PlannedTensor], workers: Workers) -> None:
        """Have workers make the passes over matrices that these tensors' estimates need."""
        if any(map(_is_wanted, tensors)):
            names = list(filter(_WRITER.fullmatch, self._tensors))
            found = workers.map(_outliers, (self._tensors[name] for name in names))
            self._outliers.update(zip(names, found, strict=True))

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
        estimate = estimate + _FLOOR * _median(estimate)
        if name.startswith("blk.") and planned.format and self._is_risky(planned.format):
            return np.minimum(estimate, _COARSE_CEILING * _median(estimate))
        return estimate

    def _is_risky(self, format: Format) -> bool:
        """The guess is less sure after a norm with a bias, and a K type's groups share a scale."""
        has_biases = "blk.0.attn_norm.bias" in self._tensors
        return format.bits <= _COARSE_BITS and (has_biases or format.layout is not None)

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

    def _outliers_of(self, name: str) -> Outliers:
        if name not in self._outliers:
            self._outliers[name] = _outliers(self._tensors.get(name))
        return self._outliers[name]


def _is_wanted(planned: PlannedTensor) -> bool:
    searched = planned.method == "mse" and planned.format is not None and planned.format.axis == 0
    return searched and planned.importance is None


def _outliers(tensor: Tensor | None) -> Outliers:
    """The fourth moment of each output's and each input's weights, over the median one."""
    from bitwright.kernels.moments import fourth_power_sums

    if not tensor or len(tensor.shape) != 2 or not tensor.size or tensor.is_quantized:
        return None
    sums = fourth_power_sums(tensor.values())
    outputs, inputs = sums[::-1] if tensor.transposed else sums
    medians = _median(outputs), _median(inputs)
    if not all(0 < each < np.inf for each in medians):
        return None
    return outputs / medians[0], inputs / medians[1]


def _median(values: np.ndarray) -> float:
    """NumPy's takes ten times as long on a layer's few thousand channels."""
    ordered = np.sort(values)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2
