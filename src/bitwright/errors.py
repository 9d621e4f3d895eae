"""The errors that bad input raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class BitwrightError(ValueError):
    """Input that bitwright cannot accept. The message names the cause."""


class FormatError(BitwrightError):
    """A format that does not exist, or does not suit the tensor, method or container."""


class TensorError(BitwrightError):
    """Values that cannot be processed: not finite, too large, or of the wrong shape or type."""


class RangeError(TensorError):
    """Finite values that are too large for a format, or for its scales."""


class CheckpointError(BitwrightError):
    """A file or model that is damaged or unsupported."""


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Put `subject`, such as a tensor's or a file's name, before the errors raised inside."""
    try:
        yield
    except BitwrightError as error:
        raise type(error)(f"{subject}: {error}") from None
