"""A model's figures beside a budget's limits, each with how it is known."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from bitwright.analysis.display import Displayed, Table
from bitwright.planning.browser.measurement import Measurement
from bitwright.planning.budgets import (
    BINARY_SIZE,
    MEMORY_FOOTPRINT,
    STARTUP_LATENCY,
    Violation,
    WasmBudget,
    quantity_text,
)

Basis = Literal["exact", "estimated", "measured", "unknown"]


class Figure(NamedTuple):
    """The value of one that is unknown, if it has any, is a floor."""

    value: float | None = None
    basis: Basis = "unknown"


@dataclass(frozen=True, repr=False)
class BudgetReport(Displayed):
    model: str
    budget: WasmBudget
    runtime: str
    runtime_size: Figure
    model_size: Figure
    startup: Figure
    memory: Figure
    measurement: Measurement | None = None
    #: The least that any choice of formats gives the model's file; set if the size is violated.
    smallest_model_size: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def figures(self) -> dict[str, Figure]:
        total = (self.runtime_size.value or 0) + (self.model_size.value or 0)
        return {
            BINARY_SIZE: Figure(total, self.runtime_size.basis),
            STARTUP_LATENCY: self.startup,
            MEMORY_FOOTPRINT: self.memory,
        }

    @property
    def violations(self) -> list[Violation]:
        binary, startup, memory = (figure.value or 0 for figure in self.figures.values())
        return self.budget.check(int(binary), startup, int(memory))

    @property
    def unknown(self) -> list[str]:
        """What the budget limits and nothing has shown."""
        limits, violated = self.budget.limits, {violation.kind for violation in self.violations}
        return [
            kind
            for kind, figure in self.figures.items()
            if figure.basis == "unknown" and limits[kind] is not None and kind not in violated
        ]

    @property
    def passed(self) -> bool:
        return not self.violations and not self.unknown

    def to_dict(self) -> dict[str, Any]:
        figures = {"runtime size": self.runtime_size, "model size": self.model_size, **self.figures}
        return {
            "model": self.model,
            "runtime": self.runtime,
            "passed": self.passed,
            "budget": self.budget.to_dict(),
            "figures": {kind.replace(" ", "_"): f._asdict() for kind, f in figures.items()},
            "violations": [{**asdict(v), "message": str(v)} for v in self.violations],
            "unknown": self.unknown,
            "smallest_model_size": self.smallest_model_size,
            "measurement": self.measurement and self.measurement.to_dict(),
            "notes": list(self.notes),
        }

    def blocks(self) -> Iterator[str | Table]:
        yield Table(("figure", "value", "basis", "limit", "result"), list(self._rows()), "lrlrl")
        yield from self.notes
        yield from (f"Violation: {violation}." for violation in self.violations)
        for kind in self.unknown:
            yield f"The {kind} is unknown, which is not a pass; --measure measures a GGUF's."
        yield f"{self.model} {'meets' if self.passed else 'does not meet'} the budget."

    def _rows(self) -> Iterator[tuple[str, ...]]:
        results = dict.fromkeys(self.unknown, "unknown") | {v.kind: "FAIL" for v in self.violations}
        limits = self.budget.limits

        def text(kind: str, value: float | None) -> str:
            return "" if value is None else quantity_text(kind, value, limits[kind], places=2)

        for kind, (value, basis) in self.figures.items():
            result = "" if limits[kind] is None else results.get(kind, "pass")
            floor = "at least " * (basis == "unknown" and value is not None)
            yield kind, floor + text(kind, value), basis, text(kind, limits[kind]) or "none", result
            if kind == BINARY_SIZE:
                for part, size in (self.runtime, self.runtime_size), ("model", self.model_size):
                    yield f"  {part}", text(kind, size.value), size.basis, "", ""
        if measured := self.measurement:
            yield "first token", f"{measured.first_token_ms:g} ms", "measured", "", ""
            yield "tokens a second", f"{measured.tokens_per_second:.1f}", "measured", "", ""
            yield "p99 latency per token", f"{measured.p99_ms:g} ms", "measured", "", ""
