"""GGUF files written by the gguf package and not by us."""

import gguf
import numpy as np


def write_gguf(path, tensors, architecture="llama", add_keys=None, **options):
    """A tensor is an array, or its bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    if add_keys:
        add_keys(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_skeleton(
    path, architecture="llama", layers=17, key_heads=8, experts=0, columns=256, tied=False
):
    """Enough of a model for llama-quantize, which looks at names, shapes and a few keys."""

    def add_keys(writer):
        writer.add_block_count(layers)
        writer.add_context_length(64)
        writer.add_embedding_length(256)
        writer.add_feed_forward_length(256)
        writer.add_head_count(8)
        writer.add_head_count_kv(key_heads)
        writer.add_layer_norm_eps(1e-5)
        writer.add_layer_norm_rms_eps(1e-5)
        if experts:
            writer.add_expert_count(experts)
            writer.add_expert_used_count(2)

    attention = ["qkv"] if architecture in ("falcon", "gpt2") else ["q", "k", "v"]
    block = {f"attn_{x}": (2,) for x in [*attention, "output"]} | {"attn_norm": ()}
    if experts:
        block |= {f"ffn_{x}_exps": (experts, 2) for x in ("up", "down")} | {"ffn_gate_inp": (2,)}
    else:
        block |= {"ffn_up": (2,), "ffn_down": (2,)}
    rows = {"token_embd": (4,)} | ({} if tied else {"output": (4,)})
    rows |= {"position_embd": (4,)} if architecture == "gpt2" else {}
    rows |= {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in block.items()}
    random = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": random.standard_normal((*shape, columns), np.float32)
        for name, shape in rows.items()
    }
    return write_gguf(path, tensors, architecture, add_keys)
