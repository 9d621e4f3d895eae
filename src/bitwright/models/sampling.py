"""Calibration text that the model writes itself."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from bitwright.atomic import atomic_file
from bitwright.errors import BitwrightError
from bitwright.models.config import CalibrationConfig
from bitwright.models.openings import opening
from bitwright.models.streamed import StreamedModel
from bitwright.models.texts import start_tokens
from bitwright.sizes import size_text

_VERSION = 2
_MOST_SEQUENCES = 128
_LEAST_CACHE_BYTES = 3 << 30


def sample(
    model: StreamedModel, config: CalibrationConfig, on_tokens: Callable[[int], None]
) -> np.ndarray:
    """Seeded, and cached on disk a batch at a time. The whole model must fit in memory."""
    shape = config.num_samples, config.sequence_length
    ids, are_chats = _prompts(model, *shape, config.seed)
    luck = np.random.default_rng([config.seed, 1]).random(shape)
    weights, per_sequence = _memory_needs(model, config.sequence_length)
    most = np.clip(max(_LEAST_CACHE_BYTES, weights // 2) // per_sequence, 1, _MOST_SEQUENCES)
    for rows in np.array_split(np.arange(len(ids)), -(-len(ids) // most)):
        key = hashlib.sha256(model.fingerprint.encode() + ids[rows].data + luck[rows].data)
        path = _cache_folder() / f"samples-{_VERSION}-{key.hexdigest()[:32]}.npy"
        with suppress(OSError, ValueError, EOFError):
            ids[rows] = np.load(path)
            on_tokens(ids[rows].size)
            continue
        _require_memory(model, weights + len(rows) * per_sequence)
        with model.loaded(model.network.modules()):
            ids[rows] = _complete(model, ids[rows], are_chats[rows], luck[rows], on_tokens)
        # A home that cannot be written costs only time.
        with suppress(OSError), atomic_file(path) as staged, staged.open("wb") as file:
            np.save(file, ids[rows].astype(np.int32))
    return ids


def draw(chances: Tensor, luck: np.ndarray) -> Tensor:
    """An index from each row of probabilities, given a number from [0, 1) for each."""
    totals = chances.cumsum(-1)
    thresholds = torch.tensor(luck, dtype=totals.dtype, device=totals.device) * totals[:, -1]
    return torch.searchsorted(totals, thresholds[:, None])[:, 0].clamp(max=totals.shape[1] - 1)


def _prompts(
    model: StreamedModel, count: int, length: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Token ids, with -1 wherever the model is to choose; and which rows are chats."""
    tokenizer, random = model.tokenizer, np.random.default_rng(seed)
    known = np.arange(min(len(tokenizer), model.vocabulary_size))
    firsts = random.choice(np.setdiff1d(known, tokenizer.all_special_ids), count)
    start = start_tokens(tokenizer)
    ids, are_chats = np.full((count, length), -1), np.zeros(count, bool)
    for number, row in enumerate(ids):
        text, are_chats[number] = opening(number, tokenizer)
        prompt = tokenizer.encode(text, add_special_tokens=False)
        if not are_chats[number]:
            prompt = [*start, firsts[number], *prompt]
        prompt = [token for token in prompt if token < len(known)][: max(length // 2, 1)]
        row[: len(prompt)] = prompt
    return ids, are_chats


def _complete(
    model: StreamedModel,
    prompts: np.ndarray,
    are_chats: np.ndarray,
    luck: np.ndarray,
    on_tokens: Callable[[int], None],
) -> np.ndarray:
    ids = torch.tensor(prompts, device=model.device)
    count, length = ids.shape
    cache = DynamicCache(config=model.config)
    cache.layers = [
        _ReservedLayer(length) if type(layer) is DynamicLayer else layer for layer in cache.layers
    ]
    barred = _barred(model, are_chats)
    on_tokens(count)
    for at in range(1, length):
        logits = model.network(ids[:, at - 1 : at], cache=cache, use_cache=True).logits[:, -1]
        logits[barred] = -torch.inf
        chosen = draw(logits.softmax(-1, dtype=torch.float32), luck[:, at])
        ids[:, at] = torch.where(ids[:, at] < 0, chosen, ids[:, at])
        on_tokens(count)
    return ids.cpu().numpy()


def _barred(model: StreamedModel, are_chats: np.ndarray) -> tuple[Tensor, Tensor]:
    """Rows and tokens. Given the chance, a chat model ends any document, and starts to chat."""
    tokenizer = model.tokenizer
    added = tokenizer.added_tokens_decoder.items() if tokenizer.chat_template else ()
    special = [at for at, token in added if token.special and at < model.vocabulary_size]
    return torch.from_numpy(~are_chats).nonzero(), torch.tensor(special, dtype=torch.long)


class _ReservedLayer(DynamicLayer):
    """Keys and values that grow in place. The standard layer copies them all for every token."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self._length = length
        self._room: list[Tensor] = []

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        stop = start + keys.shape[2]
        if not self._room:
            self.lazy_initialization(keys, values)
            shapes = [(*t.shape[:2], self._length, t.shape[3]) for t in (keys, values)]
            self._room = [values.new_empty(shape) for shape in shapes]
        for room, new in zip(self._room, (keys, values), strict=True):
            room[:, :, start:stop] = new
        self.keys, self.values = (room[:, :, :stop] for room in self._room)
        return self.keys, self.values


def _memory_needs(model: StreamedModel, length: int) -> tuple[int, int]:
    """Bytes of weights, and of keys and values for one sequence."""
    config, itemsize = model.config, model.dtype.itemsize
    heads = getattr(config, "num_attention_heads", 1)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    width = (getattr(config, "num_key_value_heads", None) or heads) * head_size
    per_sequence = 2 * len(model.blocks) * length * width * itemsize
    return model.checkpoint.num_parameters * itemsize, per_sequence


def _require_memory(model: StreamedModel, needed: int) -> None:
    if model.device.type == "cuda":
        free = torch.cuda.mem_get_info(model.device)[0]
    else:
        free = psutil.virtual_memory().available
    if needed > free:
        raise BitwrightError(
            f"sampling from {model.checkpoint.name} holds the whole model, and needs about "
            f"{size_text(needed)} where {size_text(free)} is free; give a text, as in "
            "--calibrate FILE, which needs one block at a time"
        )


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "bitwright").expanduser()
