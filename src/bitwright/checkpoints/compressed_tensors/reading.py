"""The packed layers of a compressed-tensors checkpoint as single tensors."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.compressed_tensors.layout import format_of, from_stored, layer_arrays
from bitwright.checkpoints.mapping import checked_shape
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError, FormatError, naming
from bitwright.formats import Format
from bitwright.formats.format import Shape

if TYPE_CHECKING:
    from bitwright.quantization import QuantizedTensor

_ARRAYS = ("weight", "weight_packed", "weight_scale", "weight_shape", "weight_zero_point")


def read_compressed_tensors(raw: Checkpoint) -> Checkpoint:
    """Any other checkpoint comes back as it is."""
    config = dict(raw.config)
    settings = config.pop("quantization_config", None)
    if not isinstance(settings, dict) or settings.get("quant_method") != "compressed-tensors":
        return raw
    groups = settings.get("config_groups")
    if not isinstance(groups, dict) or not all(isinstance(g, dict) for g in groups.values()):
        raise CheckpointError("quantization_config has no config_groups")
    if settings.get("transform_config") or any(
        name.endswith((".weight_g_idx", ".bitmask")) for name in raw.tensors
    ):
        raise CheckpointError("rotated, reordered or sparse compressed-tensors are not supported")
    schemes = [
        (set(map(str, group["targets"])), group["weights"])
        for group in groups.values()
        if isinstance(group.get("weights"), dict) and isinstance(group.get("targets"), list)
    ]
    tensors = dict(raw.tensors)
    for name in raw.tensors:
        layer, _, leaf = name.rpartition(".")
        if leaf == "weight_scale":
            arrays = {a: tensors.pop(f"{layer}.{a}") for a in _ARRAYS if f"{layer}.{a}" in tensors}
            with naming(layer):
                tensors[f"{layer}.weight"] = _layer_tensor(layer, arrays, schemes)
    if orphan := next((name for name in tensors if name.endswith(".weight_packed")), None):
        raise CheckpointError(f"{orphan} has no weight_scale")
    return replace(raw, kind="compressed-tensors", tensors=tensors, config=config)


def _layer_tensor(
    layer: str, arrays: dict[str, Tensor], schemes: list[tuple[set[str], dict[str, Any]]]
) -> Tensor:
    shape = _layer_shape(arrays)
    stored = {name: (array.stored, array.shape) for name, array in arrays.items()}
    # Targets may be class names, which no file records. The stored arrays show which scheme it is.
    for _, arguments in sorted(schemes, key=lambda scheme: layer not in scheme[0]):
        with suppress(FormatError):
            format = format_of(arguments, arrays["weight_scale"].type_name)
            whole_bytes = format.bits == 8 and format.symmetric and "weight" in arrays
            if stored == layer_arrays(format, shape, packed=not whole_bytes):
                load = partial(_load, format, shape, arrays)
                return Tensor(f"{layer}.weight", shape, format, format.nbytes(shape), load)
    raise CheckpointError(
        "its scheme is not one that bitwright reads: integers or FP8, by tensor, channel or group"
    )


def _layer_shape(arrays: Mapping[str, Tensor]) -> Shape:
    if "weight_shape" in arrays and arrays["weight_shape"].shape == (2,):
        return checked_shape(arrays["weight_shape"].values().tolist())
    if "weight" in arrays and len(arrays["weight"].shape) == 2:
        return arrays["weight"].shape
    raise CheckpointError("has scales, but no two-dimensional weight that bitwright reads")


def _load(format: Format, shape: Shape, arrays: Mapping[str, Tensor]) -> "QuantizedTensor":
    from bitwright.quantization import QuantizedTensor

    values = {name: array.values() for name, array in arrays.items()}
    return QuantizedTensor(format, shape, from_stored(format, shape, values))
