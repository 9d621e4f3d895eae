"""Limits on a model that runs in a browser, and what violates them."""

import math
import tomllib
from dataclasses import asdict, dataclass, fields, replace
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

from bitwright.errors import BitwrightError, naming
from bitwright.paths import as_path
from bitwright.settings_files import parse_json_object, read_at_most
from bitwright.sizes import parse_size

MIB = 1 << 20
BINARY_SIZE, STARTUP_LATENCY, MEMORY_FOOTPRINT = (
    "binary size",
    "startup latency",
    "memory footprint",
)
#: Binary size in MiB, startup in ms, memory in MiB.
PRESETS = {
    "default": (5, 500, 256),
    "mobile": (2, 200, 128),
    "desktop": (10, 1000, 512),
    "embedded": (1, 100, 64),
}
LONGEST_FILE = 1 << 16


@dataclass(frozen=True)
class Violation:
    """`actual` and `limit` are bytes or, for startup latency, milliseconds."""

    kind: str
    actual: float
    limit: float

    def __str__(self) -> str:
        actual, limit = (quantity_text(self.kind, v, self.limit) for v in (self.actual, self.limit))
        return f"{self.kind} {actual} exceeds the limit of {limit}"


@dataclass(frozen=True, init=False)
class WasmBudget:
    """Sizes are bytes, or text such as "80MB". None sets no limit."""

    #: All that is downloaded: the runtime and the model.
    max_binary_size: int | None
    max_startup_ms: float | None
    max_memory_bytes: int | None

    def __init__(
        self,
        max_binary_size: int | str | None = PRESETS["default"][0] * MIB,
        max_startup_ms: float | None = PRESETS["default"][1],
        max_memory_bytes: int | str | None = PRESETS["default"][2] * MIB,
    ) -> None:
        if max_startup_ms is not None:
            _require_amount("max_startup_ms", max_startup_ms)
        object.__setattr__(self, "max_binary_size", _size("max_binary_size", max_binary_size))
        object.__setattr__(self, "max_startup_ms", max_startup_ms)
        object.__setattr__(self, "max_memory_bytes", _size("max_memory_bytes", max_memory_bytes))

    @classmethod
    def preset(cls, name: str) -> "WasmBudget":
        if not isinstance(name, str) or name.lower() not in PRESETS:
            raise BitwrightError(f"unknown budget {name!r}; use {', '.join(PRESETS)} or a file")
        binary, startup, memory = PRESETS[name.lower()]
        return cls(binary * MIB, startup, memory * MIB)

    @classmethod
    def mobile(cls) -> "WasmBudget":
        return cls.preset("mobile")

    @classmethod
    def desktop(cls) -> "WasmBudget":
        return cls.preset("desktop")

    @classmethod
    def embedded(cls) -> "WasmBudget":
        return cls.preset("embedded")

    @classmethod
    def load(cls, path: str | Path) -> "WasmBudget":
        """From TOML or JSON. A limit that is left out is its `preset`'s, or else there is none."""
        path = as_path(path)
        with naming(str(path)):
            values = _read(path)
            names = [field.name for field in fields(cls)]
            if unknown := values.keys() - {*names, "preset"}:
                raise BitwrightError(
                    f"unknown key {min(unknown)!r}; use {', '.join(names)} or preset"
                )
            base = cls.preset(values.pop("preset")) if "preset" in values else cls(None, None, None)
            if (budget := replace(base, **values)) == cls(None, None, None):
                raise BitwrightError(f"sets no limit; give any of {', '.join(names)}")
            return budget

    @property
    def sizes_mb(self) -> tuple[float, float]:
        """The limits on binary size and memory in MiB (2²⁰ bytes), the unit of the presets."""
        binary, memory = (
            math.inf if size is None else size / MIB
            for size in (self.max_binary_size, self.max_memory_bytes)
        )
        return binary, memory

    @property
    def limits(self) -> dict[str, float | None]:
        return {
            BINARY_SIZE: self.max_binary_size,
            STARTUP_LATENCY: self.max_startup_ms,
            MEMORY_FOOTPRINT: self.max_memory_bytes,
        }

    def check(
        self, binary_size: int | str, startup_ms: float, memory_bytes: int | str
    ) -> list[Violation]:
        """Every violation, in the order of the arguments. A value equal to its limit passes."""
        actuals = _size("binary_size", binary_size), startup_ms, _size("memory_bytes", memory_bytes)
        violations = []
        for (kind, limit), actual in zip(self.limits.items(), actuals, strict=True):
            amount = _require_amount(kind, actual)
            if limit is not None and amount > limit:
                violations.append(Violation(kind, amount, limit))
        return violations

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def as_budget(budget: WasmBudget | str | Path) -> WasmBudget:
    """The budget itself, a preset by its name, or a file's."""
    if isinstance(budget, WasmBudget):
        return budget
    path = as_path(budget)
    is_preset = isinstance(budget, str) and budget.lower() in PRESETS
    if is_preset or not (path.suffix or path.is_file()):
        return WasmBudget.preset(str(budget))
    return WasmBudget.load(path)


def quantity_text(kind: str, value: float, limit: float | None, places: int | None = None) -> str:
    """In the unit that the limit was given in. Unrounded, so that no excess looks like equality."""
    unit, size = "ms", 1
    if kind != STARTUP_LATENCY:
        is_binary = limit and limit % (MIB // 16) == 0 and limit % 10**5
        unit, size = ("MiB", MIB) if is_binary else ("MB", 10**6)
    number = value / size if places is None else round(value / size, places)
    return f"{Decimal(repr(float(number))).normalize():f} {unit}"


def _require_amount(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise BitwrightError(f"{name} must be a finite number of 0 or more, not {value!r:.60}")
    return value  # type: ignore[return-value]


def _size(name: str, value: Any) -> int | None:
    if isinstance(value, str):
        with naming(name):
            return parse_size(value)
    if value is not None and _require_amount(name, value) % 1:
        raise BitwrightError(f'{name} is in bytes, not {value}; for other units, write "{value}MB"')
    return None if value is None else int(value)


def _read(path: Path) -> dict[str, Any]:
    content = read_at_most(path, LONGEST_FILE, "budget")
    if path.suffix.lower() == ".json":
        return parse_json_object(content, "it")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise BitwrightError(f"it is not valid TOML in UTF-8 ({error})") from None
