"""Sequences of tokens from text files, JSON, C4 or ids."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from bitwright.errors import BitwrightError, naming

C4_REPOSITORY, C4_FILE = "allenai/c4", "en/c4-train.00000-of-01024.json.gz"
LONGEST_RECORD = 1 << 26
_CHARACTERS_AT_ONCE = 1 << 18


def start_tokens(tokenizer: Any) -> list[int]:
    """The beginning-of-text token, if the tokenizer puts one before every text."""
    return [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]


def read_tokens(path: Path, tokenizer: Any, enough: int) -> np.ndarray:
    """The file's tokens, of which no more than about `enough` are read."""
    suffixes = path.name.lower().removesuffix(".gz")
    is_json = suffixes.endswith((".jsonl", ".ndjson", ".json"))
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    tokens: list[int] = []
    with naming(str(path)), opener(path, "rt", encoding="utf-8-sig") as file:
        try:
            for text in _records(file, tokenizer) if is_json else _passages(file):
                if "\0" in text and not is_json:
                    raise BitwrightError("is not UTF-8 text: it holds zero bytes")
                tokens += tokenizer.encode(text, add_special_tokens=False, verbose=False)
                if len(tokens) >= enough:
                    break
        except (UnicodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise BitwrightError(f"is not readable as UTF-8 text ({error})") from None
    return np.array(tokens, np.int64)


def windows(tokens: np.ndarray, count: int, length: int) -> np.ndarray:
    """All the whole sequences in `tokens`, which must be at least `count`."""
    if len(tokens) < count * length:
        raise BitwrightError(
            f"has {len(tokens):,} tokens, and {count} × {length} = {count * length:,} are needed "
            f"(about {4 * count * length:,} characters); give more text, or ask for fewer "
            "or shorter samples"
        )
    return tokens[: len(tokens) // length * length].reshape(-1, length)


def c4_path() -> Path:
    """The first shard of C4's English training set, downloaded once."""
    from huggingface_hub import hf_hub_download

    def fetch(offline: bool) -> Path:
        return Path(
            hf_hub_download(C4_REPOSITORY, C4_FILE, repo_type="dataset", local_files_only=offline)
        )

    with suppress(OSError):
        return fetch(offline=True)
    try:
        return fetch(offline=False)
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        raise BitwrightError(
            f"the hub did not supply {C4_REPOSITORY} ({type(error).__name__}); "
            "calibrate on a file, or on the model's own samples"
        ) from error


def _passages(file: TextIO) -> Iterator[str]:
    while text := file.read(_CHARACTERS_AT_ONCE):
        yield text + file.readline(_CHARACTERS_AT_ONCE)


def _records(file: TextIO, tokenizer: Any) -> Iterator[str]:
    for place, record in _json_values(file):
        with naming(place):
            yield _text_of(record, tokenizer)


def _json_values(file: TextIO) -> Iterator[tuple[str, Any]]:
    """Those of JSON Lines, or of one array, each with its place for messages."""
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_RECORD + 1), ""), 1):
        if line.lstrip().startswith("["):
            array = _parsed(line + file.read(LONGEST_RECORD + 1), "the array", number)
            yield from ((f"item {index}", value) for index, value in enumerate(array, 1))
        elif line.strip():
            yield f"line {number}", _parsed(line, f"line {number}", number)


def _parsed(text: str, subject: str, first_line: int) -> Any:
    if len(text) > LONGEST_RECORD:
        raise BitwrightError(
            f"{subject} is over {LONGEST_RECORD:,} characters; give shorter values, one a line"
        )
    try:
        return json.loads(text.rstrip("\n"))
    except json.JSONDecodeError as error:
        cause = f"{error.msg}: line {first_line + error.lineno - 1} column {error.colno}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise BitwrightError(f"{subject} is not one JSON value ({cause})")


def _text_of(record: Any, tokenizer: Any) -> str:
    match record:
        case str(text) | {"text": str(text)} | {"content": str(text)}:
            # JSON can spell half a surrogate pair, which no tokenizer takes.
            return text.encode(errors="replace").decode() + "\n\n"
        case {"messages": [_, *_] as chat} if all(map(_is_message, chat)):
            if tokenizer.chat_template:
                return tokenizer.apply_chat_template(chat, tokenize=False)
            return "".join(_text_of(message, tokenizer) for message in chat)
    raise BitwrightError('needs a "text", or "messages" that each have a "role" and a "content"')


def _is_message(message: Any) -> bool:
    keys = "role", "content"
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in keys)
