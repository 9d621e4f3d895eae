"""ggml's block types, byte for byte."""

from typing import Any

from bitwright.formats.format import Format
from bitwright.formats.grids import E2M1, E8M0, F16, IQ4, Grid, Integers, ScaleType
from bitwright.formats.layouts import BlockLayout, Fields, Run, Stream, plane

_signed, _unsigned = Integers.signed, Integers.unsigned


def _block(
    name: str,
    nbytes: int,
    grid: Grid,
    codes: Fields,
    group_size: int = 32,
    scale_type: ScaleType = F16,
    **positions: Any,
) -> Format:
    nested = "group_codes" in positions
    return Format(
        grid,
        "group",
        group_size,
        scale_type=scale_type,
        offset="minimum" if "offset_at" in positions else None,
        super_scale="block" if nested else None,
        layout=BlockLayout(name, 256 if nested else 32, nbytes, codes, **positions),
    )


# Eight scales and eight minima of 6 bits in 12 bytes. The last four of each are split in two.
_SIX_BIT_PAIRS = (
    Run(0, 4, byte=4, position=0, width=6),
    Run(8, 4, byte=8, position=0, width=6),
    Run(4, 4, byte=12, position=0, width=4),
    Run(12, 4, byte=12, position=4, width=4),
    Run(4, 4, byte=4, position=6, width=2, shift=4),
    Run(12, 4, byte=8, position=6, width=2, shift=4),
)

_FORMATS = (
    _block("q4_0", 18, _signed(4), plane(32, 2, 4, 16)),
    _block("q4_1", 20, _unsigned(4), plane(32, 4, 4, 16), offset_at=2),
    _block("q5_0", 22, _signed(5), (*plane(32, 6, 4, 16), Stream(32, 2, 1, shift=4))),
    _block(
        "q5_1", 24, _unsigned(5), (*plane(32, 8, 4, 16), Stream(32, 4, 1, shift=4)), offset_at=2
    ),
    # ggml never writes -128, and some of its dot products negate codes.
    _block("q8_0", 34, Integers(8, -127, 127), plane(32, 2, 8, 32)),
    _block(
        "q2_k", 84, _unsigned(2), plane(256, 16, 2, 32), 16, _unsigned(4),
        scale_at=80, offset_at=82, group_codes=plane(32, 0, 4, 16),
    ),
    _block(
        "q3_k", 110, _signed(3), plane(256, 32, 2, 32) + plane(256, 0, 1, 32, shift=2),
        16, _signed(6),
        scale_at=108, group_codes=plane(16, 96, 4, 8) + plane(16, 104, 2, 4, shift=4),
    ),
    _block(
        "q4_k", 144, _unsigned(4), plane(256, 16, 4, 32), 32, _unsigned(6),
        offset_at=2, group_codes=_SIX_BIT_PAIRS,
    ),
    _block(
        "q5_k", 176, _unsigned(5), plane(256, 48, 4, 32) + plane(256, 16, 1, 32, shift=4),
        32, _unsigned(6),
        offset_at=2, group_codes=_SIX_BIT_PAIRS,
    ),
    _block(
        "q6_k", 210, _signed(6), plane(256, 0, 4, 64) + plane(256, 128, 2, 32, shift=4),
        16, _signed(8),
        scale_at=208, group_codes=plane(16, 192, 8, 16),
    ),
    _block("iq4_nl", 18, IQ4, plane(32, 2, 4, 16)),
    _block(
        "iq4_xs", 136, IQ4, plane(256, 8, 4, 16), 32, _signed(6),
        group_codes=(Stream(8, 4, 4), Stream(8, 2, 2, shift=4)),
    ),
    _block("mxfp4", 17, E2M1, plane(32, 1, 4, 16), 32, E8M0),
)  # fmt: skip

#: By name, which is that of the `gguf.GGMLQuantizationType` in lower case.
GGML_FORMATS = {format.layout.name: format for format in _FORMATS if format.layout}
