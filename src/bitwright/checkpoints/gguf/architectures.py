"""The Hugging Face architectures that we convert, each as a record."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from bitwright.errors import CheckpointError


class Unconvertible(CheckpointError):
    """A model that llama.cpp would run wrongly if we converted it."""


class Module(NamedTuple):
    """A module with a weight and perhaps a bias. "{}" in a name is the block's number."""

    source: str
    target: str
    #: The weight's (out, in) shape, as names of `Hyperparameters` attributes.
    shape: tuple[str, ...]
    #: Whether it has a bias, or the key of config.json that says so.
    bias: bool | str = False
    #: The source stores (in, out).
    transposed: bool = False
    #: RoPE pairs row i of a head with row i + half in the source, but adjacent rows in llama.cpp.
    interleaved: bool = False


@dataclass(frozen=True)
class Architecture:
    #: llama.cpp's name for it.
    name: str
    #: What the names of all modules but the head begin with, if the model was saved with its head.
    prefix: str
    modules: tuple[Module, ...]
    #: The values that transformers assumes for keys that config.json lacks.
    defaults: Mapping[str, Any]
    #: The only values that llama.cpp's graph computes correctly, by key.
    accepted: Mapping[str, tuple[Any, ...]]
    #: The kinds of RoPE that the graph can apply; none for learned positions.
    rope_types: tuple[str, ...] = ()
    #: Its own keys in config.json, by the names that Llama's has for them.
    aliases: Mapping[str, str] = field(default_factory=dict)
    rms_norm: bool = True
    #: Whether the heads together may be wider or narrower than the model.
    free_head_size: bool = True


HEAD = Module("lm_head", "output", ("vocabulary", "width"))
#: Buffers that checkpoints may carry and that llama.cpp computes for itself.
DERIVED_BUFFERS = (".rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias")


def _decoder(
    *,
    qkv_bias: bool | str = False,
    output_bias: bool | str = False,
    mlp_bias: bool | str = False,
    interleaved: bool = False,
    head_norms: bool = False,
) -> tuple[Module, ...]:
    norms = [Module(f"self_attn.{x}_norm", f"attn_{x}_norm", ("head_size",)) for x in "qk"]
    block = [
        Module("input_layernorm", "attn_norm", ("width",)),
        Module("self_attn.q_proj", "attn_q", ("queries", "width"), qkv_bias, False, interleaved),
        Module("self_attn.k_proj", "attn_k", ("keys", "width"), qkv_bias, False, interleaved),
        Module("self_attn.v_proj", "attn_v", ("keys", "width"), qkv_bias),
        *(norms if head_norms else ()),
        Module("self_attn.o_proj", "attn_output", ("width", "queries"), output_bias),
        Module("post_attention_layernorm", "ffn_norm", ("width",)),
        Module("mlp.gate_proj", "ffn_gate", ("feed_forward", "width"), mlp_bias),
        Module("mlp.up_proj", "ffn_up", ("feed_forward", "width"), mlp_bias),
        Module("mlp.down_proj", "ffn_down", ("width", "feed_forward"), mlp_bias),
    ]
    return (
        Module("embed_tokens", "token_embd", ("vocabulary", "width")),
        *[m._replace(source="layers.{}." + m.source, target="blk.{}." + m.target) for m in block],
        Module("norm", "output_norm", ("width",)),
    )


_LLAMA = Architecture(
    "llama",
    "model.",
    _decoder(
        qkv_bias="attention_bias",
        output_bias="attention_bias",
        mlp_bias="mlp_bias",
        interleaved=True,
    ),
    defaults={"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "use_sliding_window": False},
    accepted={"hidden_act": ("silu", "swish"), "is_causal": (True,)},
    rope_types=("default", "dynamic", "linear", "yarn", "llama3", "longrope"),
)

_MISTRAL = replace(
    _LLAMA,
    modules=_decoder(interleaved=True),
    defaults={
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-6,
        "num_key_value_heads": 8,
        "use_sliding_window": True,
        "sliding_window": 4096,
        "max_window_layers": 0,
    },
)

_QWEN2 = Architecture(
    "qwen2",
    "model.",
    _decoder(qkv_bias=True),
    defaults={
        "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6,
        "num_key_value_heads": 32,
        "sliding_window": 4096,
        "max_window_layers": 28,
    },
    accepted=_LLAMA.accepted,
    rope_types=("default", "dynamic", "linear", "yarn"),
    free_head_size=False,
)

_QWEN3 = replace(
    _QWEN2,
    name="qwen3",
    modules=_decoder(head_norms=True),
    defaults={**_QWEN2.defaults, "head_dim": 128},
    accepted={**_QWEN2.accepted, "attention_bias": (False,)},
    free_head_size=True,
)

_GPT2 = Architecture(
    "gpt2",
    "transformer.",
    (
        Module("wte", "token_embd", ("vocabulary", "width")),
        Module("wpe", "position_embd", ("context", "width")),
        Module("h.{}.ln_1", "blk.{}.attn_norm", ("width",), True),
        Module("h.{}.attn.c_attn", "blk.{}.attn_qkv", ("fused_qkv", "width"), True, True),
        Module("h.{}.attn.c_proj", "blk.{}.attn_output", ("width", "width"), True, True),
        Module("h.{}.ln_2", "blk.{}.ffn_norm", ("width",), True),
        Module("h.{}.mlp.c_fc", "blk.{}.ffn_up", ("feed_forward", "width"), True, True),
        Module("h.{}.mlp.c_proj", "blk.{}.ffn_down", ("width", "feed_forward"), True, True),
        Module("ln_f", "output_norm", ("width",), True),
    ),
    defaults={"n_positions": 1024, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": True},
    accepted={
        # Exact GELU is nearer to the tanh form than llama.cpp's float16 table of it is.
        "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
    },
    aliases={
        "hidden_size": "n_embd",
        "intermediate_size": "n_inner",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
        "rms_norm_eps": "layer_norm_epsilon",
    },
    rms_norm=False,
    free_head_size=False,
)

#: By config.json's `model_type`.
ARCHITECTURES = {
    "llama": _LLAMA,
    "mistral": _MISTRAL,
    "qwen2": _QWEN2,
    "qwen3": _QWEN3,
    "gpt2": _GPT2,
}


def is_convertible(config: Mapping[str, Any]) -> bool:
    return str(config.get("model_type")) in ARCHITECTURES


def architecture_of(config: Mapping[str, Any]) -> Architecture:
    model_type = config.get("model_type")
    if not isinstance(model_type, str):
        raise Unconvertible("converting to GGUF needs a config.json that gives the model_type")
    if model_type not in ARCHITECTURES:
        raise Unconvertible(
            f"we convert {', '.join(ARCHITECTURES)} models to GGUF, but not {model_type!r}"
        )
    return ARCHITECTURES[model_type]
