"""llama-quantize's presets, as tables: a base type, and the tensors that get more bits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gguf import LlamaFileType

from bitwright.errors import FormatError

DEFAULT_PRESET = "q4_k_m"


class Traits(NamedTuple):
    """All that presets ask about a model."""

    layers: int
    experts: int
    queries_per_key: int
    is_falcon: bool
    is_70b: bool
    has_imatrix: bool


class Place(NamedTuple):
    """A tensor is number `position` of the `total` of its kind in the model."""

    position: int
    total: int
    model: Traits


Condition = Callable[[Place], bool]
#: The first condition that holds gives the type.
Upgrades = tuple[tuple[Condition, str], ...]


def _always(place: Place) -> bool:
    return True


def _first(count: int) -> Condition:
    return lambda place: place.position < count


def _first_eighth(place: Place) -> bool:
    return place.position < place.total // 8


def _first_sixteenth(place: Place) -> bool:
    return place.position < place.total // 16


def _ends_and_every_third(place: Place) -> bool:
    inside = place.position - place.total // 8
    return inside < 0 or place.position >= 7 * place.total // 8 or inside % 3 == 2


def _few_key_heads(place: Place) -> bool:
    return place.model.queries_per_key >= 4


def _eight_experts(place: Place) -> bool:
    return place.model.experts == 8


def _early_with_imatrix(place: Place) -> bool:
    return _first_eighth(place) and place.model.has_imatrix


def _early_without_imatrix(place: Place) -> bool:
    return _first_eighth(place) and not place.model.has_imatrix


@dataclass(frozen=True)
class Preset:
    name: str
    base: str
    #: By the kinds of `names.kind_of`.
    upgrades: Mapping[str, Upgrades] = field(default_factory=dict)
    #: What replaces those entries for Falcon.
    falcon: Mapping[str, Upgrades] = field(default_factory=dict)

    @property
    def file_type(self) -> int:
        return LlamaFileType["ALL_F32" if self.name == "f32" else f"MOSTLY_{self.name.upper()}"]

    def layer_type(self, kind: str, place: Place) -> str:
        if kind in ("key", "value") and _eight_experts(place):
            return "q8_0"
        upgrades = self.upgrades
        if place.model.is_falcon:
            upgrades = {**upgrades, "attention_output": (), **self.falcon}
        chosen = next((name for holds, name in upgrades.get(kind, ()) if holds(place)), self.base)
        if kind == "value" and place.model.is_70b and chosen in ("q3_k", "q4_k"):
            return "q5_k"
        return chosen

    def output_type(self, model: Traits) -> str:
        return "q8_0" if model.is_falcon or self.base == "q8_0" else "q6_k"


def _attention_output(dense: str, eight_experts: str = "q5_k") -> dict[str, Upgrades]:
    return {"attention_output": ((_eight_experts, eight_experts), (_always, dense))}


_MEDIUM: dict[str, Upgrades] = {
    "value": ((_ends_and_every_third, "q6_k"),),
    "down": ((_ends_and_every_third, "q6_k"),),
}
_NONLINEAR: dict[str, Upgrades] = {
    "value": ((_few_key_heads, "q5_k"),),
    "down": ((_early_without_imatrix, "q5_k"),),
    "attention_output": ((_eight_experts, "q5_k"),),
}

_PRESETS = (
    Preset(
        "q2_k",
        "q2_k",
        {"value": ((_few_key_heads, "q4_k"), (_always, "q3_k")), "down": ((_always, "q3_k"),)}
        | _attention_output("q3_k"),
    ),
    Preset(
        "q2_k_s", "q2_k", {"value": ((_few_key_heads, "q4_k"),), "down": ((_first_eighth, "q4_k"),)}
    ),
    Preset("q3_k_s", "q3_k", _attention_output("q3_k")),
    Preset(
        "q3_k_m",
        "q3_k",
        {
            "value": ((_first(2), "q5_k"), (_always, "q4_k")),
            "down": ((_first_sixteenth, "q5_k"), (_always, "q4_k")),
            **_attention_output("q4_k"),
        },
        falcon={"down": ((_first_sixteenth, "q5_k"), (_ends_and_every_third, "q4_k"))},
    ),
    Preset(
        "q3_k_l",
        "q3_k",
        {
            "value": ((_always, "q5_k"),),
            "down": ((_always, "q5_k"),),
            **_attention_output("q5_k", eight_experts="q3_k"),
        },
        falcon={"down": ((_always, "q4_k"),), "attention_output": ((_always, "q4_k"),)},
    ),
    Preset("q4_0", "q4_0", {"down": ((_early_with_imatrix, "q4_1"),)}),
    Preset("q4_1", "q4_1"),
    Preset(
        "q4_k_s",
        "q4_k",
        {"value": ((_first(4), "q5_k"),), "down": ((_first_eighth, "q5_k"),)}
        | _attention_output("q4_k"),
        falcon={"down": ()},
    ),
    Preset(
        "q4_k_m",
        "q4_k",
        _MEDIUM | _attention_output("q4_k"),
        falcon={"down": ((_first_sixteenth, "q6_k"), (_ends_and_every_third, "q5_k"))},
    ),
    Preset("q5_0", "q5_0", {"down": ((_early_with_imatrix, "q5_1"),)}),
    Preset("q5_1", "q5_1"),
    Preset("q5_k_s", "q5_k"),
    Preset("q5_k_m", "q5_k", _MEDIUM),
    Preset("q6_k", "q6_k"),
    Preset("q8_0", "q8_0"),
    Preset("iq4_nl", "iq4_nl", _NONLINEAR),
    Preset("iq4_xs", "iq4_xs", _NONLINEAR),
    # Stacked experts get the base type, and every other matrix q8_0.
    Preset("mxfp4_moe", "mxfp4"),
    Preset("f16", "f16"),
    Preset("bf16", "bf16"),
    Preset("f32", "f32"),
)
PRESETS = {preset.name: preset for preset in _PRESETS}
_ALIASES = {"q3_k": "q3_k_m", "q4_k": "q4_k_m", "q5_k": "q5_k_m", "mxfp4": "mxfp4_moe"}

#: For rows that are no multiple of 256: a type with blocks of 32 that loses no more.
FALLBACKS = {
    "q2_k": "q4_0",
    "q3_k": "q4_0",
    "q4_k": "q5_0",
    "q5_k": "q5_1",
    "q6_k": "q8_0",
    "iq4_xs": "iq4_nl",
}


def as_preset(name: str) -> Preset:
    """The preset of this name, in any letter case."""
    lowered = name.strip().lower()
    if preset := PRESETS.get(_ALIASES.get(lowered, lowered)):
        return preset
    raise FormatError(f"{name!r} is not a preset that we write as GGUF; use {', '.join(PRESETS)}")
