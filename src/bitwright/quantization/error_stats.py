"""How far one tensor is from another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ErrorStats:
    """Sums over `num_samples` values. Add two to get the statistics of both tensors together."""

    num_samples: int = 0
    squared_signal: float = 0.0
    squared_error: float = 0.0
    absolute_error: float = 0.0
    max_error: float = 0.0
    outliers: int = 0

    @classmethod
    def from_pieces(cls, num_samples: int, pieces: Sequence[Sequence[float]]) -> "ErrorStats":
        """From what the kernels return: the other fields, in order, for each piece."""
        if not pieces:
            return cls()
        signal, squared, absolute, largest, outliers = zip(*pieces, strict=True)
        return cls(
            num_samples, sum(signal), sum(squared), sum(absolute), max(largest), int(sum(outliers))
        )

    def __add__(self, other: "ErrorStats") -> "ErrorStats":
        return ErrorStats(
            self.num_samples + other.num_samples,
            self.squared_signal + other.squared_signal,
            self.squared_error + other.squared_error,
            self.absolute_error + other.absolute_error,
            max(self.max_error, other.max_error),
            self.outliers + other.outliers,
        )

    def __radd__(self, start: int) -> "ErrorStats":
        """Lets `sum` begin from 0."""
        return self if start == 0 else NotImplemented

    @property
    def mse(self) -> float:
        return self._mean(self.squared_error)

    @property
    def rmse(self) -> float:
        return math.sqrt(self.mse)

    @property
    def mae(self) -> float:
        return self._mean(self.absolute_error)

    @property
    def outlier_rate(self) -> float:
        """The share of errors above the threshold."""
        return self._mean(self.outliers)

    @property
    def relative_mse(self) -> float:
        """MSE over the mean square of the original."""
        if not self.squared_error:
            return 0.0
        return self.squared_error / self.squared_signal if self.squared_signal else math.inf

    @property
    def sqnr_db(self) -> float:
        """Infinite only when there is no error at all, and 0 when there are no values."""
        if not self.num_samples:
            return 0.0
        return 0.0 - 10 * math.log10(self.relative_mse) if self.relative_mse else math.inf

    def to_dict(self) -> dict[str, float | None]:
        """The statistics, with None for an infinite one, which JSON cannot hold."""
        names = "mse", "rmse", "mae", "max_error", "relative_mse", "sqnr_db", "outlier_rate"
        values = {name: getattr(self, name) for name in ("num_samples", *names)}
        return {name: value if math.isfinite(value) else None for name, value in values.items()}

    def __repr__(self) -> str:
        return (
            f"ErrorStats(sqnr_db={self.sqnr_db:.2f}, mse={self.mse:.4g}, mae={self.mae:.4g}, "
            f"max_error={self.max_error:.4g}, outlier_rate={self.outlier_rate:.4g}, "
            f"num_samples={self.num_samples})"
        )

    def _mean(self, total: float) -> float:
        return total / self.num_samples if self.num_samples else 0.0
