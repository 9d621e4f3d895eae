"""From what the user asked for to the token ids that a model is calibrated on."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bitwright.errors import BitwrightError, naming
from bitwright.models.config import C4, SELF, CalibrationConfig
from bitwright.models.sampling import sample
from bitwright.models.streamed import StreamedModel
from bitwright.models.texts import c4_path, read_tokens, start_tokens, windows
from bitwright.paths import as_path

_USUAL_LENGTH = 512
_LONGEST_FOR_LEARNED_POSITIONS = 1024
_TEXT_READ_PER_TEXT_USED = 8


def settle(model: StreamedModel, request: Any) -> tuple[CalibrationConfig, list[str]]:
    """The config for True, a data set, a dict of some fields or a config; and notes on it."""
    if isinstance(request, CalibrationConfig):
        config = request
    else:
        # Learned positions that calibration never sees would be rounded without care.
        has_position_table = sum(isinstance(m, torch.nn.Embedding) for m in model.ends) > 1
        length = _LONGEST_FOR_LEARNED_POSITIONS if has_position_table else _USUAL_LENGTH
        length = min(length, model.context or length)
        given = {} if request is True else request
        given = given if isinstance(given, Mapping) else {"dataset": given}
        config = CalibrationConfig.tuned(model.widest_input, length, given)
    if not model.context or config.sequence_length <= model.context:
        return config, []
    note = f"sequences of {config.sequence_length} were cut to the context of {model.context}"
    return replace(config, sequence_length=model.context), [note]


def calibration_batches(
    model: StreamedModel,
    config: CalibrationConfig,
    on_sampled: Callable[[int], None] = lambda _: None,
) -> list[Tensor]:
    ids = sample(model, config, on_sampled) if config.dataset == SELF else _chosen(model, config)
    return list(torch.from_numpy(ids).split(config.batch_size))


def sequences_of(model: StreamedModel, path: Path, count: int, length: int, least: int) -> Any:
    """Up to `count` of the file's first sequences, each begun as the model expects."""
    tokens = read_tokens(path, model.tokenizer, count * length)
    start = start_tokens(model.tokenizer)
    with naming(str(path)):
        ids = windows(np.append(start, tokens).astype(np.int64), least, length)[:count]
        ids[:, : len(start)] = start
        return _in_vocabulary(ids, model)


def _chosen(model: StreamedModel, config: CalibrationConfig) -> np.ndarray:
    count, length = config.num_samples, config.sequence_length
    if isinstance(config.dataset, str):
        path = c4_path() if config.dataset == C4 else as_path(config.dataset)
        ids = sequences_of(model, path, _TEXT_READ_PER_TEXT_USED * count, length, least=count)
    else:
        with naming(config.source):
            tokens = np.concatenate(config.dataset).astype(np.int64)
            ids = _in_vocabulary(windows(tokens, count, length), model)
    return ids[np.sort(np.random.default_rng(config.seed).permutation(len(ids))[:count])]


def _in_vocabulary(ids: np.ndarray, model: StreamedModel) -> np.ndarray:
    if (unknown := ids[(ids < 0) | (ids >= model.vocabulary_size)]).size:
        raise BitwrightError(
            f"token {unknown[0]} is outside the model's vocabulary of {model.vocabulary_size:,}"
        )
    return ids
