"""Where the bits of a block lie."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    """`width` bits, from bit `shift`, of `count` codes: one to a byte, at bit `position`."""

    first: int
    count: int
    byte: int
    position: int
    width: int
    shift: int = 0


@dataclass(frozen=True)
class Stream:
    """`width` bits, from bit `shift`, of `count` codes: end to end, lowest bit first."""

    count: int
    byte: int
    width: int
    shift: int = 0


Fields = tuple[Run | Stream, ...]


def plane(count: int, byte: int, width: int, span: int, shift: int = 0) -> Fields:
    """Runs of `span` codes that fill the same `span` bytes from the low bits up, then move on."""
    per_byte = 8 // width
    return tuple(
        Run(run * span, span, byte + run // per_byte * span, run % per_byte * width, width, shift)
        for run in range(count // span)
    )


@dataclass(frozen=True)
class BlockLayout:
    """A block that holds its own scales, as ggml's do.

    `scale_at` and `offset_at` are byte positions. In a block of several groups they locate the
    float16 super-scales, and `group_codes` the groups' integer scales followed by their offsets.
    """

    name: str
    size: int
    nbytes: int
    codes: Fields
    scale_at: int = 0
    offset_at: int | None = None
    group_codes: Fields = ()
