"""Which tokens begin, end and pad a text, and which are matched whole."""

from collections.abc import Mapping

from gguf import Keys

from bitwright.checkpoints.gguf.tokenizer.vocabulary import Json, Vocabulary, json_file

_KEYS = {
    "bos": Keys.Tokenizer.BOS_ID,
    "eos": Keys.Tokenizer.EOS_ID,
    "unk": Keys.Tokenizer.UNK_ID,
    "pad": Keys.Tokenizer.PAD_ID,
    "sep": Keys.Tokenizer.SEP_ID,
    "mask": Keys.Tokenizer.MASK_ID,
}
# llama.cpp stops generating at these, whatever the file says.
_KNOWN_STOPS = (
    "<|endoftext|>", "</s>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>",
    "<|end|>", "<end_of_turn>",
)  # fmt: skip


def added_tokens(
    vocabulary: Vocabulary, files: Mapping[str, bytes], settings: Json
) -> dict[int, Json]:
    """The tokens that transformers matches whole, from all the places that can declare them."""
    legacy = json_file(files, "added_tokens.json")
    declared = settings.get("added_tokens_decoder") or {}
    return {
        **{index: {"content": text} for text, index in legacy.items()},
        **vocabulary.added,
        **{int(index): token for index, token in declared.items()},
    }


def named_tokens(settings: Json, ids: Mapping[str, int]) -> dict[str, int]:
    """The ids that tokenizer_config.json gives roles such as "bos" to, or just calls special."""
    tokens = {role: settings.get(f"{role}_token") for role in _KEYS}
    for key in ("additional_special_tokens", "extra_special_tokens"):
        others = settings.get(key) or []
        for index, token in enumerate(others.values() if isinstance(others, dict) else others):
            tokens[f"{key}.{index}"] = token
    texts = {role: t["content"] if isinstance(t, dict) else t for role, t in tokens.items()}
    return {role: ids[text] for role, text in texts.items() if text and text in ids}


def role_metadata(
    vocabulary: Vocabulary,
    ids: Mapping[str, int],
    settings: Json,
    config: Json,
    generation: Json,
) -> dict[str, int | bool]:
    size = max(ids.values()) + 1

    def listed(source: Json, role: str) -> list[int]:
        value = source.get(f"{role}_token_id")
        values = value if isinstance(value, list) else [value]
        return [index for index in values if type(index) is int and 0 <= index < size]

    known_stops = [ids[text] for text in _KNOWN_STOPS if text in ids]
    stops = [*listed(config, "eos"), *listed(generation, "eos")]
    guesses = {role: listed(config, role) for role in _KEYS} | {"eos": stops + known_stops}
    roles = {role: found[0] for role, found in guesses.items() if found}
    roles |= named_tokens(settings, ids)
    frame = vocabulary.frame
    if frame is None:
        defaults = {"bos": vocabulary.pre_tokenizer is None, "eos": False}
        framing = [role for role in defaults if settings.get(f"add_{role}_token", defaults[role])]
        frame = {role: roles[role] for role in framing if role in roles}
    if "eos" in roles:
        stops.insert(0, roles["eos"])
    roles |= frame
    # GGUF has room for two more tokens to stop at.
    others = [i for i in dict.fromkeys(stops) if i != roles["eos"] and i not in known_stops]
    return {
        **{key: roles[role] for role, key in _KEYS.items() if role in roles},
        **dict(zip((Keys.Tokenizer.EOT_ID, Keys.Tokenizer.EOM_ID), others, strict=False)),
        Keys.Tokenizer.ADD_BOS: "bos" in frame,
        Keys.Tokenizer.ADD_EOS: "eos" in frame,
    }
