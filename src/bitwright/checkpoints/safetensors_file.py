"""The safetensors layout. The library validates; it can neither map arrays nor stream writes."""

import json
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from bitwright.checkpoints.mapping import checked_shape, map_array
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError, naming
from bitwright.formats import Part

LONGEST_HEADER = 100_000_000  # the library's own limit
_COPY_BYTES = 1 << 26

_TYPES = {
    "BOOL": np.bool_, "C64": np.complex64,
    "U8": np.uint8, "U16": np.uint16, "U32": np.uint32, "U64": np.uint64,
    "I8": np.int8, "I16": np.int16, "I32": np.int32, "I64": np.int64,
    "F16": np.float16, "BF16": ml_dtypes.bfloat16, "F32": np.float32, "F64": np.float64,
    "F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2, "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}  # fmt: skip
_TYPE_NAMES = {np.dtype(scalar): name for name, scalar in _TYPES.items()}


def dtype_of(type_name: str) -> np.dtype:
    if type_name not in _TYPES:
        raise CheckpointError(f"type {type_name} is not supported")
    return np.dtype(_TYPES[type_name])


def read_safetensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata of one file."""
    with path.open("rb") as file:
        offset = 8 + int.from_bytes(file.read(8), "little")
    tensors = {}
    try:
        with safe_open(path, "np") as header:
            # Validation proved that the tensors lie end to end, in this order.
            for name in header.offset_keys():
                entry = header.get_slice(name)
                with naming(name):
                    part = Part(dtype_of(entry.get_dtype()), checked_shape(entry.get_shape()))
                load = partial(map_array, path, offset, *part)
                tensors[name] = Tensor(name, part.shape, part.dtype, part.nbytes, load)
                offset += part.nbytes
            return tensors, header.metadata() or {}
    except SafetensorError as error:
        raise CheckpointError(f"truncated, damaged or not a safetensors file ({error})") from None


class SafetensorsLayout:
    """Where each array will lie in a file, which is then filled piece by piece."""

    def __init__(self, entries: Iterable[tuple[str, Part]], metadata: Mapping[str, str]) -> None:
        header: dict[str, object] = {"__metadata__": dict(metadata)}
        self._spans: dict[str, tuple[int, int]] = {}
        end = 0
        # The layout allows no padding, so wider types go first to stay aligned.
        for name, part in sorted(entries, key=lambda entry: -entry[1].dtype.itemsize):
            if name in header:
                raise CheckpointError(f"two tensors would be stored under the name {name}")
            if part.dtype not in _TYPE_NAMES:
                raise CheckpointError(f"{name}: safetensors cannot hold {part.dtype}")
            span = self._spans[name] = end, end + part.nbytes
            type_name = _TYPE_NAMES[part.dtype]
            header[name] = {"dtype": type_name, "shape": part.shape, "data_offsets": span}
            end = span[1]
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        if len(text) > LONGEST_HEADER:
            raise CheckpointError(f"the header would pass {LONGEST_HEADER:,} bytes")
        self._header = len(text).to_bytes(8, "little") + text
        self.nbytes = len(self._header) + end

    def write(self, path: Path, pieces: Iterable[tuple[str, np.ndarray]]) -> None:
        """Append each piece to the array that it names."""
        positions = {name: start for name, (start, _) in self._spans.items()}
        with path.open("wb") as file:
            file.write(self._header)
            for name, piece in pieces:
                file.seek(len(self._header) + positions[name])
                positions[name] += piece.nbytes
                for rows in _contiguous_runs(piece):
                    file.write(rows.ravel().view(np.uint8).data)
        for name, (start, end) in self._spans.items():
            if positions[name] != end:
                raise CheckpointError(
                    f"{name}: got {positions[name] - start} of {end - start} bytes"
                )


def _contiguous_runs(array: np.ndarray) -> list[np.ndarray]:
    """A strided array is copied to be written, so it goes some rows at a time."""
    if array.flags.c_contiguous:
        return [array]
    return np.array_split(array, min(array.nbytes // _COPY_BYTES + 1, len(array)))
