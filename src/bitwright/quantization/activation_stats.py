"""What a layer's inputs look like."""

import os
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from bitwright.atomic import atomic_file
from bitwright.errors import CheckpointError, TensorError, naming
from bitwright.paths import as_path
from bitwright.quantization.inputs import as_floats, first_unusable

_FILE_KEY, _FILE_VERSION = "bitwright.activation_stats", "1"
_VALUES_AT_ONCE = 1 << 22


@dataclass(eq=False)
class ActivationStats:
    """Sums over `tokens` inputs: of squares and magnitudes per channel, and optionally XᵀX."""

    tokens: int
    sum_squares: np.ndarray
    sum_magnitudes: np.ndarray
    gram: np.ndarray | None = None

    def __post_init__(self) -> None:
        width = self.sum_squares.size
        shapes = self.sum_squares.shape, self.sum_magnitudes.shape
        if shapes != ((width,),) * 2 or (self.gram is not None and self.gram.shape != (width,) * 2):
            raise TensorError("the parts of these activation statistics differ in width")

    @classmethod
    def empty(cls, channels: int, *, gram: bool = True) -> "ActivationStats":
        """With `gram`, they take channels² float32 values and suit the `gptq` method."""
        matrix = np.zeros((channels, channels), np.float32) if gram else None
        return cls(0, np.zeros(channels), np.zeros(channels), matrix)

    @classmethod
    def from_activations(cls, activations: Any, *, gram: bool = True) -> "ActivationStats":
        """From inputs shaped (tokens, in), or with any more leading axes."""
        batch = np.atleast_1d(as_floats(activations))
        return cls.empty(batch.shape[-1], gram=gram).update(batch)

    @property
    def channels(self) -> int:
        return self.sum_squares.size

    @property
    def mean_square(self) -> np.ndarray:
        """Per channel. This is the importance that llama.cpp's imatrix holds."""
        return self.sum_squares / max(self.tokens, 1)

    @property
    def rms(self) -> np.ndarray:
        return np.sqrt(self.mean_square)

    @property
    def mean_abs(self) -> np.ndarray:
        return self.sum_magnitudes / max(self.tokens, 1)

    def update(self, activations: Any) -> "ActivationStats":
        """Add a batch, and return these statistics. A bad batch changes nothing."""
        from bitwright.kernels.moments import column_sums

        batch = as_floats(activations)
        if batch.shape[-1:] != (self.channels,):
            raise TensorError(f"expected inputs of {self.channels} channels, not {batch.shape}")
        rows = batch.reshape(-1 if batch.size else 0, self.channels)
        squares, magnitudes = column_sums(rows)
        gram = None if self.gram is None else _gram(rows)
        added = ActivationStats(len(rows), squares, magnitudes, gram)
        if not added._is_finite():
            problem = first_unusable(batch) or "values whose squares overflow float32"
            raise TensorError(f"the activations have {problem}")
        return self.merge(added)

    def merge(self, other: "ActivationStats") -> "ActivationStats":
        """Add statistics gathered elsewhere, and return these."""
        if other.channels != self.channels or (other.gram is None) != (self.gram is None):
            raise TensorError(f"cannot merge {other!r} into {self!r}")
        self.tokens += other.tokens
        self.sum_squares += other.sum_squares
        self.sum_magnitudes += other.sum_magnitudes
        if self.gram is not None:
            self.gram += other.gram
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file."""
        from safetensors.numpy import save

        arrays = {name: np.asarray(v) for name, v in vars(self).items() if v is not None}
        with atomic_file(as_path(path)) as staged:
            staged.write_bytes(save(arrays, {_FILE_KEY: _FILE_VERSION}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "ActivationStats":
        from safetensors import SafetensorError, safe_open

        with naming(str(path)):
            try:
                with safe_open(as_path(path), "numpy") as file:
                    if (file.metadata() or {}).get(_FILE_KEY) != _FILE_VERSION:
                        raise CheckpointError(f"not activation statistics, version {_FILE_VERSION}")
                    arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                stats = cls(int(arrays.pop("tokens")), **arrays)
            except (SafetensorError, KeyError, TypeError) as error:
                raise CheckpointError(f"damaged activation statistics: {error}") from None
            if not stats._is_finite():
                raise CheckpointError("the statistics are not finite")
        return stats

    def __repr__(self) -> str:
        gram = self.gram is not None
        return f"ActivationStats(channels={self.channels}, tokens={self.tokens}, gram={gram})"

    def _is_finite(self) -> bool:
        diagonal = 0 if self.gram is None else self.gram.diagonal()
        return bool(np.isfinite(self.sum_squares + self.sum_magnitudes + diagonal).all())


def _gram(rows: np.ndarray) -> np.ndarray:
    channels = rows.shape[1]
    height = max(_VALUES_AT_ONCE // max(channels, 1), channels)
    slabs = (
        rows[top : top + height].astype(np.float32, copy=False)
        for top in range(0, len(rows) or 1, height)
    )
    with np.errstate(over="ignore", invalid="ignore"):
        return reduce(iadd, (slab.T @ slab for slab in slabs))
