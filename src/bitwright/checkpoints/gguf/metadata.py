"""A GGUF file's keys and values."""

import struct
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
from gguf import GGUFValueType

from bitwright.checkpoints.gguf.cursor import Cursor
from bitwright.errors import CheckpointError, naming

DEEPEST_ARRAY = 8

_STRING, _ARRAY = GGUFValueType.STRING, GGUFValueType.ARRAY
_DTYPES: dict[int, np.dtype] = {
    kind: np.dtype(kind.name.lower()) for kind in GGUFValueType if kind not in (_STRING, _ARRAY)
}
_KINDS = {dtype: kind for kind, dtype in _DTYPES.items()}
_length = struct.Struct("<Q").pack


class Metadata(MutableMapping[str, Any]):
    """Values stay as the file's bytes until asked for, so a copy is exact and quick.

    An int is stored as uint32 and a float as float32; NumPy values keep their own type. Arrays of
    numbers come back as NumPy arrays, and arrays of strings as lists.
    """

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._stored: dict[str, bytes] = {}
        if isinstance(values, Metadata):
            self._stored.update(values._stored)
        elif values:
            self.update(values)

    @staticmethod
    def read(cursor: Cursor, count: int) -> "Metadata":
        metadata = Metadata()
        for _ in range(count):
            key = cursor.name()
            if key in metadata:
                raise CheckpointError(f"the key {key!r} appears twice")
            start = cursor.position
            with naming(f"key {key!r}"):
                _skip(cursor, cursor.integer("I"), 1, depth=0)
            metadata._stored[key] = cursor.data[start : cursor.position]
        return metadata

    def to_bytes(self) -> bytes:
        return b"".join(encode_string(key) + value for key, value in self._stored.items())

    def integer(self, key: str, default: int) -> int:
        """A whole number; of one given for each layer, the first."""
        value = self.get(key, default)
        if isinstance(value, np.ndarray) and value.size:
            value = value[0].item()
        if not isinstance(value, int):
            raise CheckpointError(f"the key {key!r} must be a whole number")
        return value

    def __or__(self, other: "Metadata") -> "Metadata":
        joined = Metadata()
        joined._stored = self._stored | other._stored
        return joined

    def __getitem__(self, key: str) -> Any:
        cursor = Cursor(self._stored[key])
        return _decode(cursor, cursor.integer("I"))

    def __setitem__(self, key: str, value: Any) -> None:
        try:
            self._stored[key] = _encode(value)
        except (OverflowError, UnicodeEncodeError) as error:
            raise CheckpointError(f"GGUF cannot hold the value of {key!r}: {error}") from None

    def __delitem__(self, key: str) -> None:
        del self._stored[key]

    def __contains__(self, key: object) -> bool:
        return key in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def encode_string(text: str) -> bytes:
    raw = text.encode()
    return _length(len(raw)) + raw


def _skip(cursor: Cursor, kind: int, count: int, depth: int) -> None:
    if kind == _STRING:
        cursor.skip_strings(count)
    elif kind in _DTYPES:
        cursor.skip(count * _DTYPES[kind].itemsize)
    elif kind != _ARRAY:
        raise CheckpointError(f"{kind} is not a GGUF value type")
    elif depth == DEEPEST_ARRAY:
        raise CheckpointError(f"arrays are nested more than {DEEPEST_ARRAY} deep")
    else:
        cursor.expect_items(16 * count)  # an array takes as long to walk as 16 strings
        for _ in range(count):
            _skip(cursor, cursor.integer("I"), cursor.integer("Q"), depth + 1)


def _decode(cursor: Cursor, kind: int) -> Any:
    if kind == _STRING:
        return cursor.take(cursor.integer("Q")).decode(errors="replace")
    if kind != _ARRAY:
        return np.frombuffer(cursor.take(_DTYPES[kind].itemsize), _DTYPES[kind]).item()
    kind, count = cursor.integer("I"), cursor.integer("Q")
    if kind in _DTYPES:
        return np.frombuffer(cursor.take(count * _DTYPES[kind].itemsize), _DTYPES[kind])
    return [_decode(cursor, kind) for _ in range(count)]


def _encode(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", _STRING) + encode_string(value)
    if isinstance(value, list):
        strings = b"".join([_length(len(raw)) + raw for raw in map(str.encode, value)])
        return struct.pack("<IIQ", _ARRAY, _STRING, len(value)) + strings
    if isinstance(value, np.ndarray):
        return struct.pack("<IIQ", _ARRAY, _KINDS[value.dtype], value.size) + value.tobytes()
    if type(value) is float:
        return struct.pack("<If", GGUFValueType.FLOAT32, value)
    scalar = np.asarray(value, np.uint32 if type(value) is int else None)
    return struct.pack("<I", _KINDS[scalar.dtype]) + scalar.tobytes()
