"""The memory that running or training a model takes, by what it is for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from bitwright.analysis.display import Displayed, Table
from bitwright.counts import whole_number
from bitwright.sizes import parse_size, size_text

_LABELS = {
    "weights": "weights",
    "kv_cache": "KV cache",
    "activations": "activations",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "runtime": "runtime",
}


@dataclass(frozen=True, repr=False)
class MemoryEstimate(Displayed):
    """Bytes. `estimate_memory` makes one from a real model; `fp32`, `fp16` and `int4` guess."""

    weights: int
    activations: int
    gradients: int = 0
    kv_cache: int = 0
    optimizer: int = 0
    #: The program itself, with its vocabulary.
    runtime: int = 0
    #: The parts that follow exactly from shapes and formats.
    exact: tuple[str, ...] = field(default=(), compare=False)
    #: The parts that the model says too little about. They count as 0, so `total` is a floor.
    unknown: tuple[str, ...] = field(default=(), compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def fp32(
        cls, param_count: int, batch_size: int, seq_len: int, hidden_size: int
    ) -> "MemoryEstimate":
        """4 bytes for each parameter, and for each value of one layer's activations."""
        return cls._from_bits(32, 4, param_count, batch_size, seq_len, hidden_size)

    @classmethod
    def fp16(
        cls, param_count: int, batch_size: int, seq_len: int, hidden_size: int
    ) -> "MemoryEstimate":
        """2 bytes for each parameter, and for each value of one layer's activations."""
        return cls._from_bits(16, 2, param_count, batch_size, seq_len, hidden_size)

    @classmethod
    def int4(
        cls, param_count: int, batch_size: int, seq_len: int, hidden_size: int
    ) -> "MemoryEstimate":
        """Half a byte for each parameter, without scales, and activations as in `fp16`."""
        return cls._from_bits(4, 2, param_count, batch_size, seq_len, hidden_size)

    @classmethod
    def _from_bits(cls, bits: int, activation_bytes: int, *counts: int) -> "MemoryEstimate":
        names = "param_count", "batch_size", "seq_len", "hidden_size"
        parameters, batch, length, width = map(whole_number, names, counts)
        return cls(-(-parameters * bits // 8), activation_bytes * batch * length * width)

    @property
    def total(self) -> int:
        return sum(getattr(self, part) for part in _LABELS)

    def fits_in(self, available: int | str) -> bool:
        """`available` is bytes, or a size such as "4GB"."""
        return self.total <= (parse_size(available) if isinstance(available, str) else available)

    def basis(self, part: str) -> str:
        if part in self.unknown:
            return "unknown"
        return "exact" if part in self.exact else "estimated"

    def to_dict(self) -> dict[str, Any]:
        return {
            **{part: None if part in self.unknown else getattr(self, part) for part in _LABELS},
            "total": self.total,
            "basis": {part: self.basis(part) for part in _LABELS},
            "notes": list(self.notes),
        }

    def blocks(self) -> Iterator[str | Table]:
        def row(label: str, nbytes: int, basis: str) -> tuple[str, ...]:
            figures = ("", "") if basis == "unknown" else (size_text(nbytes), f"{nbytes:,}")
            return label, *figures, basis

        rows = [
            row(label, getattr(self, part), self.basis(part))
            for part, label in _LABELS.items()
            if getattr(self, part) or part in self.unknown
        ]
        rows.append(row("total", self.total, "at least" if self.unknown else "estimated"))
        yield Table(("memory", "size", "bytes", "basis"), rows, "lrrl")
        yield from self.notes
