"""Structured pruning: an ordinary model with fewer blocks, or with narrower MLPs."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from bitwright.analysis.progress import Progress
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import BitwrightError, CheckpointError, naming
from bitwright.models.calibration import Calibration
from bitwright.models.config import CalibrationConfig
from bitwright.models.modules import is_linear, matrix_of
from bitwright.models.recipe import Recipe
from bitwright.models.streamed import StreamedModel
from bitwright.models.streams import embedded
from bitwright.models.tokens import settle
from bitwright.models.two_streams import LayerGroup
from bitwright.models.workspace import Workspace
from bitwright.pruning.arrays import narrowed
from bitwright.pruning.channels import drop_channels
from bitwright.pruning.patterns import Pattern

_RECIPE = Recipe(backward_tokens=0)
_WIDTH_KEYS = ("intermediate_size", "ffn_dim", "n_inner", "ffn_hidden_size")
# Widths of real models stay a multiple of the blocks that formats cut rows into.
_WIDTH_UNIT, _NARROWEST_ROUNDED = 32, 512
# With these, a block's number changes what it computes.
_NUMBERED = (
    "scale_attn_by_inverse_layer_idx",
    "num_kv_shared_layers",
    "first_k_dense_replace",
    "mlp_only_layers",
)
_BLOCK_NUMBER = re.compile(r"\.(\d+)\.")


class Shrinker:
    """`smaller` has its final shapes at once, and its values inside `solved`."""

    def __init__(self, checkpoint: Checkpoint, method: str, pattern: Pattern, device: str | None):
        self._checkpoint, self._model = checkpoint, StreamedModel(checkpoint, device)
        self._config = dict(checkpoint.config)
        self._workspace: Workspace | None = None
        self._dropped: list[int] = []
        #: For each tensor that loses channels: its MLP's last layer, and the axis of the channels.
        self._cuts: dict[str, tuple[str, int]] = {}
        with naming(checkpoint.name):
            plan = self._plan_depth if method == "depth" else self._plan_width
            self.description = plan(pattern)
        try:
            StreamedModel(self.smaller())
        except CheckpointError:
            raise CheckpointError(
                f"{checkpoint.name}: transformers cannot build this model with less {method}"
            ) from None

    def new_names(self) -> dict[str, str]:
        """Of the tensors that stay."""
        model = self._model
        stays = [index for index in range(len(model.blocks)) if index not in self._dropped]
        numbers = {str(old): new for new, old in enumerate(stays)}
        sample = f".{model.name_of(next(filter(is_linear, model.blocks[0].modules())))}"
        prefix = _BLOCK_NUMBER.split(sample)[0][1:] + "."
        names = {}
        for name in self._checkpoint.tensors:
            number, _, rest = name.removeprefix(prefix).partition(".")
            if not name.startswith(prefix) or not number.isdigit():
                names[name] = name
            elif number in numbers:
                names[name] = f"{prefix}{numbers[number]}.{rest}"
        return names

    def smaller(self) -> Checkpoint:
        tensors = {
            new: replace(self._shrunk(self._checkpoint.tensors[old]), name=new)
            for old, new in self.new_names().items()
        }
        return replace(self._checkpoint, tensors=tensors, config=self._config | self._by_block())

    @contextmanager
    def solved(
        self, calibrate: Any, path: Path, progress: Progress | None
    ) -> Iterator[tuple[CalibrationConfig, list[str]]]:
        model = self._model
        config, notes = settle(model, calibrate)
        with Calibration.start(model, config, path, self.description, _RECIPE, progress) as run:
            self._workspace = run.workspace
            if self._dropped:
                quietest = np.argsort(_influences(run), kind="stable")[: len(self._dropped)]
                self._dropped = sorted(quietest.tolist())
                notes.append(f"Removed blocks {', '.join(map(str, self._dropped))}")
            layers = [m for block in model.blocks for m in block.modules() if is_linear(m)]
            run.replace_layers(set(map(model.name_of, layers)), self._refit, (), self._dropped)
            yield config, notes

    def _plan_depth(self, pattern: Pattern) -> str:
        config, depth = self._model.config, len(self._model.blocks)
        if key := next((key for key in _NUMBERED if getattr(config, key, None)), None):
            raise CheckpointError(f"its blocks cannot be renumbered, because of {key}")
        count = _checked_count(pattern.count(depth), depth, "blocks")
        self._dropped = list(range(depth - count, depth))
        self._config[config.attribute_map.get("num_hidden_layers", "num_hidden_layers")] = (
            depth - count
        )
        return f"{count} of {depth} blocks"

    def _by_block(self) -> dict[str, list[Any]]:
        """Settings such as `layer_types`, which transformers may have derived from the depth."""
        depth, settings = len(self._model.blocks), self._model.config.to_dict()
        return {
            key: [each for index, each in enumerate(value) if index not in self._dropped]
            for key, value in settings.items()
            if self._dropped and "layer" in key and isinstance(value, list) and len(value) == depth
        }

    def _plan_width(self, pattern: Pattern) -> str:
        model = self._model
        key = next((key for key in _WIDTH_KEYS if hasattr(model.config, key)), None)
        if key is None or not isinstance(
            width := getattr(model.config, key) or 4 * model.config.hidden_size, int
        ):
            raise CheckpointError("its config has no single MLP width to lower")
        unit = _WIDTH_UNIT if width >= _NARROWEST_ROUNDED and width % _WIDTH_UNIT == 0 else 1
        count = _checked_count(unit * pattern.count(width // unit), width, "MLP channels")
        self._widths = width, width - count
        self._config[key] = width - count
        for block in model.blocks:
            *widening, last = _mlp_layers(block, width)
            final = model.name_of(last)
            for layer in [*widening, last]:
                name = model.name_of(layer)
                is_input_first = matrix_of(layer) is not layer.weight
                self._cuts[name] = final, int(is_input_first != (layer is last))
                if layer is not last and layer.bias is not None:
                    self._cuts[name.removesuffix("weight") + "bias"] = final, 0
        return f"{count} of {width} MLP channels"

    def _refit(self, group: LayerGroup) -> Mapping[str, np.ndarray]:
        """Every layer moves toward the float model's outputs; an MLP's last also drops inputs."""
        solved = {}
        assert self._workspace
        for name, matrix in group.targets.items():
            saved, tensor = {}, self._checkpoint.tensors[name]
            if name in self._cuts and self._cuts[name][0] == name:
                count = self._widths[0] - self._widths[1]
                matrix, saved["kept"] = drop_channels(matrix, group.curvature, count)
            with naming(name):
                values = narrowed(matrix, tensor.dtype)
            self._workspace.save(f"refitted {name}", {"values": values.view(np.uint8), **saved})
            solved[name] = values.astype(np.float32)
        return solved

    def _shrunk(self, tensor: Tensor) -> Tensor:
        shape = list(tensor.shape)
        if tensor.name in self._cuts:
            axis, (old, new) = self._cuts[tensor.name][1], self._widths
            shape[axis] = shape[axis] // old * new
        reshaped = replace(tensor, shape=tuple(shape))
        return reshaped.computed(partial(self._values, tensor), tensor.dtype)

    def _values(self, tensor: Tensor) -> np.ndarray:
        values = tensor.values()
        if self._workspace and f"refitted {tensor.name}" in self._workspace:
            values = self._workspace.load(f"refitted {tensor.name}")["values"].view(tensor.dtype)
            values = values.T if tensor.transposed else values
        if tensor.name not in self._cuts:
            return values
        final, axis = self._cuts[tensor.name]
        assert self._workspace
        kept = self._workspace.load(f"refitted {final}")["kept"]
        # A fused layer holds the gate's channels, and then the others.
        starts = np.arange(0, values.shape[axis], self._widths[0])
        return values.take(np.add.outer(starts, kept).ravel(), axis)


def _checked_count(count: int, total: int, things: str) -> int:
    if not 0 < count < total:
        raise BitwrightError(f"this sparsity would remove {count} of its {total} {things}")
    return count


def _mlp_layers(block: nn.Module, width: int) -> list[nn.Module]:
    """Those that widen to the MLP's channels, and then the one that reads them."""
    for name, parent in reversed(list(block.named_modules())):
        layers = [child for child in parent.children() if is_linear(child)]
        readers = [layer for layer in layers if matrix_of(layer).shape[1] == width][-1:]
        others = [layer for layer in layers if layer not in readers]
        fits = all(len(matrix_of(layer)) in (width, 2 * width) for layer in others)
        if readers and others and fits and not re.search("expert|att", name):
            return [*others, *readers]
    raise CheckpointError("not every block has a plain MLP, whose channels could be removed")


def _influences(calibration: Calibration) -> np.ndarray:
    """How far each block turns the residual stream: 1 − cosine, summed over the tokens."""
    model = calibration.model
    with model.loaded(model.ends):
        stream = embedded(model, calibration.batches, calibration.workspace)
    influences = np.zeros(len(model.blocks))
    for index, block in enumerate(model.blocks):
        with model.loaded(block.modules()):
            for number, hidden in enumerate(stream):
                after = model.run_block(index, hidden).float().cpu()
                influences[index] += float((1 - torch.cosine_similarity(hidden, after, -1)).sum())
                stream[number] = after
    return influences
