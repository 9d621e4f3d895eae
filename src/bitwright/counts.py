"""Counts that users give."""

from numbers import Integral

from bitwright.errors import BitwrightError


def whole_number(name: str, value: object, least: int = 0) -> int:
    """As a Python int, which cannot overflow. A float such as 7e9 will do."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or int(value) < least:  # type: ignore[call-overload]
        raise BitwrightError(f"{name} must be a whole number of {least} or more, not {value!r}")
    return int(value)  # type: ignore[call-overload]
