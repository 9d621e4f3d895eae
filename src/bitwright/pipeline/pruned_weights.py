"""A checkpoint whose tensors are pruned as they are read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import BitwrightError, TensorError, naming
from bitwright.kernels.filters import count_zeros
from bitwright.pipeline.rules import apply_rules
from bitwright.pruning import masks
from bitwright.pruning.arrays import prune_matrix, wanda_scales
from bitwright.pruning.patterns import Pattern
from bitwright.quantization import ActivationStats, measure
from bitwright.quantization.encoding import NotFinite

_LAYERS, _TABLES = ("linear", "convolution", "experts"), ("embedding", "head")
_UNMEASURED = "pruned by magnitude, as its inputs were not measured"

#: Gives a tensor's new values, in its own shape and dtype, and notes; or None if it has none.
Solved = Callable[[str], tuple[np.ndarray, tuple[str, ...]] | None]


def prunable(checkpoint: Checkpoint, exclude: Iterable[str], embeddings: bool) -> dict[str, Tensor]:
    patterns = [exclude] if isinstance(exclude, str) else exclude
    excluded = apply_rules(checkpoint, [(pattern, None) for pattern in patterns])
    roles = _LAYERS + _TABLES if embeddings else _LAYERS
    tensors = checkpoint.tensors.values()
    chosen = {t.name: t for t in tensors if t.role in roles and t.size and t.name not in excluded}
    require_floats(chosen.values())
    if not chosen:
        raise BitwrightError(f"{checkpoint.name}: has no weights to prune")
    return chosen


def require_floats(tensors: Iterable[Tensor]) -> None:
    if packed := next((tensor for tensor in tensors if tensor.is_quantized), None):
        raise TensorError(f"{packed.name}: is already {packed.type_name}; prune the float model")


def as_matrix(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    """With a row for each output."""
    values = values.swapaxes(-1, -2) if tensor.transposed else values
    if tensor.role == "experts" or values.ndim < 2:
        return values.reshape(-1, *values.shape[-1:] or (1,))
    return values.reshape(len(values), -1)


def as_stored(tensor: Tensor, matrix: np.ndarray) -> np.ndarray:
    if not tensor.transposed:
        return matrix.reshape(tensor.shape)
    return matrix.reshape(tensor.out_in_shape).swapaxes(-1, -2)


class PrunedWeights:
    """A tensor comes from `solved` if it is there, else from its `stats`, else by magnitude."""

    def __init__(self, tensors: Mapping[str, Tensor], pattern: Pattern, method: str) -> None:
        self.tensors, self.method = tensors, method
        self.patterns = dict.fromkeys(tensors, pattern)
        self.stats: Mapping[str, ActivationStats] = {}
        self.solved: Solved = lambda _: None
        #: Filled in as tensors are read.
        self.zeros: dict[str, int] = {}
        self.notes: dict[str, tuple[str, ...]] = {}
        self._load = lru_cache(maxsize=1)(self._prune)  # Writing reads a tensor more than once.

    def applied_to(self, checkpoint: Checkpoint, names: Iterable[str] | None = None) -> Checkpoint:
        chosen = (self.tensors[name] for name in (self.tensors if names is None else names))
        pruned = {t.name: t.computed(partial(self._load, t.name), t.dtype) for t in chosen}
        return replace(checkpoint, tensors={**checkpoint.tensors, **pruned})

    def share_out(self, scales: Mapping[str, np.ndarray]) -> None:
        """Give each tensor the sparsity that one threshold would, among those that have `scales`.

        With no scales at all, every tensor competes, by magnitude.
        """
        tensors = [t for t in self.tensors.values() if not scales or t.name in scales]
        sources = [lambda t=t: (as_matrix(t, t.values()), scales.get(t.name)) for t in tensors]
        size, pattern = sum(tensor.size for tensor in tensors), self.patterns[tensors[0].name]
        try:
            counts = masks.global_counts(sources, size, pattern.count(size))
        except NotFinite:
            for tensor in tensors:
                with naming(tensor.name):
                    measure(tensor.values(), "f32")
            raise TensorError("the scores of the weights overflow") from None
        for tensor, count in zip(tensors, counts, strict=True):
            self.patterns[tensor.name] = replace(pattern, sparsity=count / tensor.size)

    def measured_scales(self) -> dict[str, np.ndarray]:
        """Root mean squares, as layers may have seen different numbers of tokens."""
        return {n: wanda_scales(s) / max(s.tokens, 1) ** 0.5 for n, s in self.stats.items()}

    def foreseen_kept(self, name: str) -> int | None:
        """How many weights will not be 0, if that can be told without pruning them."""
        tensor, pattern = self.tensors[name], self.patterns[name]
        if self.method != "magnitude" or pattern.kind != "unstructured" or pattern.scope == "row":
            return None
        dropped = pattern.count(tensor.size)
        return tensor.size - dropped if count_zeros(tensor.values()) <= dropped else None

    def _prune(self, name: str) -> np.ndarray:
        values, self.notes[name] = self.solved(name) or self._prune_alone(self.tensors[name])
        self.zeros[name] = count_zeros(values)
        return values

    def _prune_alone(self, tensor: Tensor) -> tuple[np.ndarray, tuple[str, ...]]:
        values, stats = tensor.values(), self.stats.get(tensor.name)
        method = "magnitude" if stats is None else self.method
        pattern = self.patterns[tensor.name]
        out, _, notes = prune_matrix(as_matrix(tensor, values), pattern, method, stats, values)
        return as_stored(tensor, out), notes if method == self.method else (_UNMEASURED,)
