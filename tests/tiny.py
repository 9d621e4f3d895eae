"""Small transformers models that really run, with their tokenizers."""

import functools
import inspect
import json
import textwrap
from contextlib import contextmanager

import numpy as np
from safetensors.numpy import load_file, save_file

from tests.peers import require_module

MIXED_TEXT = (
    "The café's naïve résumé, Ärger and ÉCOLE: I'LL pay $1234567.89 on 2024-01-05, won't I?\n"
    "def wrap(text, width=70):\n\tif x<=10 and y!=2**31:\n        return [a/b for a in c]  # ok\n"
    "\n\n你好，世界。日本語のテキスト 한국어 Привет مرحبا ½ ٣ 🙂👩‍👩‍👧🇫🇷   three spaces\r\n"
    "camelCaseWord HTTPServer https://example.org/a/b?c=1 ... end  "
)


def training_lines():
    return [*inspect.getsource(textwrap).splitlines(keepends=True), *[MIXED_TEXT] * 5]


def train_bpe(pre_tokenizer=None, size=600, **options):
    tokenizers = require_module("tokenizers")
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(**options))
    # Trained without splitting, so that only the right pre-tokenizer gives the right tokens.
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<|endoftext|>", "<s>", "</s>"],
        initial_alphabet=byte_level.alphabet(),
        max_token_length=8,
        show_progress=False,
    )
    tokenizer.train_from_iterator(training_lines(), trainer)
    tokenizer.pre_tokenizer = pre_tokenizer or byte_level(add_prefix_space=False)
    return tokenizer


@functools.cache
def _default_tokenizer():
    return train_bpe().to_str()


def save_model(folder, model_type="llama", dtype="float32", **settings):
    """A random model whose every tensor, biases and norms included, affects its logits."""
    torch, transformers = require_module("torch"), require_module("transformers")
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
    sizes |= {"vocab_size": 640, "max_position_embeddings": 256}
    sizes |= {"bos_token_id": 1, "eos_token_id": 2}
    if model_type != "gpt2":
        sizes |= {"intermediate_size": 96, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, **(sizes | settings))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data.normal_(float(is_gain), 1.4 / config.hidden_size**0.5, generator=generator)
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    (folder / "tokenizer.json").write_text(_default_tokenizer(), encoding="utf-8")
    return folder


def load_network(folder, **options):
    return require_module("transformers").AutoModelForCausalLM.from_pretrained(folder, **options)


def logits(network, ids):
    torch = require_module("torch")
    with torch.no_grad():
        return network(torch.tensor(np.atleast_2d(ids)).long()).logits


def kl_divergence(original, changed, ids):
    exact, other = (logits(network, ids).log_softmax(-1) for network in (original, changed))
    return (exact.exp() * (exact - other)).sum(-1).mean().item()


@contextmanager
def editing_weights(folder):
    """Gives the tensors by name, and saves them as they are left."""
    path = folder / "model.safetensors"
    tensors = {name: weights.copy() for name, weights in load_file(path).items()}
    yield tensors
    save_file(tensors, path)


def edit_json(path, without=(), **changes):
    values = json.loads(path.read_bytes()) if path.exists() else {}
    path.write_text(json.dumps({k: v for k, v in values.items() if k not in without} | changes))
