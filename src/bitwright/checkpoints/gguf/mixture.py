"""The type of each tensor, from a preset and the user's overrides."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from gguf import Keys

from bitwright.checkpoints.container import Request
from bitwright.checkpoints.gguf.metadata import Metadata
from bitwright.checkpoints.gguf.names import EMBEDDINGS, OUTPUT, kind_of, layer_of
from bitwright.checkpoints.gguf.presets import FALLBACKS, Place, Preset, Traits
from bitwright.checkpoints.gguf.tensor_types import type_of
from bitwright.errors import FormatError
from bitwright.formats import Format, as_format
from bitwright.formats.format import Shape

# llama.cpp tells a "70B" model by its depth.
_LAYERS_OF_70B = {"llama": 80, "qwen2": 80, "deci": 80, "olmo": 80, "jais2": 68}


class Choice(NamedTuple):
    format: Format
    #: Why it is not the format that was wanted.
    fallback: str | None = None


def choose_formats(
    shapes: Mapping[str, Shape], metadata: Metadata, preset: Preset, request: Request
) -> dict[str, Choice]:
    """A format for each of a model's quantizable tensors, which are given by GGUF name."""
    model = _traits(metadata, has_imatrix=request.calibrated or request.imatrix is not None)
    wanted = _overrides(shapes, request)
    values = sum(kind_of(name) == "value" for name in shapes)
    seen: Counter[str] = Counter()
    # llama-quantize counts tensors in this order, and leaves overridden ones out of its count.
    order = shapes if request.keep_split else sorted(shapes, key=lambda n: (layer_of(n), n))
    for name in order:
        if name in wanted:
            continue
        chosen = preset.base
        if request.pure or as_format(preset.base).plain_dtype is not None:
            pass
        elif preset.base == "mxfp4":
            chosen = chosen if shapes[name][-3:-2] > (1,) else "q8_0"
        elif _is_output(name, shapes):
            chosen = preset.output_type(model)
        elif kind := kind_of(name):
            position = layer_of(name) if kind == "down" and model.experts > 1 else seen[kind]
            total = values if kind == "value" else model.layers
            chosen = preset.layer_type(kind, Place(position, total, model))
            seen[kind] += 1
        wanted[name] = as_format(chosen)
    return {name: fit_to_rows(wanted[name], shape[-1]) for name, shape in shapes.items()}


def fit_to_rows(format: Format, columns: int) -> Choice:
    type_of(format)
    if columns % format.block_size == 0:
        return Choice(format)
    smaller = as_format(FALLBACKS.get(format.name, "f16"))
    reason = f"rows of {columns} do not divide into {format.name} blocks of {format.block_size}"
    return Choice(as_format("f16") if columns % smaller.block_size else smaller, reason)


def _is_output(name: str, shapes: Mapping[str, Shape]) -> bool:
    return name == OUTPUT or (name in EMBEDDINGS and OUTPUT not in shapes)


def _overrides(shapes: Mapping[str, Shape], request: Request) -> dict[str, Format]:
    formats: dict[str, Format] = {}
    for pattern, format in request.tensor_types:
        try:
            matches = list(filter(re.compile(pattern, re.IGNORECASE).search, shapes))
        except (re.error, OverflowError) as error:
            raise FormatError(f"{pattern!r} is not a regular expression: {error}") from None
        if not matches:
            raise FormatError(f"the pattern {pattern!r} matches no tensor that can be quantized")
        formats = dict.fromkeys(matches, format) | formats
    for name in shapes:
        if name in EMBEDDINGS and request.embedding_type:
            formats[name] = request.embedding_type
        elif name == OUTPUT and request.output_type:
            formats[name] = request.output_type
        elif _is_output(name, shapes) and request.output_type:
            formats.setdefault(name, request.output_type)
    return formats


def _traits(metadata: Metadata, has_imatrix: bool) -> Traits:
    architecture = str(metadata.get(Keys.General.ARCHITECTURE))

    def number(key: str, default: int) -> int:
        return metadata.integer(key.format(arch=architecture), default)

    layers = number(Keys.LLM.BLOCK_COUNT, 0)
    heads = number(Keys.Attention.HEAD_COUNT, 0)
    key_heads = number(Keys.Attention.HEAD_COUNT_KV, heads)
    is_llama_65b = architecture == "llama" and heads == key_heads
    return Traits(
        layers=layers,
        experts=number(Keys.LLM.EXPERT_COUNT, 0),
        queries_per_key=heads // key_heads if key_heads else 0,
        is_falcon=architecture == "falcon",
        is_70b=_LAYERS_OF_70B.get(architecture) == layers and not is_llama_65b,
        has_imatrix=has_imatrix,
    )
