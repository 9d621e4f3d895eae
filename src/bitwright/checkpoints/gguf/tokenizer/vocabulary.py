"""What the readers of the several tokenizer files have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bitwright.errors import CheckpointError
from bitwright.settings_files import parse_json_object

Json = Mapping[str, Any]


@dataclass(frozen=True)
class Vocabulary:
    #: Tokens by id.
    texts: Mapping[int, str]
    #: llama.cpp's name for how byte-level BPE splits text into words; None for SentencePiece.
    pre_tokenizer: str | None = None
    #: Byte-level BPE's pairs, in order, each with a space between its halves.
    merges: Sequence[str] = ()
    #: SentencePiece merges first whichever pair makes the token with the highest score.
    scores: Mapping[int, float] = field(default_factory=dict)
    #: The `gguf.TokenType` of each token that is not normal.
    types: Mapping[int, int] = field(default_factory=dict)
    #: Tokens that are matched whole, before all else, as tokenizer.json describes them.
    added: Mapping[int, Json] = field(default_factory=dict)
    add_space_prefix: bool = False
    #: The ids put around every text, as "bos" and "eos"; None if tokenizer_config.json decides.
    frame: Mapping[str, int] | None = None


def json_file(files: Mapping[str, bytes], name: str) -> dict[str, Any]:
    """The contents of one of a model's side files; empty if it has none of that name."""
    return parse_json_object(files[name], name) if name in files else {}


def text_file(files: Mapping[str, bytes], name: str) -> str:
    try:
        return files[name].decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise CheckpointError(f"{name} is not UTF-8 text") from None
