"""A planned tensor's bytes and their error, a slab at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from bitwright.checkpoints.container import PlannedTensor
from bitwright.checkpoints.tensor import Slab
from bitwright.errors import FormatError
from bitwright.quantization import ErrorStats, QuantizedTensor, compare, quantize_slabs
from bitwright.quantization.backend import kernels
from bitwright.quantization.inputs import as_rows, unusable_error

Slabs = Iterable[tuple[Slab, ErrorStats]]
#: Encodes `planned.weights()` in `planned.format`, with rows in the source's order.
Encoder = Callable[[PlannedTensor], Slabs]


def encode(planned: PlannedTensor) -> Slabs:
    """The default encoder, which needs nothing but the weights."""
    format, method, importance = planned.format, planned.method, planned.importance
    assert format is not None
    percentile = planned.percentile
    if format.plain_dtype is not None:
        method = importance = percentile = None
    slabs_of = partial(quantize_slabs, format=format, method=method, percentile=percentile)
    if importance is not None and importance.ndim == 2:
        for expert, own_importance in zip(planned.weights(), importance, strict=True):
            yield from slabs_of(expert, importance=own_importance)
        return
    for weights in _independent_pieces(planned):
        yield from slabs_of(weights, importance=importance)


def ready_slabs(planned: PlannedTensor, quantized: QuantizedTensor) -> Slabs:
    """For an encoder that has a whole tensor ready, as calibration does."""
    if (quantized.format, quantized.shape) != (
        planned.format,
        planned.shape,
    ) or quantized.transposed:
        raise FormatError(
            f"needs {planned.format} of shape {planned.shape}, "
            f"not {quantized.format} of shape {quantized.shape}"
        )
    return [(dict(quantized.parts), compare(planned.weights(), quantized))]


def copied(planned: PlannedTensor) -> Slab:
    """The bytes of a tensor that passes through."""
    source = planned.source
    if source.is_quantized:
        return source.stored_parts()
    values = planned.weights()
    if source.is_parameter and values.size and not kernels.value_range(as_rows(values))[0]:
        raise unusable_error(values)
    return {"data": values}


def in_row_order(slabs: Iterable[Slab], row_order: np.ndarray) -> Iterator[Slab]:
    """Rows are encoded independently, so their bytes can be moved in place of the weights."""
    data = np.concatenate([slab["data"].reshape(-1).view(np.uint8) for slab in slabs])
    yield {"data": data.reshape(len(row_order), -1)[row_order]}


def _independent_pieces(planned: PlannedTensor) -> Iterable[np.ndarray]:
    """A packed source is decoded in slabs wherever their encodings join up to the whole."""
    source, format = planned.source, planned.format
    if source.is_quantized and format and planned.transposed == source.transposed:
        loaded = source.load()
        if isinstance(loaded, np.ndarray):
            return [loaded]
        by_rows = format.plain_dtype is not None or (format.layout and loaded.format.layout)
        if by_rows and loaded.format.axis == 0 and planned.shape[-1] % format.block_size == 0:
            return loaded.dequantize_slabs(np.float32)
    return [planned.weights()]
