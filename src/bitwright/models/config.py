"""Which text a model is calibrated on, and how much."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from bitwright.counts import whole_number
from bitwright.errors import BitwrightError

SELF, C4 = "self", "c4"
MOST_TOKENS = 1 << 26
_TOKENS_PER_INPUT = 24  # With fewer, the correction of a wide layer fits noise.
_DEFAULT_TOKENS = (1 << 16, 1 << 18)
_TOKENS_IN_A_BATCH = 2048

#: "self", "c4", the path of a text or JSON Lines file, or sequences of token ids.
Dataset = str | tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class CalibrationConfig:
    """`num_samples` sequences of `sequence_length` tokens, run `batch_size` at a time.

    `dataset` is "self" for the model's own samples, "c4", the path of a text or JSON Lines file,
    or token ids. With `normalize`, statistics are reported as means over tokens, not sums.
    """

    num_samples: int = 128
    sequence_length: int = 2048
    dataset: Dataset = C4
    batch_size: int = 1
    normalize: bool = True
    seed: int = 42

    def __post_init__(self) -> None:
        lowest = {"num_samples": 1, "sequence_length": 2, "batch_size": 1, "seed": 0}
        for name, least in lowest.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        if not isinstance(self.normalize, bool):
            raise BitwrightError(f"normalize must be true or false, not {self.normalize!r}")
        if self.num_tokens > MOST_TOKENS:
            raise BitwrightError(
                f"calibration takes at most {MOST_TOKENS:,} tokens, not {self.num_tokens:,}"
            )
        object.__setattr__(self, "dataset", _as_dataset(self.dataset))

    @classmethod
    def tuned(cls, widest_input: int, length: int, given: Mapping[str, Any]) -> "CalibrationConfig":
        """Enough samples for a model's widest layer, or all the ids. The `given` fields win."""
        dataset = _as_dataset(given.get("dataset", SELF))
        tokens = 1 << round(np.log2(np.clip(_TOKENS_PER_INPUT * widest_input, *_DEFAULT_TOKENS)))
        if not isinstance(dataset, str):
            tokens, length = sum(map(len, dataset)), min(max(map(len, dataset)), 2048)
        length = cls(1, given.get("sequence_length", length)).sequence_length
        defaults = {
            "num_samples": max(tokens // length, 1),
            "sequence_length": length,
            "batch_size": max(_TOKENS_IN_A_BATCH // length, 1),
        }
        return cls.from_dict({**defaults, **given, "dataset": dataset})

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "CalibrationConfig":
        if unknown := sorted(values.keys() - {field.name for field in fields(cls)}):
            raise BitwrightError(f"a calibration config has no field {unknown[0]!r}")
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def num_tokens(self) -> int:
        return self.num_samples * self.sequence_length

    @property
    def num_batches(self) -> int:
        return -(-self.num_samples // self.batch_size)

    @property
    def source(self) -> str:
        """The data set as messages name it."""
        return self.dataset if isinstance(self.dataset, str) else "token ids"


def _as_dataset(dataset: Any) -> Dataset:
    if isinstance(dataset, os.PathLike):
        # A file may be called "self".
        return os.path.abspath(dataset)  # noqa: PTH100 (links stay as they are)
    if isinstance(dataset, str) and dataset:
        return dataset
    try:
        rows = dataset.tolist() if hasattr(dataset, "tolist") else list(dataset)
        sequences = [np.asarray(row) for row in (rows if np.ndim(rows[0]) else [rows])]
        if all(row.ndim == 1 and row.dtype.kind in "iu" for row in sequences):
            return tuple(tuple(row.tolist()) for row in sequences)
    except (TypeError, ValueError, LookupError):
        pass
    raise BitwrightError('dataset must be "self", "c4", the path of a file, or integer token ids')
