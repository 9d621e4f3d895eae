"""Starting work that runs the model. torch loads only then."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bitwright.analysis.progress import Progress
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container
from bitwright.errors import FormatError
from bitwright.models import require_extra
from bitwright.models.config import CalibrationConfig
from bitwright.models.recipe import DEFAULT_RECIPE, Recipe
from bitwright.pipeline.measured import takes_feedback, with_outcomes
from bitwright.pipeline.outputs import require_writable
from bitwright.pipeline.report import CompressionReport
from bitwright.pipeline.writing import write_output

if TYPE_CHECKING:
    from bitwright.models.streamed import StreamedModel


def asks_to_calibrate(calibrate: Any) -> bool:
    """It may be an array of token ids, which has no truth value."""
    return calibrate is not None and calibrate is not False


def ready_to_run(
    checkpoint: Checkpoint, calibrate: Any, device: str | None
) -> tuple["StreamedModel", CalibrationConfig, list[str]]:
    """The model, what to calibrate it on, and notes on that."""
    require_extra()
    from bitwright.models.streamed import StreamedModel
    from bitwright.models.tokens import settle

    model = StreamedModel(checkpoint, device)
    return model, *settle(model, calibrate)


def write_calibrated(
    checkpoint: Checkpoint,
    container: Container,
    path: Path,
    calibrate: Any = True,
    device: str | None = None,
    progress: Progress | None = None,
    recipe: Recipe = DEFAULT_RECIPE,
) -> CompressionReport:
    require_writable(container)
    started = time.perf_counter()
    model, config, notes = ready_to_run(checkpoint, calibrate, device)
    from bitwright.models.calibration import Calibration
    from bitwright.pipeline.calibrated import CalibratedEncoder

    if not any(map(takes_feedback, container.tensors)):
        raise FormatError(f"{container.format_name} leaves nothing to calibrate")
    job = repr([(planned.source.name, planned.format) for planned in container.tensors])
    with Calibration.start(model, config, path, job, recipe, progress) as calibration:
        encoder = CalibratedEncoder(calibration, container.tensors)
        encoder.solve()
        report = write_output(checkpoint, container, encoder)
        report = with_outcomes(report, map(encoder.outcome, container.tensors))
    seconds = time.perf_counter() - started
    return replace(report, seconds=seconds, calibration=config, notes=tuple(notes))
