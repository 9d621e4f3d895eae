"""How compressed-tensors describes a format and stores a layer, and how that maps to ours.

Its integer codes are our little-endian bit stream, with rows padded to whole int32 words, and with
2^(bits−1) added to every signed code. Zero points are packed the same way, but down the columns.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from bitwright.checkpoints.bit_streams import pack_codes, unpack_codes
from bitwright.checkpoints.tensor import Slab
from bitwright.errors import FormatError
from bitwright.formats import Format, Part
from bitwright.formats.format import Shape
from bitwright.formats.grids import E4M3, Float, Integers

_WORD = np.dtype(np.int32)


def require_supported(format: Format) -> None:
    if not (
        (isinstance(format.grid, Integers) or format.grid == E4M3)
        and isinstance(format.scale_type, Float)
        and format.layout is None
        and format.axis == 0
        and (format.symmetric or format.granularity != "tensor")
    ):
        raise FormatError(
            f"a compressed-tensors folder cannot hold {format}. It takes int2 to int8 and fp8 by "
            "group or channel (int4-g32, int4-g128-asym, int8-ch, fp8-ch); write a .safetensors "
            "or .gguf file for other formats"
        )


def compression_name(format: Format) -> str:
    return "pack-quantized" if isinstance(format.grid, Integers) else "naive-quantized"


def weight_arguments(format: Format) -> dict[str, Any]:
    """The "weights" record of a config group."""
    return {
        "type": "int" if isinstance(format.grid, Integers) else "float",
        "num_bits": format.bits,
        "symmetric": format.symmetric,
        "strategy": format.granularity,
        "group_size": format.group_size or None,
        "dynamic": False,
    }


def format_of(arguments: Mapping[str, Any], scale: str) -> Format:
    """The inverse of `weight_arguments`."""
    grid = f"{'int' if arguments.get('type', 'int') == 'int' else 'fp'}{arguments.get('num_bits')}"
    strategy = str(arguments.get("strategy"))
    scopes = {"tensor": "tensor", "channel": "ch", "group": f"g{arguments.get('group_size')}"}
    mode = "sym" if arguments.get("symmetric", True) else "asym"
    format = Format.parse(f"{grid}-{scopes.get(strategy, strategy)}-{mode}-{scale}")
    require_supported(format)
    return format


@lru_cache(maxsize=1024)
def layer_arrays(format: Format, shape: Shape, packed: bool = True) -> Mapping[str, Part]:
    """What is stored for a layer, by the names that follow the layer's own."""
    rows, columns = shape
    scales = format.parts(shape)["scales"]
    arrays = {
        "weight_scale": Part(scales.dtype, (1,)) if format.granularity == "tensor" else scales
    }
    if not packed or format.grid == E4M3:
        return {"weight": Part(format.grid.dtype, shape), **arrays}  # type: ignore[union-attr]
    arrays["weight_packed"] = Part(_WORD, (rows, _words(columns, format.bits)))
    arrays["weight_shape"] = Part(np.dtype(np.int64), (2,))
    if not format.symmetric:
        arrays["weight_zero_point"] = Part(_WORD, (_words(rows, format.bits), scales.shape[1]))
    return arrays


def to_stored_codes(format: Format, data: np.ndarray) -> tuple[str, np.ndarray]:
    """Some rows of our "data" part as theirs, with the name of the array that they belong to."""
    if format.grid == E4M3:
        return "weight", data
    return "weight_packed", _padded_to_words(_flip_sign_bit(format, data))


def to_stored_zero_points(format: Format, zero_points: np.ndarray) -> np.ndarray:
    return _padded_to_words(pack_codes(zero_points.T, format.bits)).view(_WORD).T


def from_stored(format: Format, shape: Shape, arrays: Mapping[str, np.ndarray]) -> Slab:
    """Our parts, from the arrays that `layer_arrays` names."""
    expected = format.parts(shape)
    parts = {"scales": arrays["weight_scale"].reshape(expected["scales"].shape)}
    if "weight" in arrays:
        return {"data": arrays["weight"].view(np.uint8), **parts}
    data = arrays["weight_packed"].view(np.uint8)[:, : expected["data"].shape[1]]
    parts["data"] = np.ascontiguousarray(_flip_sign_bit(format, data))
    if not format.symmetric:
        stream = np.ascontiguousarray(arrays["weight_zero_point"].T).view(np.uint8)
        parts["zero_points"] = np.ascontiguousarray(unpack_codes(stream, format.bits, shape[0]).T)
    return parts


def _flip_sign_bit(format: Format, data: np.ndarray) -> np.ndarray:
    """Only our signed 8-bit codes are two's complement."""
    return data ^ np.uint8(0x80) if format.bits == 8 and format.symmetric else data


def _padded_to_words(rows: np.ndarray) -> np.ndarray:
    padding = -rows.shape[1] % _WORD.itemsize
    return np.ascontiguousarray(np.pad(rows, ((0, 0), (0, padding))) if padding else rows)


def _words(count: int, bits: int) -> int:
    return -(-count * bits // 32)
