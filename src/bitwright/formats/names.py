"""Formats from names, and names from formats."""

import re
from functools import lru_cache
from typing import Any

from bitwright.errors import FormatError
from bitwright.formats.format import Format
from bitwright.formats.ggml import GGML_FORMATS
from bitwright.formats.grids import (
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    F32,
    FLOATS,
    NF4,
    Grid,
    Integers,
    Table,
)

_FIXED = {
    **{name: Format(grid) for name, grid in FLOATS.items()},
    "mxfp8": Format(E4M3, "group", 32, scale_type=E8M0),
    "mxfp8-e5m2": Format(E5M2, "group", 32, scale_type=E8M0),
    "nvfp4": Format(E2M1, "group", 16, scale_type=E4M3, super_scale="tensor"),
}
_GRIDS: dict[str, Grid] = {grid.name: grid for grid in (NF4, E2M1, E4M3, E5M2)}
_SYNONYMS = {
    r"^(mxfp8)-e4m3$": r"\1",
    r"^fp4-e2m1": "fp4",
    r"^(e4m3|e5m2)": r"fp8-\1",
    r"^fp8(?!-e)": "fp8-e4m3",
    r"\b(?:float|fp)(16|32)\b": r"f\1",
    r"\bbfloat16\b": "bf16",
}
_GRID = re.compile(r"(int|lloyd|codebook)(\d{1,3})|nf4|fp4|fp8-e4m3|fp8-e5m2")
_MODIFIER = re.compile(
    r"-(?:(?P<scope>tensor|ch(?:-?\d{1,2})?|g\d{1,9})|(?P<mode>a?sym)|(?P<scale>f32|f16|bf16|dq))"
)
_DEFAULT_GROUP = "g64"


def as_format(format: Format | str) -> Format:
    """The format itself, or the one that it names."""
    if isinstance(format, Format):
        return format
    if not isinstance(format, str):
        raise FormatError(f"a format is a name or a Format, not {format!r}")
    return _parse(format)


def name_of(format: Format) -> str:
    """The shortest name that parses to `format`, a codebook's values aside."""
    if format.layout:
        return format.layout.name
    for name, fixed in _FIXED.items():
        if fixed == format:
            return name
    scope = {
        "tensor": "tensor",
        "channel": f"ch{format.axis or ''}",
        "group": f"g{format.group_size}",
    }[format.granularity]
    words = [format.grid.name]
    if scope != _default_scope(format.grid):
        words.append(scope)
    if format.offset:
        words.append("asym")
    if format.scale_type != F32:
        words.append("dq" if format.super_scale else format.scale_type.name)
    return "-".join(words)


def _default_scope(grid: Grid) -> str:
    return _DEFAULT_GROUP if isinstance(grid, Table) or grid == E2M1 else "tensor"


@lru_cache(maxsize=1024)
def _parse(typed: str) -> Format:
    name = typed.strip().lower()
    if format := GGML_FORMATS.get(name.replace("-", "_")):
        return format
    name = name.replace("_", "-")
    for pattern, replacement in _SYNONYMS.items():
        name = re.sub(pattern, replacement, name)
    if name in _FIXED:
        return _FIXED[name]

    head = _GRID.match(name)
    if not head:
        raise _unknown(typed)
    words: dict[str | None, str] = {}
    position = head.end()
    while position < len(name):
        modifier = _MODIFIER.match(name, position)
        if not modifier or modifier.lastgroup in words:
            raise _unknown(typed)
        words[modifier.lastgroup] = modifier[0][1:]
        position = modifier.end()

    asymmetric = words.get("mode") == "asym"
    if asymmetric and head[1] != "int":
        raise FormatError(f"{typed!r}: only integer formats can be asymmetric")
    grid = _GRIDS.get(head[0]) or _sized_grid(head[1], int(head[2]), asymmetric)
    return Format(
        grid,
        offset="zero_point" if asymmetric else None,
        **_scope_fields(words.get("scope", _default_scope(grid))),
        **_scale_fields(words.get("scale", "f32")),
    )


def _sized_grid(family: str, bits: int, asymmetric: bool) -> Grid:
    fewest = 2 if family == "int" else 1
    if not fewest <= bits <= 8:
        raise FormatError(f"{family} formats have from {fewest} to 8 bits, not {bits}")
    if family != "int":
        return Table(f"{family}{bits}", bits, stored=True)
    return Integers.unsigned(bits) if asymmetric else Integers.signed(bits)


def _scope_fields(scope: str) -> dict[str, Any]:
    if scope.startswith("ch"):
        return {"granularity": "channel", "axis": int(scope[2:] or 0)}
    return {} if scope == "tensor" else {"granularity": "group", "group_size": int(scope[1:])}


def _scale_fields(scale: str) -> dict[str, Any]:
    if scale == "dq":
        return {"scale_type": Integers.unsigned(8), "super_scale": "span"}
    return {"scale_type": FLOATS[scale]}


def _unknown(typed: str) -> FormatError:
    return FormatError(
        f"unknown format {typed!r}. Use {', '.join([*GGML_FORMATS, *_FIXED])}; or one of int2 to "
        f"int8, lloyd1 to lloyd8, {', '.join(_GRIDS)}, optionally followed by -ch or -g32 (any "
        "group size), -asym, and -f16, -bf16 or -dq"
    )
