"""Statistics of the inputs of any torch module's linear and convolution layers."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from bitwright.analysis.progress import Progress
from bitwright.errors import BitwrightError, naming
from bitwright.models.config import CalibrationConfig
from bitwright.models.layer_stats import LayerStats
from bitwright.models.modules import first_of, is_linear
from bitwright.quantization import ActivationStats

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def collect_stats(
    module: nn.Module,
    batches: Iterable[Any],
    config: CalibrationConfig | None = None,
    *,
    gram: bool = True,
    progress: Progress | None = None,
) -> LayerStats:
    """Run `module` on each batch: a tensor, keyword arguments, or (inputs, labels).

    With a `config` it stops at `num_samples`. Tokens that an `attention_mask` hides are left out.
    """
    layers = {f"{name}.weight".lstrip("."): layer for name, layer in module.named_modules()}
    recorder = Recorder(layers, gram)
    wanted, seen = config.num_samples if config else None, 0
    with recorder.attached(), _evaluating(module):
        for batch in batches:
            named = dict(batch) if isinstance(batch, Mapping) else {"": first_of(batch)}
            left = wanted - seen if wanted else None
            named = {k: v[:left] if _is_batched(v) else v for k, v in named.items()}
            recorder.mask = named.get("attention_mask")
            module(**named) if isinstance(batch, Mapping) else module(named[""])
            seen += next((len(value) for value in named.values() if _is_batched(value)), 1)
            if wanted and progress:
                progress(seen, wanted)
            if seen == wanted:
                break
    if not recorder.stats:
        raise BitwrightError("no linear or convolution layer ran on any batch")
    return LayerStats(recorder.stats, config.normalize if config else True)


class Recorder:
    """Adds to `stats` whatever these layers are given, while it is `attached`."""

    def __init__(self, layers: Mapping[str, nn.Module], gram: bool) -> None:
        self._names = {layer: name for name, layer in layers.items() if _is_matrix(layer)}
        self._gram = gram
        self.stats: dict[str, ActivationStats] = {}
        self.mask: Tensor | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            for layer in self._names:
                stack.enter_context(layer.register_forward_pre_hook(self._record))
            yield

    def _record(self, layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if not arguments or arguments[0].is_nested:
            return
        name, inputs = self._names[layer], arguments[0].detach()
        if isinstance(layer, _CONVOLUTIONS):
            inputs = _patches(layer, inputs)
        elif self.mask is not None and self.mask.shape == inputs.shape[:-1]:
            inputs = inputs[self.mask.bool()]
        if name not in self.stats:
            self.stats[name] = ActivationStats.empty(inputs.shape[-1], gram=self._gram)
        with naming(name):
            self.stats[name].update(inputs.float().cpu().numpy())


def _is_batched(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim > 0


def _is_matrix(layer: nn.Module) -> bool:
    """In a grouped convolution, rows do not share their inputs."""
    return is_linear(layer) or (isinstance(layer, _CONVOLUTIONS) and layer.groups == 1)


def _patches(layer: Any, inputs: Tensor) -> Tensor:
    """What each output position sees, in the order of the flattened kernel."""
    axes = len(layer.kernel_size)
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    inputs = inputs.reshape(-1, *inputs.shape[-axes - 1 :])
    inputs = nn.functional.pad(inputs, layer._reversed_padding_repeated_twice, mode)
    steps = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    for axis, (size, stride, dilation) in enumerate(steps, 2):
        inputs = inputs.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
    return inputs.movedim(1, axes + 1).flatten(axes + 1)


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    try:
        module.eval()
        with torch.no_grad():
            yield
    finally:
        for each, mode in modes.items():
            each.training = mode
