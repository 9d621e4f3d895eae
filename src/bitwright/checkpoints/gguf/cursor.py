"""Reading little-endian fields from bytes that may be damaged."""

import struct
from mmap import mmap

from bitwright.errors import CheckpointError

#: The largest headers in use, with 260,000 tokens and twice as many merges, take 16 MB.
LONGEST_HEADER = 256 << 20
#: Strings and nested arrays are walked one at a time, so their number bounds a header's time.
MOST_ITEMS = 1 << 22

_LENGTH = struct.Struct("<Q")


class Cursor:
    """A position in `data` that refuses to pass its end, or `limit` bytes."""

    def __init__(self, data: bytes | mmap, limit: int = LONGEST_HEADER) -> None:
        self.data = data
        self.position = 0
        self._limit = limit
        self._items = 0

    def skip(self, size: int) -> int:
        """Move on by `size` bytes, and return where they begin."""
        start, end = self.position, self.position + size
        if size < 0 or end > len(self.data):
            raise CheckpointError(
                f"truncated or damaged: a field of {size:,} bytes at byte {start:,} "
                f"does not fit in the file's {len(self.data):,} bytes"
            )
        if end > self._limit:
            raise CheckpointError(f"the header is longer than the limit of {self._limit:,} bytes")
        self.position = end
        return start

    def take(self, size: int) -> bytes:
        return self.data[self.skip(size) : self.position]

    def integer(self, code: str) -> int:
        """The next integer, of a `struct` type such as "I"."""
        return struct.unpack("<" + code, self.take(struct.calcsize("<" + code)))[0]

    def name(self, length_code: str = "Q") -> str:
        """A key or a tensor's name, after its length."""
        start = self.position
        raw = self.take(self.integer(length_code))
        if not 0 < len(raw) < 1 << 16:
            raise CheckpointError(f"the name at byte {start:,} is {len(raw):,} bytes long")
        try:
            return raw.decode()
        except UnicodeDecodeError:
            raise CheckpointError(f"the name at byte {start:,} is not UTF-8") from None

    def expect_items(self, count: int) -> None:
        self._items += count
        if self._items > MOST_ITEMS:
            raise CheckpointError(f"the header declares more than {MOST_ITEMS:,} strings or arrays")

    def skip_strings(self, count: int) -> None:
        self.expect_items(count)
        data, end, length_at = self.data, self.position, _LENGTH.unpack_from
        try:
            for _ in range(count):  # the one loop that a vocabulary costs
                end += length_at(data, end)[0] + 8
        except (struct.error, OverflowError):
            end += 8  # past the end, as `skip` reports
        self.skip(end - self.position)
