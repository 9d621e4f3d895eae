"""Reading tokenizer.json, SentencePiece's tokenizer.model, or vocab.json with merges.txt."""

import re
from collections.abc import Mapping
from dataclasses import replace

from gguf import TokenType

from bitwright.checkpoints.gguf.architectures import Unconvertible
from bitwright.checkpoints.gguf.tokenizer.pre_tokenizers import name_pre_tokenizer, steps_of
from bitwright.checkpoints.gguf.tokenizer.vocabulary import Json, Vocabulary, json_file, text_file
from bitwright.errors import CheckpointError

_SPACE = "▁"
_REPLACE_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
_PREPEND_SPACE = {"type": "Prepend", "prepend": _SPACE}
_PRE_TOKENIZER_OF_CLASS = {"gpt2": "gpt-2", "qwen2": "qwen2", "qwen3": "qwen2"}


def read_vocabulary(files: Mapping[str, bytes], settings: Json, model_type: str) -> Vocabulary:
    """From the files that transformers would choose. `settings` is tokenizer_config.json."""
    if "tokenizer.json" in files:
        return _from_tokenizer_json(json_file(files, "tokenizer.json"))
    if "tokenizer.model" in files:
        return _from_sentencepiece(files["tokenizer.model"], settings)
    if "vocab.json" in files and "merges.txt" in files:
        return _from_merges_txt(files, settings, model_type)
    raise Unconvertible("there is no tokenizer.json, tokenizer.model or vocab.json with merges.txt")


def _from_tokenizer_json(tokenizer: Json) -> Vocabulary:
    model = tokenizer["model"]
    if model.get("type", "BPE") != "BPE" or "merges" not in model:
        raise Unconvertible(f"the tokenizer is {model.get('type', 'of another kind')}, not BPE")
    for key in ("continuing_subword_prefix", "end_of_word_suffix", "dropout"):
        if model.get(key):
            raise Unconvertible(f"llama.cpp cannot tokenize with {key}={model[key]!r}")
    normalizers = steps_of(tokenizer.get("normalizer"))
    splits = steps_of(tokenizer.get("pre_tokenizer"))
    is_byte_level = splits and splits[-1]["type"] == "ByteLevel"
    return replace(
        (_byte_level if is_byte_level else _byte_fallback)(model, normalizers, splits),
        added={token["id"]: token for token in tokenizer.get("added_tokens", ())},
        frame=_frame(steps_of(tokenizer.get("post_processor"))),
    )


def _byte_level(model: Json, normalizers: list[Json], splits: list[Json]) -> Vocabulary:
    for step in normalizers:
        # Qwen's NFC leaves text as people type it unchanged. llama.cpp applies no normalizer.
        if step["type"] != "NFC":
            raise Unconvertible(f"llama.cpp cannot apply the tokenizer's {step['type']} normalizer")
    name = name_pre_tokenizer(splits, bool(model.get("ignore_merges")))
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]]
    return Vocabulary(_by_id(model["vocab"]), name, merges)


def _byte_fallback(model: Json, normalizers: list[Json], splits: list[Json]) -> Vocabulary:
    """SentencePiece as transformers rewrites it, with merges in the order of the scores."""
    match splits:
        case [] if normalizers in ([_REPLACE_SPACES], [_PREPEND_SPACE, _REPLACE_SPACES]):
            prefix = _PREPEND_SPACE in normalizers
        case [{"type": "Metaspace", "replacement": "▁", "split": False} as step] if not normalizers:
            prefix = step.get("prepend_scheme") != "never" and step.get("add_prefix_space", True)
        case _:
            raise Unconvertible("the tokenizer is neither byte-level BPE nor Llama's SentencePiece")
    ids = model["vocab"]
    byte_ids = [ids.get(f"<0x{byte:02X}>") for byte in range(256)]
    if not model.get("byte_fallback") or None in byte_ids or model.get("ignore_merges"):
        raise Unconvertible("llama.cpp's SentencePiece needs plain merges and byte fallback")
    scores: dict[int, float] = {}
    for rank, pair in enumerate(model["merges"]):
        joined = pair.replace(" ", "", 1) if isinstance(pair, str) else "".join(pair)
        scores.setdefault(ids[joined], -1.0 - rank)
    types: dict[int, int] = dict.fromkeys(byte_ids, TokenType.BYTE)
    if model.get("unk_token") in ids:
        types[ids[model["unk_token"]]] = TokenType.UNKNOWN
    return Vocabulary(_by_id(ids), scores=scores, types=types, add_space_prefix=bool(prefix))


def _frame(processors: list[Json]) -> dict[str, int]:
    frame: dict[str, int] = {}
    for processor in processors:
        if processor["type"] == "ByteLevel":  # it only trims offsets
            continue
        if processor["type"] != "TemplateProcessing":
            raise Unconvertible(f"llama.cpp cannot apply the tokenizer's {processor['type']}")
        side = "bos"
        for item in processor["single"]:
            if "Sequence" in item:
                side = "eos"
                continue
            for token_id in processor["special_tokens"][item["SpecialToken"]["id"]]["ids"]:
                if side in frame:
                    raise Unconvertible("llama.cpp adds at most one token at each end of a text")
                frame[side] = token_id
    return frame


def _from_sentencepiece(content: bytes, settings: Json) -> Vocabulary:
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    try:
        model = vars(sentencepiece_model_pb2)["ModelProto"].FromString(content)
    except DecodeError:
        raise CheckpointError("tokenizer.model is damaged, or not a SentencePiece model") from None
    trainer, normalizer = model.trainer_spec, model.normalizer_spec
    obstacles = {
        "is not BPE": trainer.model_type != trainer.BPE,
        "has no byte fallback": not trainer.byte_fallback,
        "normalizes text": normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces,
        "puts spaces last": trainer.treat_whitespace_as_suffix,
    }
    if found := [obstacle for obstacle, holds in obstacles.items() if holds]:
        raise Unconvertible(f"the SentencePiece model {' and '.join(found)}")
    prefix = settings.get("add_prefix_space")
    pieces = dict(enumerate(model.pieces))
    return Vocabulary(
        {index: piece.piece for index, piece in pieces.items()},
        scores={index: piece.score for index, piece in pieces.items()},
        # GGUF took its numbers for token types from SentencePiece.
        types={index: p.type for index, p in pieces.items() if p.type != TokenType.NORMAL},
        add_space_prefix=bool(normalizer.add_dummy_prefix if prefix is None else prefix),
    )


def _from_merges_txt(files: Mapping[str, bytes], settings: Json, model_type: str) -> Vocabulary:
    """These files leave the splitting of text to the tokenizer's class."""
    family = re.sub(r"Tokenizer(Fast)?$", "", settings.get("tokenizer_class") or model_type).lower()
    if family not in _PRE_TOKENIZER_OF_CLASS or settings.get("add_prefix_space"):
        raise Unconvertible("without tokenizer.json, we cannot tell how this tokenizer splits text")
    lines = text_file(files, "merges.txt").splitlines()
    merges = [line.strip() for line in lines if line.strip() and not line.startswith("#version")]
    if any(merge.count(" ") != 1 for merge in merges):
        raise CheckpointError("merges.txt must have two tokens on each line")
    return Vocabulary(
        _by_id(json_file(files, "vocab.json")), _PRE_TOKENIZER_OF_CLASS[family], merges
    )


def _by_id(ids: Mapping[str, int]) -> dict[int, str]:
    texts = dict(zip(ids.values(), ids, strict=True))
    if len(texts) != len(ids):
        raise Unconvertible("the tokenizer gives one id to several tokens")
    return texts
