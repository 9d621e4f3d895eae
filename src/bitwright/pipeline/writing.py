"""The one loop that encodes each tensor into its container, and reports on it."""

import time
from collections.abc import Iterator
from pathlib import Path

from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.analysis.results import TensorResult
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container, PlannedTensor
from bitwright.checkpoints.gguf import GgufContainer
from bitwright.checkpoints.tensor import Slab, naming_tensor
from bitwright.pipeline.encoding import Encoder, copied, encode, in_row_order
from bitwright.pipeline.report import CompressionReport
from bitwright.quantization import ErrorStats


def write_output(
    checkpoint: Checkpoint,
    container: Container,
    encoder: Encoder = encode,
    progress: Progress | None = None,
) -> CompressionReport:
    started = time.perf_counter()
    errors: dict[str, ErrorStats] = {}
    counter = WeightCounter(sum(planned.source.size for planned in container.tensors), progress)

    def encoded(planned: PlannedTensor) -> Iterator[Slab]:
        with naming_tensor(planned.source):
            if planned.format is None:
                yield copied(planned)
                counter.advance(planned.source.size)
                return
            errors[planned.name] = ErrorStats()
            for slab, error in encoder(planned):
                errors[planned.name] += error
                counter.advance(error.num_samples)
                yield slab

    def slabs_of(planned: PlannedTensor) -> Iterator[Slab]:
        slabs = encoded(planned)
        return slabs if planned.row_order is None else in_row_order(slabs, planned.row_order)

    paths = container.write(slabs_of)
    return _report(checkpoint, container, errors, paths, time.perf_counter() - started)


def dry_report(checkpoint: Checkpoint, container: Container) -> CompressionReport:
    return _report(checkpoint, container, {}, [], 0.0)


def _report(
    checkpoint: Checkpoint,
    container: Container,
    errors: dict[str, ErrorStats],
    paths: list[Path],
    seconds: float,
) -> CompressionReport:
    return CompressionReport(
        model=checkpoint.name,
        format=container.format_name,
        paths=tuple(paths),
        file_nbytes=container.nbytes,
        source_nbytes=checkpoint.nbytes,
        seconds=seconds,
        remarks=_remarks(container),
        tensors=tuple(TensorResult.of(p, errors.get(p.name)) for p in container.tensors),
    )


def _remarks(container: Container) -> tuple[str, ...]:
    if all(planned.source.role == "other" and not planned.format for planned in container.tensors):
        return ("Nothing was quantized: no tensor is a weight matrix of 16 bits or more",)
    return container.notes if isinstance(container, GgufContainer) else ()
