"""The formats with the least predicted loss whose output, laid out exactly, meets the limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.analysis.results import FormatResult, TensorResult
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container, PlannedTensor, Request
from bitwright.checkpoints.gguf import GgufContainer
from bitwright.errors import BitwrightError, naming
from bitwright.planning.allocation import allocate
from bitwright.planning.limits import Bound, Limits
from bitwright.planning.losses import Sensitivity, predicted_losses
from bitwright.planning.options import Build, options_of
from bitwright.planning.plans import KEEP, Plan
from bitwright.planning.priors import guess_sensitivities
from bitwright.sizes import size_text

#: An output leaves at most this share of its limit unused, if any choice of formats can.
UNUSED = 0.01
# Padding and headers depend a little on the formats, so the room for tensors is found by trying.
_MOST_TRIES = 12

Importance = Callable[[PlannedTensor], np.ndarray | None]


class Planner:
    """Making one reads no weights."""

    def __init__(self, checkpoint: Checkpoint, build: Build, request: Request) -> None:
        self._checkpoint, self._build, self._request = checkpoint, build, request
        default = build(request)
        self._is_gguf = isinstance(default, GgufContainer)
        self.options = options_of(build, request, default)
        self._sizes = [[option.nbytes for option in row] for row in self.options.values()]
        self._least = [row.index(min(row)) for row in self._sizes]
        #: The output with every tensor in its smallest format.
        self.smallest = self._lay_out(self._least)

    def require_possible(self, limits: Limits) -> list[Bound]:
        bounds = limits.bounds(self._checkpoint, self.smallest)
        if reasons := [self._refusal(bound) for bound in bounds if bound.spare(self.smallest) < 0]:
            raise BitwrightError(f"{self._checkpoint.name} cannot fit {'; nor '.join(reasons)}")
        return bounds

    def plan(
        self,
        limits: Limits,
        measured: Mapping[str, Sensitivity] | None = None,
        importance_of: Importance | None = None,
        progress: Progress | None = None,
    ) -> Plan:
        """Tensors without a `measured` sensitivity get a guess.

        `importance_of` must be what the encoder will use where it has no other.
        """
        bounds = self.require_possible(limits)
        losses = self._losses(measured or {}, importance_of, progress)
        choice, container = self._fit(bounds, losses)
        chosen = self._chosen(choice)
        formats = {name: option.format for name, option in chosen.items()}
        for planned in container.tensors:
            if planned.source.role != "other":
                formats.setdefault(planned.source.name, planned.format)
        return Plan(
            {
                name: str(formats[name] or KEEP)
                for name in self._checkpoint.tensors
                if name in formats
            },
            self._checkpoint.name,
            tuple(bound.text for bound in bounds),
            container.nbytes,
            sum(row[at] for row, at in zip(losses, choice, strict=True)),
            bool(measured),
            FormatResult("mixed", tuple(TensorResult.of(t, None) for t in container.tensors)),
        )

    def _losses(
        self,
        measured: Mapping[str, Sensitivity],
        importance_of: Importance | None,
        progress: Progress | None,
    ) -> list[list[float]]:
        tensors = [row[at] for row, at in zip(self.options.values(), self._least, strict=True)]
        sensitivities = guess_sensitivities(self._checkpoint, tensors) | dict(measured)
        counter, losses = WeightCounter(sum(t.source.size for t in tensors), progress), []
        for planned, (name, row) in zip(tensors, self.options.items(), strict=True):
            with naming(name):
                if importance_of and planned.method == "mse" and planned.importance is None:
                    planned = replace(planned, importance=importance_of(planned))
                formats = [option.format for option in row]
                losses.append(
                    predicted_losses(planned, formats, sensitivities[name], self._is_gguf)
                )
            counter.advance(planned.source.size)
        return losses

    def _fit(self, bounds: list[Bound], losses: list[list[float]]) -> tuple[list[int], Container]:
        best = choice, container = self._least, self.smallest
        room = 0
        for attempt in range(_MOST_TRIES):
            tightest = min(bounds, key=lambda bound: bound.spare(container))
            spare = tightest.spare(container)
            allowance = int(UNUSED * (tightest.most - tightest.beside))
            used = sum(row[at] for row, at in zip(self._sizes, choice, strict=True))
            if spare >= 0:
                best = choice, container
                if attempt and (spare <= allowance or used + spare <= room):
                    break
            room = used + spare - (attempt > 2) * (8 << attempt)
            if room < sum(map(min, self._sizes)):
                break
            choice = allocate(self._sizes, losses, room, room - allowance * 9 // 10)
            container = self._lay_out(choice)
        return best

    def _chosen(self, choice: Sequence[int]) -> dict[str, PlannedTensor]:
        return {name: row[at] for (name, row), at in zip(self.options.items(), choice, strict=True)}

    def _lay_out(self, choice: Sequence[int]) -> Container:
        formats = {name: option.format for name, option in self._chosen(choice).items()}
        return self._build(replace(self._request, formats={**self._request.formats, **formats}))

    def _refusal(self, bound: Bound) -> str:
        used = bound.used_by(self.smallest)
        if bound.text.endswith("per weight"):
            bits = 8 * used / sum(planned.source.size for planned in self.smallest.tensors)
            return f"{bound.text}: its smallest formats take {-(-bits // 0.01) / 100:.2f}"
        reason = f"{bound.text}: its smallest formats need {size_text(used)} ({used:,} bytes)"
        if bound.beside:
            return f"{reason}, of which {size_text(bound.beside)} is for {bound.beside_text}"
        return reason
