"""What every calibrated job starts with: a model, its tokens, a workspace and a progress count."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from torch import Tensor

from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.models.config import SELF, CalibrationConfig
from bitwright.models.recipe import Recipe
from bitwright.models.sensitivity import Sensitivities, measure_sensitivities
from bitwright.models.streamed import StreamedModel
from bitwright.models.tokens import calibration_batches
from bitwright.models.two_streams import Solver, TwoStreams
from bitwright.models.workspace import Workspace
from bitwright.threads import get_threads

# The relative times of taking one token through one block, for an even progress bar.
_SAMPLING_COST, _EACH_WAY_COST, _TWO_STREAMS_COST = 2, 2, 3
# Idle BLAS threads spin, which slows torch by more than they gain on small matrices.
_WIDEST_FOR_ONE_BLAS_THREAD = 4096


@dataclass(frozen=True, eq=False)
class Calibration:
    model: StreamedModel
    batches: list[Tensor]
    recipe: Recipe
    workspace: Workspace
    #: None if the recipe has no backward pass.
    sensitivities: Sensitivities | None
    _counter: WeightCounter

    @classmethod
    @contextmanager
    def start(
        cls,
        model: StreamedModel,
        config: CalibrationConfig,
        output: Path,
        job: str,
        recipe: Recipe,
        progress: Progress | None = None,
    ) -> Iterator["Calibration"]:
        """Sample or read the tokens, and measure sensitivities. Write `output` inside the block.

        An interrupted run goes on if the model, tokens, recipe and description `job` are the same.
        """
        depth, length = len(model.blocks), config.sequence_length
        backward = min(-(-recipe.backward_tokens // length), config.num_samples)
        sampling = _SAMPLING_COST * depth
        per_token = _TWO_STREAMS_COST * depth + (sampling if config.dataset == SELF else 0)
        each_way = _EACH_WAY_COST * backward * length
        counter = WeightCounter(per_token * config.num_tokens + 2 * depth * each_way, progress)
        batches = calibration_batches(model, config, lambda n: counter.advance(sampling * n))
        key = hashlib.sha256(repr((model.fingerprint, config, job, recipe)).encode())
        for ids in batches:
            key.update(ids.numpy().tobytes())
        with Workspace.beside(output, key.hexdigest()[:32]) as workspace:
            sensitivities = None
            if backward:
                some = _first_sequences(batches, backward)
                sensitivities = measure_sensitivities(
                    model, some, workspace, config.seed, lambda: counter.advance(each_way)
                )
            yield cls(model, batches, recipe, workspace, sensitivities, counter)

    def replace_layers(
        self,
        names: Collection[str],
        solve: Solver,
        new_tables: Iterable[tuple[str, np.ndarray]] = (),
        dropped: Collection[int] = (),
    ) -> None:
        """Hand `solve` the linear layers with these weight names, in order. See `TwoStreams`."""
        cost = _TWO_STREAMS_COST * sum(ids.numel() for ids in self.batches)
        run = TwoStreams(
            self.model, names, solve, self.workspace, self.recipe, self.sensitivities, dropped
        )
        import_module("scipy.linalg")  # Its own copy of BLAS must be loaded to be limited.
        is_small = self.model.widest_input <= _WIDEST_FOR_ONE_BLAS_THREAD
        with threadpool_limits(1 if is_small else get_threads(), "blas"):
            run.run(self.batches, new_tables, lambda: self._counter.advance(cost))


def _first_sequences(batches: list[Tensor], count: int) -> list[Tensor]:
    size = len(batches[0])
    return [ids[: count - top] for ids, top in zip(batches, range(0, count, size), strict=False)]
