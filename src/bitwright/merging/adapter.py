"""PEFT's LoRA folder: adapter_config.json and adapter_model.safetensors."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bitwright.checkpoints.folders import NO_PICKLES
from bitwright.checkpoints.hub import locate
from bitwright.checkpoints.safetensors_file import SafetensorsLayout, read_safetensors
from bitwright.checkpoints.side_files import ADAPTER_CONFIG
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError, naming
from bitwright.formats import Part
from bitwright.settings_files import parse_json_object

ADAPTER_WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model."

# Those that we follow, then those that only steer training or say which layers have tensors.
# Any other that is set may change what the tensors mean, as may one that peft adds later.
_KNOWN_SETTINGS = {
    "peft_type", "r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora",
    "fan_in_fan_out", "modules_to_save", "ensure_weight_tying", "lora_bias", "init_lora_weights",
    "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "bias",
    "lora_dropout", "task_type", "inference_mode", "base_model_name_or_path", "revision",
    "auto_mapping", "peft_version", "runtime_config", "megatron_core", "qalora_group_size",
    "eva_config", "corda_config", "loftq_config", "velora_config",
}  # fmt: skip
# The others, such as PiSSA and LoftQ, change the base's weights before training.
_PLAIN_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal")
_PARTS = {
    "lora_A.weight": "a", "lora_B.weight": "b", "lora_B.bias": "bias",
    "lora_embedding_A": "a", "lora_embedding_B": "b",
    "lora_magnitude_vector": "magnitudes", "lora_magnitude_vector.weight": "magnitudes",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Layer:
    """Adds scale · b @ a to a weight seen as (out, in). DoRA then sets each row's length."""

    scale: float
    a: Tensor
    b: Tensor
    bias: Tensor | None = None
    magnitudes: Tensor | None = None

    @property
    def is_embedding(self) -> bool:
        return self.a.name.endswith("lora_embedding_A")


@dataclass(frozen=True, eq=False)
class Adapter:
    #: The file of tensors.
    path: Path
    config: Mapping[str, Any]
    #: By the module's name in the model that was tuned.
    layers: Mapping[str, Layer]
    #: Whole tensors that replace the base's: saved modules, biases and embeddings.
    saved: Mapping[str, Tensor]

    def has_own_copy(self, name: str) -> bool:
        """Whether peft trained a copy of this saved tensor, which is then tied to nothing."""
        modules = self.config.get("modules_to_save") or ()
        is_copy = any(f"{module}." in name for module in modules)
        return is_copy and not self.config.get("ensure_weight_tying")


def read_adapter(adapter: str | Path) -> Adapter:
    """From a hub id, a folder, or either file in one. No weights are read."""
    path = locate(adapter)
    folder = path if path.is_dir() else path.parent
    weights = path if path.suffix == ".safetensors" and path.is_file() else folder / ADAPTER_WEIGHTS
    with naming(str(adapter)):
        if not (folder / ADAPTER_CONFIG).is_file():
            raise CheckpointError(f"is no PEFT adapter: it has no {ADAPTER_CONFIG}")
        config = parse_json_object((folder / ADAPTER_CONFIG).read_bytes(), ADAPTER_CONFIG)
        _check_settings(config)
        if not weights.exists() and weights.with_suffix(".bin").exists():
            raise CheckpointError(NO_PICKLES)
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        saved = {}
        for key, tensor in read_safetensors(weights)[0].items():
            name = key.removeprefix(PREFIX)
            module, _, leaf = name.rpartition(".lora_")
            if module and (part := _PARTS.get(f"lora_{leaf}")):
                parts[module][part] = tensor
            else:
                saved[name.replace(".base_layer.", ".")] = tensor
        if not parts and not saved:
            raise CheckpointError("holds no tensors")
        layers = {}
        for module, tensors in parts.items():
            with naming(module):
                layers[module] = _layer(module, tensors, config)
    return Adapter(weights, config, layers, saved)


def write_adapter(
    folder: Path, factors: Mapping[str, tuple[np.ndarray, np.ndarray]], **settings: Any
) -> None:
    """An adapter that adds b @ a to each module, from its (b, a)."""
    rank = max(len(a) for _, a in factors.values())
    smaller = {f"^{re.escape(name)}": len(a) for name, (_, a) in factors.items() if len(a) < rank}
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": [*factors]}
    config |= {"rank_pattern": smaller, "alpha_pattern": smaller, **settings}
    (folder / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2) + "\n", "utf-8")
    arrays = {
        f"{PREFIX}{module}.lora_{letter}.weight": factor
        for module, pair in factors.items()
        for letter, factor in zip("BA", pair, strict=True)
    }
    entries = [(name, Part(array.dtype, array.shape)) for name, array in arrays.items()]
    SafetensorsLayout(entries, {"format": "pt"}).write(folder / ADAPTER_WEIGHTS, arrays.items())


def _check_settings(config: Mapping[str, Any]) -> None:
    if config.get("peft_type") != "LORA":
        raise CheckpointError(f"is of type {config.get('peft_type')!r:.40}; only LORA is supported")
    if unknown := [key for key, value in config.items() if value and key not in _KNOWN_SETTINGS]:
        raise CheckpointError(f"uses {unknown[0]}, which bitwright does not implement")
    if (start := config.get("init_lora_weights", True)) not in _PLAIN_INITIALIZATIONS:
        raise CheckpointError(
            f"uses init_lora_weights={start!r:.40}, which bitwright does not implement; "
            "peft can save some such adapters as plain LoRA"
        )
    for key, kind in ("rank_pattern", dict), ("alpha_pattern", dict), ("modules_to_save", list):
        if not isinstance(config.get(key) or kind(), kind):
            raise CheckpointError(f"its {key} must be a {kind.__name__}")


def _layer(module: str, parts: Mapping[str, Tensor], config: Mapping[str, Any]) -> Layer:
    if "a" not in parts or "b" not in parts:
        raise CheckpointError("needs both lora_A and lora_B")
    if ("magnitudes" in parts) != bool(config.get("use_dora")):
        raise CheckpointError("must have a lora_magnitude_vector with use_dora, and only then")
    if not all(tensor.is_float and tensor.size for tensor in parts.values()):
        raise CheckpointError("has a tensor that is empty, or is not floating point")
    rank = _setting(config, "r", "rank_pattern", module)
    a, b = parts["a"].shape, parts["b"].shape
    if a[:1] != (rank,) or b[1:2] != (rank,) or math.prod(b[2:]) != 1:
        raise CheckpointError(f"has factors of shapes {b} and {a}, but its rank is set to {rank}")
    alpha = _setting(config, "lora_alpha", "alpha_pattern", module)
    return Layer(alpha / (math.sqrt(rank) if config.get("use_rslora") else rank), **parts)


def _setting(config: Mapping[str, Any], key: str, patterns: str, module: str) -> float:
    """The first pattern that matches the end of the name overrules the setting, 8 by default."""
    value = config.get(key, 8)
    for pattern, own in (config.get(patterns) or {}).items():
        try:
            matches = re.match(rf"(.*\.)?({pattern})$", module)
        except re.error as error:
            raise CheckpointError(f"{pattern!r:.80} in {patterns} is invalid ({error})") from None
        if matches:
            value = own
            break
    if not isinstance(value, int | float) or not abs(value) < 1e30:
        raise CheckpointError(f"its {key} must be a number, not {value!r:.40}")
    return value
