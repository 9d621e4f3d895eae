"""What the user will not exceed, as bounds on an output's bytes."""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import NamedTuple

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container
from bitwright.checkpoints.gguf import GgufContainer
from bitwright.errors import BitwrightError
from bitwright.formats import Format
from bitwright.planning.browser.runtime import Runtime
from bitwright.planning.budgets import BINARY_SIZE, WasmBudget, as_budget, quantity_text
from bitwright.planning.dimensions import dimensions_of
from bitwright.planning.inference import SMALLEST_WASM_HEAP, Workload, inference_memory
from bitwright.sizes import parse_size

#: An output leaves at most this share of its limit unused, if any choice of formats can.
UNUSED = 0.01
# More than any heap's least size, which would hide what is needed beside the weights.
_MANY_BYTES = 1 << 40


class Bound(NamedTuple):
    """The whole output, or else its tensors alone, and `beside` more may take `most` bytes."""

    #: As the user gave it.
    text: str
    most: int
    whole_output: bool
    beside: int = 0
    beside_text: str = ""

    def used_by(self, container: Container) -> int:
        own = container.nbytes if self.whole_output else sum(t.nbytes for t in container.tensors)
        return own + self.beside

    def spare(self, container: Container) -> int:
        return self.most - self.used_by(container)

    @property
    def allowance(self) -> int:
        return int(UNUSED * (self.most - self.beside))

    def is_used_by(self, container: Container) -> bool:
        return 0 <= self.spare(container) <= self.allowance


@dataclass(frozen=True)
class Limits:
    """All that are given must hold. `memory` and `budget` are for the workload that follows."""

    size: int | str | None = None
    bits_per_weight: float | None = None
    memory: int | str | None = None
    budget: WasmBudget | str | Path | None = None
    context: int | None = None
    cache_type: Format | str | None = None

    def __post_init__(self) -> None:
        has_workload = self.context is not None or self.cache_type is not None
        if has_workload and self.memory is None and self.budget is None:
            raise BitwrightError("--context and --cache-type need --memory or --budget")

    def __bool__(self) -> bool:
        limits = self.size, self.bits_per_weight, self.memory, self.budget
        return any(limit is not None for limit in limits)

    def bounds(self, checkpoint: Checkpoint, container: Container) -> list[Bound]:
        bounds = []
        if self.size is not None:
            size = parse_size(self.size)
            bounds.append(Bound(f"a size of {_text(size)}", size, whole_output=True))
        if (bits := self.bits_per_weight) is not None:
            if not isinstance(bits, Real) or not 0 < bits < math.inf:
                raise BitwrightError(f"bits per weight must be a positive number, not {bits!r}")
            most = Fraction(str(bits)) * sum(t.source.size for t in container.tensors) // 8
            bounds.append(Bound(f"{bits:g} bits per weight", most, whole_output=False))
        if self.memory is not None:
            bounds.append(self._memory_bound(checkpoint, parse_size(self.memory), browser=False))
        if self.budget is not None:
            if not isinstance(container, GgufContainer):
                raise BitwrightError("a budget is for a browser, which needs a .gguf output")
            bounds += self._budget_bounds(checkpoint, as_budget(self.budget))
        return bounds

    def _budget_bounds(self, checkpoint: Checkpoint, budget: WasmBudget) -> list[Bound]:
        bounds, runtime = [], Runtime()
        if (size := budget.max_binary_size) is not None:
            text = f"a download of {_text(size)}"
            bounds.append(Bound(text, size, True, runtime.nbytes, runtime.name))
        if budget.max_memory_bytes is not None:
            bounds.append(self._memory_bound(checkpoint, budget.max_memory_bytes, browser=True))
        if not bounds:
            raise BitwrightError("the budget limits neither size nor memory, so it guides no plan")
        return bounds

    def _memory_bound(self, checkpoint: Checkpoint, most: int, browser: bool) -> Bound:
        if (model := dimensions_of(checkpoint)) is None:
            raise BitwrightError(
                f"{checkpoint.name}: does not give a transformer's sizes, so its memory is "
                "unknown; limit its size instead"
            )
        workload = Workload.of(model, self.context, cache_type=self.cache_type or "f16")
        beside = inference_memory(_MANY_BYTES, model, workload, browser).total - _MANY_BYTES
        text = f"{_text(most)} of memory"
        if browser and most < SMALLEST_WASM_HEAP:
            return Bound(text, most, False, max(beside, SMALLEST_WASM_HEAP), "wllama's heap")
        return Bound(text, most, False, beside, f"running {workload}")


def _text(nbytes: int) -> str:
    return quantity_text(BINARY_SIZE, nbytes, nbytes)
