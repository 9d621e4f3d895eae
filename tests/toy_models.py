"""Small seeded checkpoints, written by the safetensors library and not by us."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from tests.arrays import random

COMMIT = "0" * 40


def toy_tensors(layers=(0, 1, 10), dtype=ml_dtypes.bfloat16):
    tensors = {
        "model.embed_tokens.weight": random(40, 64, dtype=dtype),
        "model.norm.weight": random(64, dtype=dtype),
        "model.position_ids": np.arange(14).reshape(2, 7),
        "model.is_causal": np.array([True, False, True]),
        "model.steps": np.array(7),
    }
    for layer in layers:
        prefix = f"model.layers.{layer}"
        tensors[f"{prefix}.up_proj.weight"] = random(96, 64, seed=layer, dtype=dtype)
        tensors[f"{prefix}.up_proj.bias"] = random(96, seed=layer, dtype=dtype)
        tensors[f"{prefix}.down_proj.weight"] = random(64, 96, seed=layer, dtype=dtype)
    return tensors


def llama_parts(layers, seed=0):
    """A config, and as much of a Llama as the choice of importance without data looks at."""
    config = {
        "model_type": "llama", "hidden_size": 64, "intermediate_size": 96, "vocab_size": 40,
        "num_hidden_layers": layers, "num_attention_heads": 2, "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5, "tie_word_embeddings": True,
    }  # fmt: skip
    tensors = {"model.embed_tokens.weight": random(40, 64), "model.norm.weight": np.ones(64)}
    for layer in range(layers):
        prefix, own = f"model.layers.{layer}", seed + layer
        tensors[f"{prefix}.input_layernorm.weight"] = np.ones(64)
        tensors[f"{prefix}.self_attn.q_proj.weight"] = random(64, 64, seed=own)
        tensors[f"{prefix}.mlp.down_proj.weight"] = random(64, 96, seed=own)
    return config, tensors


def save_model(folder, tensors, config=None, shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(tensors, folder / "model.safetensors")
        return folder
    shard_of = {
        name: f"model-{number % shards + 1:05}-of-{shards:05}.safetensors"
        for number, name in enumerate(tensors)
    }
    for shard in set(shard_of.values()):
        save_file({n: t for n, t in tensors.items() if shard_of[n] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    return folder


def write_raw(path, header, payload=b"", padding=b""):
    """A safetensors file with any header at all."""
    text = json.dumps(header).encode() + padding
    path.write_bytes(len(text).to_bytes(8, "little") + text + payload)
    return path


def cached_snapshot(cache, repository):
    """The folder of a repository's main revision, in a hub cache."""
    (cache / repository / "refs").mkdir(parents=True)
    (cache / repository / "refs" / "main").write_text(COMMIT)
    return cache / repository / "snapshots" / COMMIT
