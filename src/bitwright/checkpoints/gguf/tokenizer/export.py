"""Assembling the tokenizer's keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gguf import Keys, TokenType

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.gguf.architectures import Unconvertible
from bitwright.checkpoints.gguf.metadata import Metadata
from bitwright.checkpoints.gguf.tokenizer import chat, special_tokens
from bitwright.checkpoints.gguf.tokenizer.sources import read_vocabulary
from bitwright.checkpoints.gguf.tokenizer.vocabulary import Json, Vocabulary, json_file
from bitwright.checkpoints.side_files import side_files
from bitwright.errors import BitwrightError, CheckpointError

_NEVER_MERGED = -1e9


def tokenizer_metadata(checkpoint: Checkpoint, size: int) -> Metadata:
    """The keys for a model whose embedding has `size` rows."""
    try:
        return Metadata(_values(checkpoint, size))
    except BitwrightError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise CheckpointError(f"the tokenizer's files are malformed ({cause})") from None


def _values(checkpoint: Checkpoint, size: int) -> dict[str, Any]:
    files, config = side_files(checkpoint), checkpoint.config
    older = json_file(files, "special_tokens_map.json")
    settings = older | json_file(files, "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= older
    generation = json_file(files, "generation_config.json")
    vocabulary = read_vocabulary(files, settings, config["model_type"])
    templates = chat.read_templates(files, settings)
    # A token that was added without a row in the embedding can be run by no program.
    added = special_tokens.added_tokens(vocabulary, files, settings)
    added = {index: token for index, token in added.items() if index < size}

    texts = _texts(vocabulary, added, size)
    ids = dict(zip(texts, range(size), strict=True))
    if len(ids) != size:
        repeated = next(text for index, text in enumerate(texts) if ids[text] != index)
        raise Unconvertible(f"llama.cpp cannot load a vocabulary that has {repeated!r} twice")
    for index in special_tokens.named_tokens(settings, ids).values():
        added[index] = {**added.get(index, {"content": texts[index]}), "special": True}
    _require_plain_matching(added, "".join(templates.values()))
    return {
        **_algorithm(vocabulary, size),
        Keys.Tokenizer.LIST: texts,
        Keys.Tokenizer.TOKEN_TYPE: _types(vocabulary, added, size),
        **special_tokens.role_metadata(vocabulary, ids, settings, config, generation),
        **chat.template_metadata(templates),
        **chat.sampling_metadata(generation),
    }


def _texts(vocabulary: Vocabulary, added: Mapping[int, Json], size: int) -> list[str]:
    texts = {**vocabulary.texts, **{index: token["content"] for index, token in added.items()}}
    if min(texts) < 0 or max(texts) >= size:
        raise CheckpointError(
            f"the tokenizer has ids from {min(texts):,} to {max(texts):,}, "
            f"but the embedding has {size:,} rows"
        )
    return [texts.get(index) or f"[PAD{index}]" for index in range(size)]


def _types(vocabulary: Vocabulary, added: Mapping[int, Json], size: int) -> np.ndarray:
    types = np.full(size, TokenType.UNUSED, np.int32)
    types[list(vocabulary.texts)] = TokenType.NORMAL
    types[list(vocabulary.types)] = list(vocabulary.types.values())
    for index, token in added.items():
        # Markers such as Qwen's <|fim_prefix|> are not declared special, but are never to be shown.
        is_marker = token["content"].startswith("<|") and token["content"].endswith("|>")
        if types[index] not in (TokenType.UNKNOWN, TokenType.BYTE):
            is_control = token.get("special") or is_marker
            types[index] = TokenType.CONTROL if is_control else TokenType.USER_DEFINED
    return types


def _algorithm(vocabulary: Vocabulary, size: int) -> dict[str, Any]:
    keys = Keys.Tokenizer
    if name := vocabulary.pre_tokenizer:
        return {keys.MODEL: "gpt2", keys.PRE: name, keys.MERGES: list(vocabulary.merges)}
    scores = np.full(size, _NEVER_MERGED, np.float32)
    scores[list(vocabulary.scores)] = list(vocabulary.scores.values())
    return {
        keys.MODEL: "llama",
        keys.PRE: "default",
        keys.SCORES: scores,
        keys.ADD_PREFIX: vocabulary.add_space_prefix,
    }


def _require_plain_matching(added: Mapping[int, Json], templates: str) -> None:
    """GGUF cannot say that a token swallows spaces, which matters if prompts can contain it."""
    for token in added.values():
        if not token.get("special") or token["content"] in templates:
            for option in ("lstrip", "rstrip", "single_word"):
                if token.get(option):
                    raise Unconvertible(f"GGUF cannot say that {token['content']!r} has {option}")
