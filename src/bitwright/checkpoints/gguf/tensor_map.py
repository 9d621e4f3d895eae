"""How a model's Hugging Face tensors and its GGUF tensors correspond, in both directions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from bitwright.checkpoints.gguf.architectures import HEAD, Module
from bitwright.checkpoints.gguf.hyperparameters import Hyperparameters
from bitwright.formats.format import Shape


@dataclass(frozen=True)
class TensorLink:
    #: The name in the `state_dict` of transformers' causal language model.
    hf_name: str
    gguf_name: str
    #: The shape in GGUF: (out, in) for a matrix.
    shape: Shape
    #: transformers stores (in, out).
    transposed: bool = False
    #: The size of the heads whose two halves GGUF interleaves; 0 if rows keep their order.
    interleaved_head_size: int = 0

    @property
    def hf_shape(self) -> Shape:
        return self.shape[::-1] if self.transposed else self.shape

    @property
    def row_order(self) -> np.ndarray | None:
        """GGUF's row i is transformers' row `row_order[i]`. Columns never move."""
        if not self.interleaved_head_size:
            return None
        halves = np.arange(self.shape[0]).reshape(-1, 2, self.interleaved_head_size // 2)
        return halves.swapaxes(1, 2).ravel()

    def to_gguf(self, values: np.ndarray) -> np.ndarray:
        values = values.T if self.transposed else values
        return values if (order := self.row_order) is None else values[order]

    def to_hf(self, values: np.ndarray) -> np.ndarray:
        values = values if (order := self.row_order) is None else values[np.argsort(order)]
        return values.T if self.transposed else values


class TensorMap:
    """Iterates over a model's links in model order, ending with the head even if that is tied."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.model = Hyperparameters.from_config(config)
        self._prefix = self.model.architecture.prefix
        links = [*_body(self.model), *_links(HEAD, "", 0, self.model)]
        self._by_hf = {link.hf_name: link for link in links}
        self._by_gguf = {link.gguf_name: link for link in links}

    def __iter__(self) -> Iterator[TensorLink]:
        return iter(self._by_gguf.values())

    def by_hf_name(self, name: str) -> TensorLink | None:
        """The name may lack "model." or "transformer.", as in a model saved without its head."""
        return self._by_hf.get(name) or self._by_hf.get(self._prefix + name)

    def by_gguf_name(self, name: str) -> TensorLink | None:
        return self._by_gguf.get(name)


def _body(model: Hyperparameters) -> Iterator[TensorLink]:
    for repeats, run in groupby(model.architecture.modules, lambda module: "{}" in module.source):
        modules = list(run)
        for layer in range(model.layers if repeats else 1):
            for module in modules:
                yield from _links(module, model.architecture.prefix, layer, model)


def _links(module: Module, prefix: str, layer: int, model: Hyperparameters) -> Iterator[TensorLink]:
    source, target = prefix + module.source.format(layer), module.target.format(layer)
    shape = tuple(getattr(model, size) for size in module.shape)
    head_size = model.head_size if module.interleaved else 0
    yield TensorLink(f"{source}.weight", f"{target}.weight", shape, module.transposed, head_size)
    if model.config.get(module.bias) if isinstance(module.bias, str) else module.bias:
        yield TensorLink(f"{source}.bias", f"{target}.bias", shape[:1], False, head_size)
