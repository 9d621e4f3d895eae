"""When a training run prunes, and how far."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from bitwright.counts import whole_number
from bitwright.errors import BitwrightError
from bitwright.pruning.patterns import checked_sparsity

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PLOTTED = 1000


@dataclass(frozen=True)
class Schedule(ABC):
    """Steps count optimizer steps from 0. Sparsity never falls."""

    kind: ClassVar[str]

    @abstractmethod
    def sparsity_at_step(self, step: int) -> float: ...

    @abstractmethod
    def pruning_steps(self) -> range:
        """The steps that prune, but for `last_step`, which always does."""

    @property
    def last_step(self) -> int:
        return self.pruning_steps().stop

    def should_prune_at_step(self, step: int) -> bool:
        return step == self.last_step or int(step) in self.pruning_steps()

    def num_pruning_steps(self) -> int:
        return len(self.pruning_steps()) + 1

    def is_complete(self, step: int) -> bool:
        return step > self.last_step

    def plot(self, ax: "Axes | None" = None, *, steps: int = 0) -> "Figure":
        """The sparsity in force at each step, up to `steps` or a little past the last pruning."""
        from bitwright.plots.schedule import draw_schedule

        pruning = self.pruning_steps()
        shown = [*pruning[:: 1 + len(pruning) // _MOST_PLOTTED], self.last_step]
        events = [(step, self.sparsity_at_step(step)) for step in shown]
        return draw_schedule(self.kind.replace("_", "-"), events, steps, ax)

    def to_dict(self) -> dict[str, Any]:
        return {"type": self.kind, **asdict(self)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Schedule":
        fields = dict(values)
        kinds = {each.kind: each for each in _SCHEDULES if issubclass(each, cls)}
        if (kind := fields.pop("type", getattr(cls, "kind", None))) not in list(kinds):
            raise BitwrightError(f"a schedule's type must be {' or '.join(kinds)}, not {kind!r}")
        try:
            return kinds[kind](**fields)
        except TypeError as error:
            raise BitwrightError(f"not a {kind} schedule: {error}") from None

    def _check_steps(self, *names: str) -> None:
        for name in names:
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))

    def _check_sparsities(self, *names: str) -> None:
        for name in names:
            object.__setattr__(self, name, checked_sparsity(getattr(self, name), name))


@dataclass(frozen=True)
class OneShotSchedule(Schedule):
    """Dense before `step`, and at `sparsity` from then on."""

    kind = "one_shot"
    step: int = 0
    sparsity: float = 0.5

    def __post_init__(self) -> None:
        self._check_steps("step")
        self._check_sparsities("sparsity")

    def sparsity_at_step(self, step: int) -> float:
        return self.sparsity if step >= self.step else 0.0

    def pruning_steps(self) -> range:
        return range(self.step, self.step)


@dataclass(frozen=True)
class _Ramp(Schedule):
    start_step: int
    end_step: int

    def __post_init__(self: Any) -> None:
        self._check_steps("start_step", "end_step", "frequency")
        if self.end_step <= self.start_step:
            raise BitwrightError(
                f"end_step must be after start_step {self.start_step}, not {self.end_step}"
            )
        self._check_sparsities("initial_sparsity", "final_sparsity")
        if self.final_sparsity < self.initial_sparsity:
            raise BitwrightError(
                f"final_sparsity must be at least initial_sparsity {self.initial_sparsity}, "
                f"not {self.final_sparsity}: pruned weights do not come back"
            )

    @staticmethod
    @abstractmethod
    def _shape(progress: float) -> float: ...

    def sparsity_at_step(self: Any, step: int) -> float:
        if step >= self.end_step:
            return self.final_sparsity
        progress = max(step - self.start_step, 0) / (self.end_step - self.start_step)
        rise = self.final_sparsity - self.initial_sparsity
        return self.initial_sparsity + rise * self._shape(progress)

    def pruning_steps(self: Any) -> range:
        return range(self.start_step, self.end_step, self.frequency or self.end_step)


@dataclass(frozen=True)
class GradualSchedule(_Ramp):
    """A straight line. It prunes every `frequency` steps (with 0, at the start) and at the end."""

    kind = "gradual"
    initial_sparsity: float = 0.0
    final_sparsity: float = 0.5
    frequency: int = 1

    @staticmethod
    def _shape(progress: float) -> float:
        return progress


@dataclass(frozen=True)
class CubicSchedule(_Ramp):
    """Fast while many weights are redundant, then slow: 1 − (1 − progress)³ of the way."""

    kind = "cubic"
    final_sparsity: float = 0.5
    initial_sparsity: float = 0.0
    frequency: int = 1

    @staticmethod
    def _shape(progress: float) -> float:
        return 1 - (1 - progress) ** 3


_SCHEDULES: tuple[type[Schedule], ...] = (OneShotSchedule, GradualSchedule, CubicSchedule)
