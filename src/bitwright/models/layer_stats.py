"""The input statistics of all of a model's layers."""

import os
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from bitwright.atomic import atomic_folder
from bitwright.checkpoints.opening import Model, open_checkpoint
from bitwright.errors import CheckpointError
from bitwright.paths import as_path
from bitwright.quantization import ActivationStats

_SUFFIX = ".safetensors"


class LayerStats(Mapping[str, ActivationStats]):
    """By weight name. `normalize` says whether `to_dict` gives means over tokens, or sums."""

    def __init__(self, stats: Mapping[str, ActivationStats], normalize: bool = True) -> None:
        self._stats, self.normalize = dict(stats), normalize

    def __getitem__(self, name: str) -> ActivationStats:
        return self._stats[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stats)

    def __len__(self) -> int:
        return len(self._stats)

    def __repr__(self) -> str:
        return f"<input statistics of {len(self)} layers>"

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Each layer's token count and, per input channel, its x² and |x|."""
        return {
            name: {
                "tokens": s.tokens,
                "squares": (s.mean_square if self.normalize else s.sum_squares).tolist(),
                "magnitudes": (s.mean_abs if self.normalize else s.sum_magnitudes).tolist(),
            }
            for name, s in self.items()
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Into a new folder, a file for each layer."""
        with atomic_folder(as_path(folder)) as staged:
            for name, stats in self.items():
                stats.save(staged / (quote(name, safe="") + _SUFFIX))

    @classmethod
    def load(cls, folder: str | os.PathLike[str], normalize: bool = True) -> "LayerStats":
        paths = sorted(path for path in as_path(folder).iterdir() if path.suffix == _SUFFIX)
        if not paths:
            raise CheckpointError(f"{folder}: holds no activation statistics")
        return cls({unquote(path.stem): ActivationStats.load(path) for path in paths}, normalize)

    def save_imatrix(self, path: str | os.PathLike[str], model: Model) -> None:
        """For llama-quantize's --imatrix. `model` tells what GGUF calls each weight."""
        from bitwright.checkpoints.gguf.imatrix import Imatrix, write_imatrix
        from bitwright.checkpoints.gguf.tensor_map import TensorMap

        links = TensorMap(open_checkpoint(model).config)
        squares = {
            link.gguf_name: stats.mean_square
            for name, stats in self.items()
            if (link := links.by_hf_name(name))
        }
        tokens = max((stats.tokens for stats in self.values()), default=0)
        write_imatrix(as_path(path), Imatrix(squares, chunk_count=1, chunk_size=tokens))
