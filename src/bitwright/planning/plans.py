"""A format for each tensor, which can be saved, edited and applied."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bitwright.analysis import figures
from bitwright.analysis.display import Displayed, Table
from bitwright.analysis.records import Record, flattened
from bitwright.analysis.results import FormatResult, format_table
from bitwright.atomic import atomic_file
from bitwright.errors import BitwrightError, naming
from bitwright.formats import as_format
from bitwright.paths import as_path
from bitwright.settings_files import parse_json_object, read_at_most
from bitwright.sizes import size_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

VERSION_KEY, VERSION = "bitwright_plan", 1
KEEP = "keep"
LONGEST_FILE = 1 << 26


@dataclass(frozen=True, repr=False)
class Plan(Displayed):
    """`formats` maps the model's tensor names to formats' names or "keep", and may be changed.

    The other fields describe the plan as it was made, and are not read back from a file.
    """

    formats: dict[str, str]
    model: str = field(default="", compare=False)
    limits: tuple[str, ...] = field(default=(), compare=False)
    #: The exact size of the output.
    file_nbytes: int | None = field(default=None, compare=False)
    #: The KL divergence, roughly. Without calibration it only ranks plans for one model.
    predicted_loss: float | None = field(default=None, compare=False)
    calibrated: bool = field(default=False, compare=False)
    result: FormatResult | None = field(default=None, compare=False)

    @property
    def bits_per_weight(self) -> float | None:
        return self.result.bits_per_weight if self.result else None

    def save(self, path: str | Path) -> None:
        self.require_replaceable(path)
        with atomic_file(as_path(path)) as staged:
            staged.write_text(self.to_json() + "\n", encoding="utf-8")

    @staticmethod
    def require_replaceable(path: str | Path) -> None:
        """A slip of the hand must not turn a model, or its config.json, into a plan."""
        if (path := as_path(path)).is_file() and path.stat().st_size:
            with path.open("rb") as file:
                if VERSION_KEY.encode() not in file.read(LONGEST_FILE):
                    raise BitwrightError(f"{path}: is no plan, so it is not replaced by one")

    @staticmethod
    def load(path: str | Path) -> "Plan":
        with naming(str(path)):
            values = parse_json_object(read_at_most(as_path(path), LONGEST_FILE, "plan"), "it")
            if values.get(VERSION_KEY) != VERSION or not isinstance(values.get("formats"), dict):
                raise BitwrightError(f'a plan has "{VERSION_KEY}": {VERSION} and "formats"')
            for name, format in values["formats"].items():
                if format != KEEP:
                    with naming(name):
                        as_format(format)
        return Plan(values["formats"], str(values.get("model", "")))

    def to_dict(self) -> dict[str, Any]:
        return {
            VERSION_KEY: VERSION,
            "model": self.model,
            "limits": list(self.limits),
            "file_nbytes": self.file_nbytes,
            "bits_per_weight": self.bits_per_weight,
            "predicted_loss": self.predicted_loss,
            "calibrated": self.calibrated,
            "formats": {name: str(format) for name, format in self.formats.items()},
        }

    def records(self) -> list[Record]:
        if self.result is None:
            return [{"name": name, "format": str(format)} for name, format in self.formats.items()]
        return [flattened(tensor.to_dict()) for tensor in self.result.tensors]

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Bits per weight in each layer, by format."""
        if self.result is None:
            raise BitwrightError(
                "this plan has no shapes; plot compress(model, output, plan=plan, dry_run=True)"
            )
        return figures.bits_by_layer(self.result.tensors, self.model, ax)

    def blocks(self) -> Iterator[str | Table]:
        if self.result is None or self.file_nbytes is None:
            yield Table(("tensor", "format"), [(n, str(f)) for n, f in self.formats.items()], "ll")
            return
        yield format_table((t.format, t.size, t.nbytes) for t in self.result.tensors)
        yield (
            f"{self.model} within {' and '.join(self.limits)}: {size_text(self.file_nbytes)} "
            f"({self.file_nbytes:,} bytes), {self.bits_per_weight:.2f} bits per weight"
        )
