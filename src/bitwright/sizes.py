"""Sizes as people type and read them: kB, MB and GB count in 1000s; KiB, MiB and GiB in 1024s."""

import re
from decimal import Decimal

from bitwright.errors import BitwrightError

_PREFIXES = "kmgt"
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([kmgt])(i)?)?(?:b|bytes?)?")


def parse_size(size: str | float) -> int:
    """Bytes, from `80MB`, `1.5 GiB`, `4g` or a bare number."""
    if isinstance(size, float) and size.is_integer():
        size = int(size)  # Such as 1e16, which prints with an exponent.
    match = _SIZE.fullmatch(str(size).strip().lower())
    if not match:
        raise BitwrightError(f"{size!r} is not a size; write it like 80MB, 1.5GiB or 4096")
    number, prefix, binary = match.groups()
    power = _PREFIXES.index(prefix) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def size_text(nbytes: int) -> str:
    for unit, size in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if nbytes >= size:
            return f"{nbytes / size:.{2 if size > 10**6 else 1}f} {unit}"
    return f"{nbytes} B"
