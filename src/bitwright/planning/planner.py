"""The formats with the least predicted loss whose output, laid out exactly, meets the limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.analysis.results import FormatResult, TensorResult
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container, PlannedTensor, Request
from bitwright.checkpoints.gguf import GgufContainer
from bitwright.errors import BitwrightError, naming
from bitwright.formats import Format
from bitwright.planning.allocation import allocate
from bitwright.planning.limits import Bound, Limits
from bitwright.planning.losses import Sensitivity, predicted_losses
from bitwright.planning.options import Build, options_of, preset_choices
from bitwright.planning.plans import KEEP, Plan
from bitwright.planning.priors import guess_sensitivities
from bitwright.sizes import size_text
from bitwright.threads import map_tensors

#: Guesses take bits from a preset's tensors only to predict at most this share of the loss.
CLEAR_GAIN = 0.75
# Padding and headers depend a little on the formats, so the room for tensors is found by trying.
_MOST_TRIES, _PADDING = 12, 32

Losses = list[list[float]]


class Planner:
    """Making one reads no weights."""

    def __init__(self, checkpoint: Checkpoint, build: Build, request: Request) -> None:
        self._checkpoint, self._build, self._request = checkpoint, build, request
        floats = build(replace(request, format="f32"))
        self._is_gguf = isinstance(floats, GgufContainer)
        self.options = options_of(build, request, floats)
        self._sizes = [row.sizes for row in self.options.values()]
        self._least = [row.index(min(row)) for row in self._sizes]
        self._laid_out: dict[tuple[int, ...], Container] = {}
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
        progress: Progress | None = None,
    ) -> Plan:
        """Tensors without a `measured` sensitivity get a guess."""
        bounds = self.require_possible(limits)
        losses = self._losses(measured or {}, progress)
        choice, container = self._fit(bounds, losses, self._least)
        if not measured and (preset := self._best_preset(bounds, losses)):
            cautious, its_container = self._fit(bounds, losses, preset, only_better=True)
            is_used = _tightest(bounds, its_container).is_used_by(its_container)
            if is_used and _total(losses, choice) > CLEAR_GAIN * _total(losses, cautious):
                choice, container = cautious, its_container
        formats = self._chosen(choice)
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
            _total(losses, choice),
            bool(measured),
            FormatResult("mixed", tuple(TensorResult.of(t, None) for t in container.tensors)),
        )

    def _losses(self, measured: Mapping[str, Sensitivity], progress: Progress | None) -> Losses:
        tensors = [row.smallest for row in self.options.values()]
        sensitivities = guess_sensitivities(self._checkpoint, tensors) | dict(measured)
        counter, losses = WeightCounter(sum(t.source.size for t in tensors), progress), []

        def losses_of(planned: PlannedTensor) -> list[float]:
            name = planned.source.name
            formats = self.options[name].formats
            with naming(name):
                return predicted_losses(planned, formats, sensitivities[name], self._is_gguf)

        found = map_tensors(losses_of, tensors, lambda planned: planned.source.size)
        for planned, row in zip(tensors, found, strict=True):
            losses.append(row)
            counter.advance(planned.source.size)
        # The solver needs finite numbers. This is worse than any choice without an overflow.
        ruinous = 1 + 2 * sum(max(filter(math.isfinite, row), default=0) for row in losses)
        return [[min(loss, ruinous) for loss in row] for row in losses]

    def _best_preset(self, bounds: list[Bound], losses: Losses) -> list[int] | None:
        """The choice of the GGUF preset with the least loss, of those within the bounds."""
        if not self._is_gguf:
            return None
        room = _total(self._sizes, self._least) + _tightest(bounds, self.smallest).spare(
            self.smallest
        )
        choices = preset_choices(self._checkpoint, self.options, self._request)
        for choice in sorted(choices, key=partial(_total, losses)):
            if _total(self._sizes, choice) <= room + _PADDING * len(choice):
                container = self._lay_out(choice)
                if _tightest(bounds, container).spare(container) >= 0:
                    return choice
        return None

    def _fit(
        self, bounds: list[Bound], losses: Losses, start: list[int], only_better: bool = False
    ) -> tuple[list[int], Container]:
        """`start` is within the bounds. With `only_better`, no tensor loses more than there."""
        allowed = [
            [at for at, loss in enumerate(row) if not only_better or loss <= row[first]]
            for row, first in zip(losses, start, strict=True)
        ]

        def only_allowed(table: Sequence[Sequence[Any]]) -> list[list[Any]]:
            return [[row[at] for at in kept] for row, kept in zip(table, allowed, strict=True)]

        sizes, costs = only_allowed(self._sizes), only_allowed(losses)
        best = choice, container = start, self._lay_out(start)
        room = 0
        for attempt in range(_MOST_TRIES):
            bound, used = _tightest(bounds, container), _total(self._sizes, choice)
            if (spare := bound.spare(container)) >= 0:
                best = choice, container
                if attempt and (bound.is_used_by(container) or used + spare <= room):
                    break
            room = used + spare - (attempt > 2) * (8 << attempt)
            if room < sum(map(min, sizes)):
                break
            picks = allocate(sizes, costs, room, room - bound.allowance * 9 // 10)
            choice = [kept[pick] for kept, pick in zip(allowed, picks, strict=True)]
            container = self._lay_out(choice)
        return best

    def _chosen(self, choice: Sequence[int]) -> dict[str, Format | None]:
        rows = zip(self.options.items(), choice, strict=True)
        return {name: row.formats[at] for (name, row), at in rows}

    def _lay_out(self, choice: Sequence[int]) -> Container:
        if (key := tuple(choice)) not in self._laid_out:
            formats = {**self._request.formats, **self._chosen(choice)}
            self._laid_out[key] = self._build(replace(self._request, formats=formats))
        return self._laid_out[key]

    def _refusal(self, bound: Bound) -> str:
        used = bound.used_by(self.smallest)
        if bound.text.endswith("per weight"):
            bits = 8 * used / sum(planned.source.size for planned in self.smallest.tensors)
            return f"{bound.text}: its smallest formats take {-(-bits // 0.01) / 100:.2f}"
        reason = f"{bound.text}: its smallest formats need {size_text(used)} ({used:,} bytes)"
        if bound.beside:
            return f"{reason}, of which {size_text(bound.beside)} is for {bound.beside_text}"
        return reason


def _tightest(bounds: list[Bound], container: Container) -> Bound:
    return min(bounds, key=lambda bound: bound.spare(container))


def _total(table: Sequence[Sequence[Any]], choice: Sequence[int]) -> Any:
    return sum(row[at] for row, at in zip(table, choice, strict=True))
