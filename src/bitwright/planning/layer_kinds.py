"""What a transformer's matrix does, from its name in transformers or in GGUF."""

import re

_KINDS = {
    "attn_qkv": r"attn_qkv|qkv_proj|query_key_value|c_attn|Wqkv|qkv",
    "attn_q": r"attn_q|q_proj|query",
    "attn_k": r"attn_k|k_proj|key",
    "attn_v": r"attn_v|v_proj|value|kv_b_proj|attn_kv_b",
    "attn_output": r"attn_output|o_proj|\w*att\w*\.(out_proj|c_proj|dense|output\.dense)",
    "ffn_gate": r"ffn_gate(_exps)?|gate_proj|w1",
    "ffn_up": r"ffn_up(_exps)?|(gate_)?up_proj|w3|c_fc|fc1|dense_h_to_4h|intermediate\.dense",
    "ffn_down": r"ffn_down(_exps)?|down_proj|w2|c_proj|fc2|dense_4h_to_h|output\.dense",
}
_PATTERNS = {kind: re.compile(rf"\.({names})(\.weight)?$") for kind, names in _KINDS.items()}


def kind_of(name: str) -> str | None:
    """As GGUF names it."""
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(name)), None)


def layer_of(name: str) -> int:
    """The block's number, or -1 outside the blocks."""
    number = re.search(r"\.(\d{1,9})\.", name)
    return int(number[1]) if number else -1
