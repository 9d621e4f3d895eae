"""What a GGUF tensor's name says: its layer, its kind, and whether llama.cpp can run it packed."""

import math
import re
from functools import lru_cache

from bitwright.checkpoints.tensor import Role
from bitwright.formats.format import Shape

OUTPUT = "output.weight"
EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")

# Matrices that llama.cpp's graphs need as floats, or that are too small to be worth packing.
_ALWAYS_FLOAT = re.compile(
    r"""
      _norm\.weight | ffn_gate_inp\.weight                      # norms, expert routers
    | ^(position_embd|token_types)\.weight$ | attn_rel_b\.weight  # positions
    | altup | laurel | per_layer_model_proj                     # Gemma 3n
    | ssm_conv1d | shortconv\.conv\.weight                      # short convolutions
    | time_mix_(first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight  # RWKV
    | \.(position_embd|rel_pos|patch_embd|patch_merger) | sam\.(pos_embd|neck\.|net_)  # vision
    """,
    re.VERBOSE,
)
_KINDS = {
    "value": re.compile(r"attn_(v|qkv|kv_b)\.weight"),
    "key": re.compile(r"attn_k\.weight"),
    "attention_output": re.compile(r"attn_output\.weight"),
    "down": re.compile(r"ffn_down"),
}
_remembered = lru_cache(maxsize=1 << 14)  # A plan lays out the same names many times.


@_remembered
def is_quantizable(name: str, shape: Shape) -> bool:
    # To ggml, a matrix of one row is a vector.
    is_matrix = math.prod(shape[:-1]) > 1
    return is_matrix and name.endswith("weight") and not _ALWAYS_FLOAT.search(name)


def role_of(name: str, shape: Shape) -> Role:
    if not is_quantizable(name, shape):
        return "other"
    if name in EMBEDDINGS:
        return "embedding"
    if name == OUTPUT:
        return "head"
    return "linear" if len(shape) == 2 else "experts" if len(shape) == 3 else "convolution"


@_remembered
def kind_of(name: str) -> str | None:
    """Which of the sensitive kinds it is, to which presets give more bits."""
    return next((kind for kind, pattern in _KINDS.items() if pattern.search(name)), None)


@_remembered
def layer_of(name: str) -> int:
    """The block's number, or -1 outside the blocks."""
    match = re.match(r"blk\.(\d{1,9})", name)
    return int(match[1]) if match else -1
