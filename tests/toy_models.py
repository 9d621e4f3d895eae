"""Small seeded checkpoints, written by the safetensors library and not by us."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from tests.arrays import random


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
