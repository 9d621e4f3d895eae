"""What every way of pruning a model is given: where to write, and how to run the model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bitwright.analysis.progress import Progress
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container, Request
from bitwright.pipeline.outputs import commonest_float, plan_output


@dataclass(frozen=True)
class PruningJob:
    path: Path
    request: Request
    calibrate: Any
    device: str | None
    progress: Progress | None

    def plan(self, checkpoint: Checkpoint, kept: Mapping[str, int] = {}) -> Container:
        """With no format, weights keep their types. `kept` is as in a `Request`."""
        request = replace(self.request, kept=kept)
        if request.format is None:
            tensors = [t for t in checkpoint.tensors.values() if t.role != "other"]
            tables = ("embedding",) if request.embedding_type else ()
            unchanged = {t.name: None for t in tensors if t.role not in tables}
            request = replace(request, format=commonest_float(tensors), formats=unchanged)
        return plan_output(checkpoint, self.path, request)
