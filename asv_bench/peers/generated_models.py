"""Seeded Llama folders, with a tokenizer and an adapter, written without torch."""

import json
from itertools import islice, product

import numpy as np
import tokenizers
from safetensors.numpy import save_file

from asv_bench.benchmarks import student_t
from bitwright.checkpoints.gguf import TensorMap
from bitwright.merging.adapter import write_adapter

_POOL = (1 << 22) + 1
_HEAD_SIZE = 64


def llama_config(layers, width, inner, tokens):
    return {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "vocab_size": tokens,
        "num_attention_heads": width // _HEAD_SIZE,
        "num_key_value_heads": width // _HEAD_SIZE // 4,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }


def write_model(folder, config, dtype, variant=0):
    """Variants other than 0 differ from it as tuned models do."""
    pool = student_t(_POOL) + (0.1 * student_t(_POOL, variant) if variant else 0)
    pool, random, tensors = pool.astype(dtype), np.random.default_rng(0), {}
    for link in TensorMap(config):
        values = np.resize(pool[random.integers(_POOL // 2) :][: np.prod(link.shape)], link.shape)
        tensors[link.hf_name] = values if values.ndim == 2 else (1 + values).astype(dtype)
    folder.mkdir(parents=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"dtype": np.dtype(dtype).name}))
    _byte_pairs(config["vocab_size"]).save(str(folder / "tokenizer.json"))


def write_lora(folder, config, rank=16):
    factors = {
        link.hf_name.removesuffix(".weight"): (
            student_t((link.shape[0], rank)),
            student_t((rank, link.shape[1])),
        )
        for link in TensorMap(config)
        if link.hf_name.endswith("_proj.weight")
    }
    folder.mkdir(parents=True)
    write_adapter(folder, factors)


def _byte_pairs(size):
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    singles = ["<|endoftext|>", *sorted(byte_level.alphabet())]
    merges = list(islice(product(singles[1:], repeat=2), size - len(singles)))
    words = {word: number for number, word in enumerate([*singles, *map("".join, merges)])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(words, merges))
    tokenizer.add_special_tokens(singles[:1])
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    return tokenizer
