"""The formats that each tensor of an output could have."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container, PlannedTensor, Request
from bitwright.checkpoints.gguf import PRESETS, GgufContainer
from bitwright.checkpoints.gguf.metadata import Metadata
from bitwright.checkpoints.gguf.mixture import choose_formats
from bitwright.checkpoints.gguf.names import is_quantizable
from bitwright.checkpoints.native.writing import NativeFile
from bitwright.formats import GGML_FORMATS, Format, as_format
from bitwright.formats.format import Shape
from bitwright.planning.dimensions import dimensions_of
from bitwright.planning.weights import as_gguf

#: Lays out the output for a request.
Build = Callable[[Request], Container]


class Choices(NamedTuple):
    """The formats that one tensor could have, and its size in each."""

    formats: Sequence[Format | None]
    sizes: Sequence[int]
    #: The tensor in the first of its smallest formats.
    smallest: PlannedTensor


#: By the source's name.
Options = Mapping[str, Choices]

_NATIVE_FORMATS = (*GGML_FORMATS, *(f"int{n}-g64-asym-f16" for n in range(2, 7)), "int8-ch-f16")
_FOLDER_FORMATS = (*(f"int{bits}-g128" for bits in range(2, 7)), "int4-g32", "int8-ch")


def options_of(build: Build, request: Request, floats: Container) -> Options:
    """For the tensors whose format the request leaves open. `floats` is its output as f32."""
    is_gguf = isinstance(floats, GgufContainer)
    # What the user set is what stays the same under two very different formats.
    narrow = build(replace(request, format="q4_0" if is_gguf else "int4-g32", pure=is_gguf))
    wide = floats if is_gguf else build(replace(request, format="int8-g32", pure=False))
    if is_gguf:
        return {
            planned.source.name: _gguf_options(planned, request)
            for planned, other in zip(narrow.tensors, wide.tensors, strict=True)
            if planned.stored != other.stored and is_quantizable(planned.name, planned.shape)
        }
    open_names = [
        planned.name
        for planned, other in zip(narrow.tensors, wide.tensors, strict=True)
        if planned.stored != other.stored
    ]
    names = _NATIVE_FORMATS if isinstance(floats, NativeFile) else _FOLDER_FORMATS
    options: dict[str, dict[Format | None, PlannedTensor]] = {name: {} for name in open_names}
    for format in (None, *map(as_format, names)):
        formats = dict.fromkeys(open_names, format) | dict(request.formats)
        for planned in build(replace(request, formats=formats)).tensors:
            if planned.name in options and (not format or format.fits(planned.shape)):
                options[planned.name].setdefault(planned.format, planned)
    return {name: _choices(by_format.values()) for name, by_format in options.items()}


def preset_choices(checkpoint: Checkpoint, options: Options, request: Request) -> list[list[int]]:
    """For each GGUF preset, the place among each tensor's options of the format that it gives."""
    if checkpoint.kind != "gguf":
        checkpoint = as_gguf(checkpoint, dimensions_of(checkpoint))
    floats = [tensor for tensor in checkpoint.tensors.values() if tensor.is_float]
    shapes = {t.name: t.shape for t in floats if is_quantizable(t.name, t.shape)}
    formats = {row.smallest.name: row.formats for row in options.values()}
    metadata, choices = Metadata(checkpoint.metadata), []
    for preset in PRESETS.values():
        given = choose_formats(shapes, metadata, preset, Request(imatrix=request.imatrix))
        if all(given[name].format in row for name, row in formats.items()):
            choices.append([row.index(given[name].format) for name, row in formats.items()])
    return choices


def _choices(alternatives: Iterable[PlannedTensor]) -> Choices:
    planned = list(alternatives)
    sizes = [each.nbytes for each in planned]
    return Choices([each.format for each in planned], sizes, planned[sizes.index(min(sizes))])


def _gguf_options(planned: PlannedTensor, request: Request) -> Choices:
    formats, sizes = _gguf_formats(planned.shape, planned.source.type_name in ("f32", "f64"))
    least, method = formats[sizes.index(min(sizes))], planned.method or request.method
    return Choices(formats, sizes, replace(planned, format=least, method=method))


@lru_cache(maxsize=256)
def _gguf_formats(shape: Shape, is_wide: bool) -> tuple[Sequence[Format], Sequence[int]]:
    formats = [f for f in GGML_FORMATS.values() if shape[-1] % f.block_size == 0]
    formats += map(as_format, ["f16", "f32"] if is_wide else ["f16"])
    return formats, [format.nbytes(shape) for format in formats]
