"""Recognising how a byte-level BPE splits text. llama.cpp knows each way by a name."""

from bitwright.checkpoints.gguf.architectures import Unconvertible
from bitwright.checkpoints.gguf.tokenizer.vocabulary import Json

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = (f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*")
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"
_SIGNS, _SIGNS_AND_SLASHES = r" ?[^\s\p{L}\p{N}]+[\r\n]*", r" ?[^\s\p{L}\p{N}]+[\r\n/]*"


def _or_spaces(*alternatives: str) -> str:
    return "|".join([*alternatives, r"\s*[\r\n]+|\s+(?!\S)|\s+"])


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = _or_spaces(_CONTRACTION, _LEAD + r"\p{L}+", _DIGITS, _SIGNS)
_QWEN2 = _or_spaces(_CONTRACTION, _LEAD + r"\p{L}+", _DIGIT, _SIGNS)
_TEKKEN = _or_spaces(*_CASED_WORDS, _DIGIT, _SIGNS_AND_SLASHES)
_GPT4O = _or_spaces(*(f"{w}{_CONTRACTION}?" for w in _CASED_WORDS), _DIGITS, _SIGNS_AND_SLASHES)

# By the patterns applied in turn, and by whether a word that is a token skips the merges.
_NAMES = {
    ((_GPT2,), False): "gpt-2",
    ((_DIGIT, _GPT2), False): "smollm",
    ((_QWEN2,), False): "qwen2",
    ((_LLAMA3,), True): "llama-bpe",
    ((_LLAMA3,), False): "smaug-bpe",
    ((_TEKKEN,), True): "tekken",
    ((_GPT4O,), False): "gpt-4o",
}


def steps_of(component: Json | None) -> list[Json]:
    """A part of tokenizer.json's pipeline as a flat list."""
    if not component:
        return []
    if component["type"] != "Sequence":
        return [component]
    (members,) = (value for value in component.values() if isinstance(value, list))
    return [step for member in members for step in steps_of(member)]


def name_pre_tokenizer(steps: list[Json], ignore_merges: bool) -> str:
    """`steps` ends with ByteLevel."""
    *splits, byte_level = steps
    patterns = [_pattern_of(step) for step in splits]
    if byte_level.get("use_regex", True):
        patterns.append(_GPT2)
    if byte_level.get("add_prefix_space"):
        raise Unconvertible("llama.cpp cannot add a prefix space for a byte-level tokenizer")
    if name := _NAMES.get((tuple(patterns), ignore_merges)):
        return name
    raise Unconvertible(
        f"the tokenizer splits text in none of the ways that we know ({', '.join(_NAMES.values())})"
    )


def _pattern_of(step: Json) -> str:
    if step["type"] == "Digits" and step["individual_digits"]:
        return _DIGIT
    if step["type"] != "Split":
        return ""
    pattern = step["pattern"].get("Regex", "").replace("\r", r"\r").replace("\n", r"\n")
    # Keeping only the matches is the same as isolating them, if every character is in a match.
    keeps_all = step["behavior"] == "Removed" and step["invert"] and pattern != _DIGIT
    return pattern if keeps_all or step["behavior"] == "Isolated" else ""
