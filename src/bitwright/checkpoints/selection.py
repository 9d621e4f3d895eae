"""Which format each tensor gets in a safetensors output."""

import re
from collections.abc import Callable
from dataclasses import replace

from bitwright.checkpoints.container import PlannedTensor, Request
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import is_token_embedding
from bitwright.errors import FormatError, naming
from bitwright.formats import GGML_FORMATS, Format
from bitwright.formats.format import LONGEST_SHORT_GROUP, Shape

#: Gives the format that a container stores a tensor in, and the reason if that is a fallback.
Fit = Callable[[PlannedTensor, Format], tuple[Format | None, str | None]]


def requested_format(tensor: Tensor, request: Request, default: Format | None) -> Format | None:
    if tensor.name in request.formats:
        return request.formats[tensor.name]
    if request.embedding_type and is_token_embedding(tensor):
        return request.embedding_type
    if request.output_type and tensor.role == "head":
        return request.output_type
    return None if tensor.role == "other" else default


def plan_tensor(tensor: Tensor, format: Format | None, request: Request, fit: Fit) -> PlannedTensor:
    # Packed bytes that pass through are already laid out as (out, in).
    kept = PlannedTensor(tensor.name, tensor, transposed=tensor.is_quantized and tensor.transposed)
    if format is None or format.name == tensor.type_name:
        if not isinstance(tensor.stored, str):
            return kept
        note = f"{tensor.stored} can be stored in GGUF only"
        return PlannedTensor(tensor.name, tensor, Format.parse("f32"), fallback=note)
    if format.plain_dtype is not None:
        return PlannedTensor(tensor.name, tensor, format)
    with naming(tensor.name):
        fitted, reason = fit(
            PlannedTensor(tensor.name, tensor, transposed=tensor.transposed), format
        )
        if fitted is None or fitted.name == tensor.type_name:
            return PlannedTensor(tensor.name, tensor, fallback=reason, transposed=kept.transposed)
        request.require_quantizable(tensor)
    # Over a whole row, the search clips the few large weights that a model depends on most.
    is_grouped = format.granularity == fitted.granularity == "group"
    method = request.method or ("mse" if is_grouped else "minmax")
    return PlannedTensor(
        tensor.name,
        tensor,
        fitted,
        method,
        reason,
        tensor.transposed,
        percentile=request.percentile,
    )


def nearest_fit(planned: PlannedTensor, format: Format) -> tuple[Format, str | None]:
    """The format itself or, where rows do not divide into its blocks, one of about its size."""
    shape: Shape = planned.shape
    if planned.source.role == "experts" and format.granularity == "channel" and not format.axis:
        # A channel is a row of one expert, not the whole expert.
        size, reason = shape[-1], None
        if size > LONGEST_SHORT_GROUP and size * format.bits % 8:
            size, reason = LONGEST_SHORT_GROUP, f"an expert's rows of {size} end inside a byte"
        return replace(format, granularity="group", group_size=size), reason
    if format.fits(shape):
        return format, None
    reason = f"rows of {format.matrix_shape(shape)[1]} do not divide into {format.name} blocks"
    if format.name == "iq4_xs" and GGML_FORMATS["iq4_nl"].fits(shape):
        return GGML_FORMATS["iq4_nl"], reason
    return Format.integer(
        format.bits, group_size=32, symmetric=format.symmetric, scale="f16"
    ), reason


def refuse_gguf_options(request: Request) -> None:
    options = {
        f"the preset {request.format}": re.fullmatch(r"q\d_k_[sml]", str(request.format).lower()),
        "--imatrix": request.imatrix,
        "--tensor-type": request.tensor_types,
        "--split-max-size": request.split_max_size,
        "--split-max-tensors": request.split_max_tensors,
        "--keep-split": request.keep_split,
    }
    for option, value in options.items():
        if value:
            raise FormatError(f"{option} needs a .gguf output")
