"""Plain causal attention, several times faster on a CPU than torch's fused kernel in bfloat16."""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

#: What to give transformers as `attn_implementation`.
CPU_ATTENTION = "bitwright_cpu"
_QUERIES_AT_ONCE = 128


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    batch, heads, length, size = query.shape
    scaling = options.get("scaling") or size**-0.5
    plain = attention_mask is None and options.get("position_bias") is None
    if plain and length == 1:
        # Heads that share their keys pass for several queries of one head.
        grouped = query.reshape(batch, key.shape[1], -1, size)
        count = grouped.shape[2]
        if count == 1:  # torch takes nearly three times as long for one query as for two.
            grouped = grouped.repeat(1, 1, 2, 1)
        output = scaled_dot_product_attention(grouped, key, value, scale=scaling)
        return output[:, :, :count].reshape(batch, 1, heads, -1), None
    if not plain or length != key.shape[2] or not getattr(module, "is_causal", False):
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    # The softmax ignores what all keys share, which would use up the scores' few digits.
    key = key - key.mean(2, keepdim=True)
    key, value = (t.repeat_interleave(heads // t.shape[1], 1).flatten(0, 1) for t in (key, value))
    query, key = query.flatten(0, 1).to(value.dtype), key.to(value.dtype)
    pieces = []
    for start in range(0, length, _QUERIES_AT_ONCE):
        stop = min(start + _QUERIES_AT_ONCE, length)
        future = query.new_full((stop - start, stop), -torch.inf).triu(start + 1)
        scores = torch.baddbmm(future, query[:, start:stop], key[:, :stop].mT, alpha=scaling)
        weights = scores.softmax(-1, dtype=value.dtype)
        pieces.append((weights @ value[:, :stop]).unflatten(0, (batch, heads)).transpose(1, 2))
    return torch.cat(pieces, 1), None


AttentionInterface.register(CPU_ATTENTION, _attend)
AttentionMaskInterface.register(CPU_ATTENTION, AttentionMaskInterface()["sdpa"])
