"""Encoding from the weights alone, in this process or on workers."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from operator import attrgetter

from bitwright.analysis.workers import Workers
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor
from bitwright.pipeline.encoding import Encoder, Slabs, encode
from bitwright.pipeline.importance import EstimatedImportance


@contextmanager
def encoder_without_data(
    checkpoint: Checkpoint,
    tensors: Sequence[PlannedTensor],
    estimates_importance: bool,
    executor: Executor | None = None,
) -> Iterator[Encoder]:
    """An encoder that must be asked for `tensors` in order."""
    importance = EstimatedImportance(checkpoint)
    weighted = importance.weighted if estimates_importance else lambda planned: planned
    if executor is None:
        yield lambda planned: encode(weighted(planned))
        return
    workers, sent = Workers(executor, checkpoint), list(filter(_is_sent, tensors))
    if estimates_importance:
        importance.read_ahead(sent, workers)
    with closing(workers.map(_encode_whole, map(weighted, sent), attrgetter("nbytes"))) as results:
        names = (planned.name for planned in sent)

        def encoder(planned: PlannedTensor) -> Slabs:
            if not _is_sent(planned):
                return encode(planned)
            if planned.name != next(names):
                raise RuntimeError(f"{planned.name} was asked for out of order")
            return next(results)

        yield encoder


def _is_sent(planned: PlannedTensor) -> bool:
    """Converting between float types costs less than sending the result would."""
    return planned.format is not None and planned.format.plain_dtype is None


def _encode_whole(planned: PlannedTensor) -> Slabs:
    return list(encode(planned))
