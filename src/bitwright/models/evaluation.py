"""How far a changed model's predictions lie from the float model's, on a text."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bitwright.analysis.progress import Progress, WeightCounter
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.gguf.reversal import as_transformers
from bitwright.checkpoints.opening import Model, open_checkpoint, require_readable_weights
from bitwright.checkpoints.side_files import with_folder
from bitwright.errors import BitwrightError, CheckpointError, naming
from bitwright.models.config import CalibrationConfig
from bitwright.models.scores import Evaluation, Scores
from bitwright.models.streamed import StreamedModel
from bitwright.models.streams import Stream, advance, embedded
from bitwright.models.tokens import sequences_of
from bitwright.models.workspace import Workspace
from bitwright.paths import as_path

_TOKENS_IN_A_BATCH = 1024
_LOGITS_AT_ONCE = 1 << 23


def evaluate(
    model: Model,
    quantized: Model | Iterable[Model],
    text: str | os.PathLike[str],
    *,
    sequences: int = 16,
    sequence_length: int = 512,
    device: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score the second half of each of the text's first `sequences`, as llama-perplexity does.

    Weights are decoded, and run in float32 one block at a time.
    """
    if sequences < 1 or sequence_length < 4:
        raise BitwrightError("evaluation needs at least one sequence, of at least 4 tokens")
    CalibrationConfig(sequences, sequence_length)  # the same limits
    others = [quantized] if isinstance(quantized, str | Path | Checkpoint) else list(quantized)
    with with_folder(open_checkpoint(model)) as checkpoint, Workspace.temporary() as workspace:
        opened = [checkpoint, *map(open_checkpoint, others)]
        reference, *changed = (_runnable(each, checkpoint, device) for each in opened)
        length = min(sequence_length, reference.context or sequence_length)
        ids = sequences_of(reference, as_path(text), sequences, length, least=1)
        batches = torch.from_numpy(ids).split(max(_TOKENS_IN_A_BATCH // length, 1))
        counter = WeightCounter(sum(len(m.blocks) for m in [reference, *changed]), progress)
        expected = _last_hidden(reference, batches, workspace, counter)
        sums = [
            _compare(reference, expected, m, _last_hidden(m, batches, workspace, counter), ids)
            for m in changed
        ] or [_compare(reference, expected, reference, expected, ids)]
    perfect = np.zeros(len(ids)), np.ones(len(ids))
    return Evaluation(
        text=str(text),
        sequence_length=length,
        reference=Scores(checkpoint.name, checkpoint.nbytes, sums[0][0], *perfect),
        results=tuple(
            Scores(each.name, each.nbytes, *rows[1:])
            for each, rows in zip(opened[1:], sums, strict=False)
        ),
    )


def _runnable(checkpoint: Checkpoint, original: Checkpoint, device: str | None) -> StreamedModel:
    require_readable_weights(checkpoint)
    if checkpoint is not original:
        if checkpoint.kind == "gguf":
            with naming(checkpoint.name):
                checkpoint = as_transformers(checkpoint, original)
        if "model_type" not in checkpoint.config:
            checkpoint = replace(checkpoint, config=original.config)
        if checkpoint.config.get("vocab_size") != original.config.get("vocab_size"):
            raise CheckpointError(f"{checkpoint.name}: its vocabulary is not {original.name}'s")
    return StreamedModel(checkpoint, device, exact=True)


def _last_hidden(
    model: StreamedModel, batches: Sequence[Tensor], workspace: Workspace, counter: WeightCounter
) -> Stream:
    with model.loaded(model.ends):
        stream = embedded(model, batches, workspace)
    for index, block in enumerate(model.blocks):
        with model.loaded(block.modules()):
            advance(model, index, stream)
        counter.advance(1)
    return stream


def _compare(
    reference: StreamedModel,
    expected: Stream,
    model: StreamedModel,
    actual: Stream,
    ids: np.ndarray,
) -> np.ndarray:
    """Means per sequence: the reference's loss, the model's, KL divergence, and agreement."""
    length = ids.shape[1]
    positions = torch.arange(length // 2, length - 1)
    sums = np.zeros((len(ids), 4))
    with reference.loaded(reference.ends), model.loaded(model.ends):
        outputs = map(chain.from_iterable, (expected, actual))
        for total, tokens, theirs, ours in zip(sums, torch.from_numpy(ids), *outputs, strict=True):
            for at in positions.split(max(_LOGITS_AT_ONCE // model.vocabulary_size, 1)):
                p = reference.logits(theirs[None, at])[0].log_softmax(-1)
                q = model.logits(ours[None, at])[0].log_softmax(-1)
                losses = [-each[range(len(at)), tokens[at + 1]] for each in (p, q)]
                measures = *losses, (p.exp() * (p - q)).sum(-1), p.argmax(-1) == q.argmax(-1)
                total[:] += [measure.sum().item() for measure in measures]
    return sums.T / len(positions)
