"""A model's sizes and settings, from config.json to GGUF's keys."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gguf import Keys

from bitwright.checkpoints.gguf.architectures import Architecture, Unconvertible, architecture_of
from bitwright.errors import CheckpointError

MOST_LAYERS = 512  # llama.cpp's own limit


@dataclass(frozen=True)
class Hyperparameters:
    architecture: Architecture
    #: config.json over transformers' defaults.
    config: Mapping[str, Any]
    vocabulary: int
    width: int
    feed_forward: int
    layers: int
    heads: int
    key_heads: int
    head_size: int
    context: int
    norm_epsilon: float

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> "Hyperparameters":
        architecture = architecture_of(config)
        config = {**architecture.defaults, **config}

        def size(key: str, default: int | None = None) -> int:
            key = architecture.aliases.get(key, key)
            value = positive(config, key, default)
            if value != int(value):
                raise CheckpointError(f"config.json: {key} must be a whole number, not {value}")
            return int(value)

        width, heads = size("hidden_size"), size("num_attention_heads")
        return Hyperparameters(
            architecture,
            config,
            vocabulary=size("vocab_size"),
            width=width,
            feed_forward=size("intermediate_size", 4 * width),
            layers=size("num_hidden_layers"),
            heads=heads,
            key_heads=size("num_key_value_heads", heads),
            head_size=size("head_dim", width // heads),
            context=size("max_position_embeddings"),
            norm_epsilon=positive(config, architecture.aliases.get("rms_norm_eps", "rms_norm_eps")),
        )

    def __post_init__(self) -> None:
        if self.layers > MOST_LAYERS:
            raise CheckpointError(f"llama.cpp runs up to {MOST_LAYERS} layers, not {self.layers:,}")
        if self.heads % self.key_heads or (self.architecture.rope_types and self.head_size % 2):
            raise CheckpointError(
                f"config.json: {self.heads} heads of size {self.head_size} cannot share "
                f"{self.key_heads} key heads and be rotated in pairs"
            )

    @property
    def queries(self) -> int:
        return self.heads * self.head_size

    @property
    def keys(self) -> int:
        return self.key_heads * self.head_size

    @property
    def fused_qkv(self) -> int:
        return self.queries + 2 * self.keys

    def require_runnable(self) -> None:
        """Refuse settings that llama.cpp's graph for this architecture would ignore."""
        name = self.architecture.name
        for key, values in self.architecture.accepted.items():
            if self.config.get(key, values[0]) not in values:
                raise Unconvertible(f"llama.cpp's {name} cannot run {key}={self.config[key]!r}")
        if self.queries != self.width and not self.architecture.free_head_size:
            raise Unconvertible(f"llama.cpp's {name} cannot run head_dim={self.head_size}")
        if "AutoModelForCausalLM" in str(self.config.get("auto_map")):
            raise Unconvertible("config.json names custom modelling code, in auto_map")

    def metadata(self, context: int) -> dict[str, Any]:
        """GGUF's keys, with "{arch}" still in them, for a model trained on `context` tokens."""
        attention = Keys.Attention
        epsilon = (
            attention.LAYERNORM_RMS_EPS if self.architecture.rms_norm else attention.LAYERNORM_EPS
        )
        return {
            Keys.LLM.BLOCK_COUNT: self.layers,
            # These graphs attend to everything, which equals a sliding window only within it.
            Keys.LLM.CONTEXT_LENGTH: min(context, self.sliding_window() or context),
            Keys.LLM.EMBEDDING_LENGTH: self.width,
            Keys.LLM.FEED_FORWARD_LENGTH: self.feed_forward,
            Keys.LLM.VOCAB_SIZE: self.vocabulary,
            attention.HEAD_COUNT: self.heads,
            attention.HEAD_COUNT_KV: self.key_heads,
            attention.KEY_LENGTH: self.head_size,
            attention.VALUE_LENGTH: self.head_size,
            epsilon: self.norm_epsilon,
        }

    def sliding_window(self) -> int | None:
        config = self.config
        if not config.get("use_sliding_window") or config.get("sliding_window") is None:
            return None
        if config.get("layer_types"):
            slides = "sliding_attention" in str(config["layer_types"])
        else:
            slides = config.get("max_window_layers", 0) in range(self.layers)
        return int(positive(config, "sliding_window")) if slides else None


def positive(settings: Mapping[str, Any], key: str, default: float | None = None) -> float:
    """A number from config.json, where null counts as absent."""
    value = default if settings.get(key) is None else settings[key]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**32:
        raise CheckpointError(f"config.json: {key} must be a positive number, not {value!r}")
    return float(value)
