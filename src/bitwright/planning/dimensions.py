"""The sizes of a transformer that decide its memory, from config.json or GGUF's keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.gguf import ARCHITECTURES
from bitwright.errors import CheckpointError

MOST_LAYERS = 1 << 16

# Each size under transformers' names for it, then GGUF's.
_KEYS = {
    "layers": "num_hidden_layers n_layer n_layers num_layers decoder_layers block_count",
    "width": "hidden_size n_embd d_model dim embedding_length",
    "feed_forward": "intermediate_size n_inner d_ff ffn_dim decoder_ffn_dim feed_forward_length",
    "heads": "num_attention_heads n_head n_heads num_heads decoder_attention_heads "
    "attention.head_count",
    "key_heads": "num_key_value_heads num_kv_heads n_head_kv attention.head_count_kv",
    "key_size": "head_dim d_kv attention.key_length",
    "value_size": "v_head_dim attention.value_length",
    "context": "max_position_embeddings n_positions max_seq_len context_length",
    "experts": "num_local_experts num_experts n_routed_experts expert_count",
    "window": "sliding_window attention_chunk_size attention.sliding_window",
    "window_period": "sliding_window_pattern attention.sliding_window_pattern",
    "shared_caches": "num_kv_shared_layers attention.shared_kv_layers",
    "latent": "kv_lora_rank attention.kv_lora_rank",
    "latent_rope": "qk_rope_head_dim rope.dimension_count",
}
# Where no key says so, every nth layer of these sees all tokens and the others a window.
_WINDOW_PERIODS = {
    "gemma2": 2, "gemma3": 6, "gemma3_text": 6, "gemma3n": 5, "gpt-oss": 2, "gpt_oss": 2,
    "cohere2": 4, "exaone4": 4, "olmo2": 4, "llama4": 4,
}  # fmt: skip
_GENERATES = re.compile("CausalLM|LMHead|ConditionalGeneration")
_GATE = re.compile(r"gate|\.(w3|wi_1)\.")
_NO_ATTENTION = re.compile("conv|mamba|linear|recurrent|mlp|moe")


class LayerCache(NamedTuple):
    """The values that a layer keeps for each token, and how many tokens back it looks."""

    keys: int
    values: int
    window: int | None = None


@dataclass(frozen=True)
class Dimensions:
    layers: int
    width: int
    feed_forward: int
    #: Whether the feed-forward layer multiplies two projections.
    is_gated: bool
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int
    #: The length that the model was trained on, if it says.
    context: int | None
    experts: int
    #: One for each layer that attends to earlier tokens. An encoder has none.
    caches: tuple[LayerCache, ...]
    generates: bool


def dimensions_of(checkpoint: Checkpoint) -> Dimensions | None:
    """None if the model is no transformer, or does not say what its sizes are."""
    settings = _Settings(checkpoint)
    layers, width, heads = map(settings.size, ("layers", "width", "heads"))
    if not (layers and width and heads):
        return None
    if layers > MOST_LAYERS:
        raise CheckpointError(f"{layers:,} layers are more than the limit of {MOST_LAYERS:,}")
    head_size = settings.size("key_size") or width // heads
    one_key_head = settings.get("multi_query") and not settings.get("new_decoder_architecture")
    key_heads = [1] * layers if one_key_head else settings.per_layer("key_heads", layers, heads)
    generates = _generates(settings)
    tables = [t.shape[0] for t in checkpoint.tensors.values() if t.role in ("embedding", "head")]
    return Dimensions(
        layers,
        width,
        feed_forward=settings.size("feed_forward") or 4 * width,
        is_gated=any(map(_GATE.search, checkpoint.tensors)),
        heads=heads,
        key_heads=max(key_heads),
        head_size=head_size,
        vocabulary=settings.size("vocab_size") or max(tables, default=0),
        context=settings.size("context") or None,
        experts=settings.size("experts"),
        caches=_caches(settings, key_heads, head_size) if generates else (),
        generates=generates,
    )


class _Settings:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.is_gguf = checkpoint.kind == "gguf"
        self._values: Mapping[str, Any]
        if self.is_gguf:
            self.family = str(checkpoint.metadata.get("general.architecture"))
            self._values, self._prefix = checkpoint.metadata, f"{self.family}."
            return
        text = checkpoint.config.get("text_config")
        config = {**checkpoint.config, **(text if isinstance(text, dict) else {})}
        config["architectures"] = config.get("architectures") or checkpoint.config.get(
            "architectures"
        )
        self.family, self._prefix = str(config.get("model_type")), ""
        known = ARCHITECTURES.get(self.family)
        self._values = {**(known.defaults if known else {}), **config}

    def get(self, name: str) -> Any:
        for key in _KEYS.get(name, name).split():
            if (value := self._values.get(self._prefix + key)) is not None:
                return value.tolist() if isinstance(value, np.ndarray) else value
        return None

    def size(self, name: str) -> int:
        """0 if it is not given; the largest, if each layer has its own."""
        value = self.get(name)
        values = value if isinstance(value, list) else [value or 0]
        if not all(isinstance(v, int | float) and 0 <= v < 2**32 and v == int(v) for v in values):
            key = next(k for k in _KEYS.get(name, name).split() if self.get(k) is not None)
            raise CheckpointError(f"{key} must be a whole number, not {value!r:.60}")
        return int(max(values, default=0))

    def per_layer(self, name: str, layers: int, default: int) -> list[int]:
        largest, value = self.size(name), self.get(name)
        if isinstance(value, list) and len(value) == layers:
            return list(map(int, value))
        return [largest or default] * layers


def _generates(settings: _Settings) -> bool:
    if settings.is_gguf:
        return settings.get("attention.causal") is not False and "bert" not in settings.family
    if settings.family in ARCHITECTURES or settings.get("is_decoder"):
        return True
    if classes := settings.get("architectures"):
        return bool(_GENERATES.search(str(classes)))
    return "bert" not in settings.family and not settings.get("image_size")


def _caches(settings: _Settings, key_heads: list[int], head_size: int) -> tuple[LayerCache, ...]:
    value_size = settings.size("value_size") or head_size
    # Multi-head latent attention keeps one compressed vector for all heads, keys and values.
    latent = settings.size("latent") and (
        not settings.is_gguf or settings.get("attention.key_length_mla")
    )
    caches = []
    for layer in range(len(key_heads) - settings.size("shared_caches")):
        if (heads := key_heads[layer]) and _attends(settings, layer):
            window = _window(settings, layer)
            keys, values = head_size, value_size
            if window:
                keys = settings.size("attention.key_length_swa") or keys
                values = settings.size("attention.value_length_swa") or values
            if latent:
                heads, keys, values = 1, settings.size("latent") + settings.size("latent_rope"), 0
            caches.append(LayerCache(heads * keys, heads * values, window))
    # A decoder keeps its encoder's keys and values as well as its own.
    return tuple(caches * (2 if settings.get("is_encoder_decoder") else 1))


def _layer_type(settings: _Settings, layer: int) -> str | None:
    types = settings.get("layer_types layers_block_type block_types")
    return str(types[layer % len(types)]) if types and isinstance(types, list) else None


def _attends(settings: _Settings, layer: int) -> bool:
    """Hybrid models put convolutions or state-space layers between those with attention."""
    if kind := _layer_type(settings, layer):
        return not _NO_ATTENTION.search(kind)
    if isinstance(indices := settings.get("full_attn_idxs attn_layer_indices"), list):
        return layer in indices
    if isinstance(pattern := settings.get("hybrid_override_pattern"), str):
        return pattern[layer : layer + 1] == "*"
    if period := settings.size("attn_layer_period"):
        return layer % period == settings.size("attn_layer_offset")
    return (layer + 1) % (settings.size("full_attention_interval") or 1) == 0


def _window(settings: _Settings, layer: int) -> int | None:
    # llama.cpp keeps every token for the architectures that we convert, Mistral among them.
    if settings.family in ARCHITECTURES:
        return None
    pattern = settings.get("window_period")
    if kind := _layer_type(settings, layer):
        slides = kind in ("sliding_attention", "chunked_attention")
    elif pattern and isinstance(pattern, list | str):
        slides = pattern[layer % len(pattern)] in (True, "L")
    else:
        period = settings.size("window_period") or _WINDOW_PERIODS.get(settings.family, 1)
        slides = (layer + 1) % period != 0
    return (settings.size("window") or None) if slides else None
