"""What each tensor of a PyTorch-style checkpoint is for, and which axis is its input."""

import re
from collections.abc import Mapping
from dataclasses import replace

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.tensor import Role, Tensor

_WEIGHT_LEAF = re.compile(r"weight|kernel|proj|embedding|^(w[a-z]?\d*|w_\w+|v1|lora_[ab])$")
_BUFFER_LEAF = re.compile(
    r"bias|mask|running_|freq|_cached$|_token$|pos_emb|_scale|^weight_g$"
    r"|^(a_log|gamma|beta|scales?|pe|cos|sin|mean|std|var)$"
)
_NORM = re.compile(r"norm(?!al(?!i))|^(ln|bn)(\d|_|$)|_ln$")
_EMBEDDING = re.compile(r"emb(?!.*(proj|mapping))|^(wte|wpe|shared|w)$|_tokens?$|attention_bias$")
_HEAD = re.compile(
    r"(^|\.)(lm_head(\.decoder)?|predictions\.decoder|embed_out|vocab_projector)\.weight$"
    r"|^(output|proj_out)\.weight$"
)
_CONV1D = re.compile(r"(^|\.)(c_attn|q_attn|c_fc|c_proj)\.weight$")
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
_INPUT_FIRST_EXPERT_MODELS = ("aria", "gpt_oss", "llama4", "llama4_text", "openai_privacy_filter")


def assign_roles(checkpoint: Checkpoint) -> Checkpoint:
    """Files hold no layer types, so these follow from names, shapes and the model's type."""
    tensors = checkpoint.tensors
    model_type = checkpoint.config.get("model_type")
    has_conv1d = _has_conv1d(tensors, model_type)
    has_modules = any(name.endswith(".weight") for name in tensors)
    expert_blocks = {name.partition(".experts.")[0] for name in tensors if ".experts." in name}

    def described(tensor: Tensor) -> Tensor:
        role = _role(tensor, has_modules, expert_blocks)
        if tensor.is_quantized:
            return replace(tensor, role="linear" if role == "other" else role)
        if role == "experts":
            transposed = model_type in _INPUT_FIRST_EXPERT_MODELS
        else:
            conv1d = has_conv1d and bool(_CONV1D.search(tensor.name))
            transposed = role == "linear" and (conv1d or tensor.name.endswith("kernel"))
        return replace(tensor, role=role, transposed=transposed)

    return replace(checkpoint, tensors={name: described(t) for name, t in tensors.items()})


def _role(tensor: Tensor, has_modules: bool, expert_blocks: set[str]) -> Role:
    if not tensor.is_float or not tensor.size or sum(length > 1 for length in tensor.shape) < 2:
        return "other"
    *path, leaf = re.split(r"[./]", tensor.name.lower())
    module = path[-1] if path else leaf
    if _BUFFER_LEAF.search(leaf) or _NORM.search(module):
        return "other"
    if has_modules and path and not _WEIGHT_LEAF.search(leaf):
        return "other"
    if len(tensor.shape) > 2:
        stacked = any("expert" in word or "moe" in word for word in path)
        return "experts" if stacked and len(tensor.shape) == 3 else "convolution"
    # A router is tiny, and its smallest error changes which experts run.
    if module in ("gate", "router") and ".".join(tensor.name.split(".")[:-2]) in expert_blocks:
        return "other"
    if _HEAD.search(tensor.name):
        return "head"
    return "embedding" if path and _EMBEDDING.search(module) else "linear"


def _has_conv1d(tensors: Mapping[str, Tensor], model_type: object) -> bool:
    """Other models use the same names for linear layers. c_attn and c_fc widen, which tells."""
    if model_type in _CONV1D_MODELS:
        return True
    for name, tensor in tensors.items():
        if name.endswith(("c_attn.weight", "c_fc.weight")) and len(set(tensor.shape)) == 2:
            return tensor.shape[0] < tensor.shape[1]
    return model_type is None
