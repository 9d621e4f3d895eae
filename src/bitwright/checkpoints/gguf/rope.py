"""Rotary position embeddings: transformers' settings as the keys and tensors llama.cpp reads."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gguf import Keys

from bitwright.checkpoints.gguf.architectures import Unconvertible
from bitwright.checkpoints.gguf.hyperparameters import Hyperparameters, positive
from bitwright.errors import CheckpointError

_ORIGINAL = "original_max_position_embeddings"

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Rope:
    #: How many positions the model is meant for, once scaled.
    context: int
    metadata: Settings = field(default_factory=dict)
    #: Divisors of the frequencies, by tensor name.
    tensors: Mapping[str, np.ndarray] = field(default_factory=dict)


def rope_of(model: Hyperparameters) -> Rope:
    if not model.architecture.rope_types:
        return Rope(model.context)
    settings = _settings(model)
    kind = settings.get("rope_type", settings.get("type", "default"))
    if kind not in model.architecture.rope_types:
        raise Unconvertible(f"llama.cpp's {model.architecture.name} cannot run {kind!r} RoPE")
    if positive(settings, "partial_rotary_factor", 1) != 1:
        raise Unconvertible("a partial_rotary_factor is not supported")
    scaled = _SCALINGS[kind](settings, model)
    common = {
        Keys.Rope.DIMENSION_COUNT: model.head_size,
        Keys.Rope.FREQ_BASE: positive(settings, "rope_theta"),
    }
    return Rope(scaled.context, {**common, **scaled.metadata}, scaled.tensors)


def _settings(model: Hyperparameters) -> Settings:
    """transformers 5 gathers in `rope_parameters` what was `rope_scaling` and top-level keys."""
    config = model.config
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(given, dict) or any(isinstance(value, dict) for value in given.values()):
        raise Unconvertible("the RoPE parameters must be one set for all layers")
    settings = {
        "rope_theta": config.get("rope_theta", 10000.0),
        "partial_rotary_factor": config.get("partial_rotary_factor"),
        _ORIGINAL: model.context,
        **given,
    }
    return settings | {_ORIGINAL: int(positive(config, _ORIGINAL, settings[_ORIGINAL]))}


def _unscaled(settings: Settings, model: Hyperparameters) -> Rope:
    return Rope(model.context)


def _linear(settings: Settings, model: Hyperparameters) -> Rope:
    factor = positive(settings, "factor")
    return Rope(model.context, {Keys.Rope.SCALING_TYPE: "linear", Keys.Rope.SCALING_FACTOR: factor})


def _yarn(settings: Settings, model: Hyperparameters) -> Rope:
    # llama.cpp takes the ramp from its command line, whatever the file says.
    ramp = settings.get("beta_fast") or 32, settings.get("beta_slow") or 1
    if ramp != (32, 1) or not settings.get("truncate", True):
        raise Unconvertible("llama.cpp runs YaRN only with beta_fast=32, beta_slow=1 and truncate")
    factor = positive(settings, "factor", model.context / settings[_ORIGINAL])

    def magnitude(weight: float = 1) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    implied = magnitude()
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        implied = magnitude(positive(settings, "mscale"))
        implied /= magnitude(positive(settings, "mscale_all_dim"))
    metadata = {
        Keys.Rope.SCALING_TYPE: "yarn",
        Keys.Rope.SCALING_FACTOR: factor,
        Keys.Rope.SCALING_ORIG_CTX_LEN: settings[_ORIGINAL],
        # llama.cpp multiplies this by the usual magnitude.
        Keys.Rope.SCALING_ATTN_FACTOR: positive(settings, "attention_factor", implied)
        / magnitude(),
    }
    return Rope(max(model.context, int(factor * settings[_ORIGINAL])), metadata)


def _llama3(settings: Settings, model: Hyperparameters) -> Rope:
    """Slow frequencies are divided by the factor, fast ones are kept, and the rest are blended."""
    low, high = positive(settings, "low_freq_factor"), positive(settings, "high_freq_factor")
    exponents = np.arange(0, model.head_size, 2) / model.head_size
    turns = settings[_ORIGINAL] / (2 * np.pi * positive(settings, "rope_theta") ** exponents)
    kept = np.clip((turns - low) / max(high - low, 1e-9), 0, 1)
    divisors = 1 / (kept + (1 - kept) / positive(settings, "factor"))
    return Rope(model.context, tensors={"rope_freqs.weight": divisors.astype(np.float32)})


def _longrope(settings: Settings, model: Hyperparameters) -> Rope:
    tensors = {}
    for length in ("long", "short"):
        key = f"{length}_factor"
        values = settings.get(key)
        if not isinstance(values, list) or len(values) != model.head_size // 2:
            raise CheckpointError(f"config.json: {key} must list {model.head_size // 2} numbers")
        divisors = [positive({key: value}, key) for value in values]
        tensors[f"rope_factors_{length}.weight"] = np.array(divisors, np.float32)
    factor = positive(settings, "factor", model.context / settings[_ORIGINAL])
    implied = math.sqrt(1 + math.log(max(factor, 1), max(settings[_ORIGINAL], 2)))
    metadata = {
        Keys.Rope.SCALING_TYPE: "longrope",
        Keys.Rope.SCALING_ORIG_CTX_LEN: settings[_ORIGINAL],
        Keys.Rope.SCALING_ATTN_FACTOR: positive(settings, "attention_factor", implied),
    }
    return Rope(model.context, metadata, tensors)


_SCALINGS: dict[str, Callable[[Settings, Hyperparameters], Rope]] = {
    "default": _unscaled,
    "dynamic": _unscaled,  # it changes nothing within the context that the file declares
    "linear": _linear,
    "yarn": _yarn,
    "llama3": _llama3,
    "longrope": _longrope,
}
