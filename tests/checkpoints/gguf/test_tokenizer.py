"""llama.cpp tokenizes with our file as the model's own tokenizer does."""

import io
import json

import pytest
import sentencepiece
from gguf import TokenType

from bitwright.checkpoints.gguf import read_gguf
from bitwright.errors import CheckpointError
from bitwright.pipeline.compression import compress
from tests.llama_cpp import llama_tokens
from tests.peers import require_module
from tests.tiny import MIXED_TEXT, edit_json, train_bpe, training_lines

tokenizers = require_module("tokenizers")
splitters = tokenizers.pre_tokenizers

# As they stand in the tokenizer.json of Qwen2 and of Mistral NeMo.
QWEN2 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
TEKKEN = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
GPT4O = TEKKEN.replace(r"|[^\r", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r").replace(
    r"|\p{N}|", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}|"
)


def split_by(pattern, behavior="isolated", invert=False):
    split = splitters.Split(tokenizers.Regex(pattern), behavior, invert)
    return splitters.Sequence([split, splitters.ByteLevel(add_prefix_space=False, use_regex=False)])


def digits_apart():
    return splitters.Sequence([splitters.Digits(True), splitters.ByteLevel(add_prefix_space=False)])


def converted(folder):
    compress(folder, folder / "out.gguf", "f32")
    return folder / "out.gguf"


def metadata(folder):
    return read_gguf(converted(folder)).metadata


def use_sentencepiece(folder, **options):
    like_llama = {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "character_coverage": 0.99,
    }
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(training_lines()),
        model_writer=model,
        vocab_size=600,
        num_threads=1,
        minloglevel=2,
        **(like_llama | options),
    )
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize(
    ("name", "splitter", "ignore_merges"),
    [
        ("gpt-2", None, False),
        ("smollm", digits_apart(), False),
        ("qwen2", split_by(QWEN2), False),
        ("llama-bpe", split_by(LLAMA3), True),
        ("smaug-bpe", split_by(LLAMA3, "removed", invert=True), False),
        ("tekken", split_by(TEKKEN), True),
        ("gpt-4o", split_by(GPT4O), False),
    ],
)
def test_byte_level_bpe(llama, name, splitter, ignore_merges):
    tokenizer = train_bpe(splitter, ignore_merges=ignore_merges)
    tokenizer.add_tokens(["<think>", "café's"])
    tokenizer.save(str(llama / "tokenizer.json"))
    text = f"{MIXED_TEXT}<think> so</s> on"
    assert llama_tokens(converted(llama), text) == tokenizer.encode(text).ids
    assert read_gguf(llama / "out.gguf").metadata["tokenizer.ggml.pre"] == name


@pytest.mark.parametrize("template", ["<s> $A", "</s> $A <s>"])
def test_tokens_put_around_a_text(llama, template):
    tokenizer = train_bpe()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        template, special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    tokenizer.save(str(llama / "tokenizer.json"))
    assert llama_tokens(converted(llama), "a text") == tokenizer.encode("a text").ids


def test_vocab_json_with_merges_txt(llama):
    tokenizer = train_bpe()
    tokenizer.model.save(str(llama))
    (llama / "tokenizer.json").unlink()
    merges = llama / "merges.txt"
    merges.write_bytes(b"\xef\xbb\xbf" + merges.read_bytes().replace(b"\n", b"\r\n"))
    edit_json(llama / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer", eos_token="</s>")
    text = MIXED_TEXT + "</s>"
    assert llama_tokens(converted(llama), text) == tokenizer.encode(text).ids


@pytest.mark.parametrize(
    "options", [{}, {"add_dummy_prefix": False}, {"user_defined_symbols": ["<think>"]}]
)
def test_sentencepiece_model(llama, options):
    tokenizer, text = use_sentencepiece(llama, **options), MIXED_TEXT + "<think>"
    assert llama_tokens(converted(llama), text) == tokenizer.encode(text, add_bos=True)


@pytest.mark.parametrize("older_layout", [False, True])
def test_sentencepiece_as_tokenizer_json(llama, older_layout):
    use_sentencepiece(llama)
    tokenizer = require_module("transformers").LlamaTokenizer.from_pretrained(
        llama, add_bos_token=True
    )
    backend, normalizers = tokenizer.backend_tokenizer, tokenizers.normalizers
    if older_layout:
        backend.pre_tokenizer = None
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer = normalizers.Sequence(steps)
    tokenizer.save_pretrained(llama)
    (llama / "tokenizer.model").unlink()
    assert llama_tokens(converted(llama), MIXED_TEXT) == tokenizer.encode(MIXED_TEXT)


def test_special_tokens(llama):
    added = {
        "600": {"content": "<turn>", "special": True},
        "601": {"content": "<tool>"},
        "640": {"content": "<beyond the embedding>", "special": True},
    }
    pad = {"content": "<|endoftext|>"}
    edit_json(llama / "tokenizer_config.json", added_tokens_decoder=added, pad_token=pad)
    edit_json(llama / "generation_config.json", eos_token_id=[2, 600], top_k=20)
    keys = metadata(llama)
    ids = [keys[f"tokenizer.ggml.{role}_token_id"] for role in ("bos", "eos", "eot", "padding")]
    assert ids == [1, 2, 600, 0]
    assert keys["tokenizer.ggml.tokens"][600:603] == ["<turn>", "<tool>", "[PAD602]"]
    types = [TokenType.NORMAL, TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNUSED]
    assert keys["tokenizer.ggml.token_type"][599:603].tolist() == types
    assert keys["general.sampling.top_k"] == 20


def test_chat_templates(llama):
    edit_json(llama / "tokenizer_config.json", chat_template="one")
    assert metadata(llama)["tokenizer.chat_template"] == "one"
    named = [{"name": "default", "template": "two"}, {"name": "tool_use", "template": "tools"}]
    edit_json(llama / "tokenizer_config.json", chat_template=named)
    keys = metadata(llama)
    assert keys["tokenizer.chat_template"] == "two"
    assert keys["tokenizer.chat_template.tool_use"] == "tools"
    assert keys["tokenizer.chat_templates"] == ["tool_use"]
    (llama / "chat_template.jinja").write_bytes("\ufeffthree\r\né".encode())
    assert metadata(llama)["tokenizer.chat_template"] == "three\né"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase normalizer"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "neither byte-level"),
        ({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "prefix space"),
        ({"pre_tokenizer": json.loads(split_by(r"\w+").__getstate__())}, "none of the ways"),
        ({"model": {"type": "Unigram", "vocab": []}}, "Unigram, not BPE"),
        ({"post_processor": {"type": "RobertaProcessing"}}, "RobertaProcessing"),
        ({"added_tokens": [{"id": 601, "content": "a"}]}, "'a' twice"),
        ({"added_tokens": [{"id": 601, "content": "<x>", "rstrip": True}]}, "'<x>' has rstrip"),
    ],
)
def test_what_llama_cpp_cannot_reproduce_is_refused(llama, changes, message):
    edit_json(llama / "tokenizer.json", **changes)
    with pytest.raises(CheckpointError, match=f"{message}.*GGUF-to-GGUF"):
        converted(llama)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_type": "unigram", "hard_vocab_limit": False}, "is not BPE"),
        ({"byte_fallback": False}, "no byte fallback"),
        ({"remove_extra_whitespaces": True}, "normalizes text"),
    ],
)
def test_other_sentencepiece_models_are_refused(llama, options, message):
    use_sentencepiece(llama, **options)
    with pytest.raises(CheckpointError, match=f"{message}.*GGUF-to-GGUF"):
        converted(llama)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", b'{"model": {"vocab"', "tokenizer.json is not valid JSON"),
        ("tokenizer.json", b'{"model": 3}', "malformed"),
        ("tokenizer.model", b"version https://git-lfs", "tokenizer.model is damaged"),
        ("vocab.json", b"{}", "there is no tokenizer.json"),
    ],
)
def test_damaged_files(llama, name, content, message):
    (llama / "tokenizer.json").unlink()
    (llama / name).write_bytes(content)
    with pytest.raises(CheckpointError, match=message):
        converted(llama)


def test_a_vocabulary_larger_than_the_embedding(llama):
    train_bpe(size=700).save(str(llama / "tokenizer.json"))
    with pytest.raises(CheckpointError, match="to 699, but the embedding has 640 rows"):
        converted(llama)
