"""What `correct` wrote."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bitwright.analysis.display import Displayed
from bitwright.sizes import size_text


@dataclass(frozen=True, repr=False)
class CorrectionReport(Displayed):
    path: Path
    rank: int
    layers: int
    nbytes: int
    #: 0 if it was not calibrated.
    calibration_tokens: int
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path)}

    def blocks(self) -> Iterator[str]:
        yield from self.notes
        tokens = self.calibration_tokens
        how = f"calibrated on {tokens:,} tokens" if tokens else "--calibrate would cancel more"
        yield (
            f"Wrote {self.path}: rank {self.rank} for {self.layers} layers, "
            f"{size_text(self.nbytes)}; {how}"
        )
