"""Encoding with statistics that the user has gathered."""

from collections.abc import Mapping, Sequence

import numpy as np

from bitwright.checkpoints.container import PlannedTensor
from bitwright.errors import TensorError
from bitwright.pipeline.encoding import Slabs, encode, ready_slabs
from bitwright.pipeline.measured import Outcome, output_error, takes_feedback
from bitwright.quantization import ActivationStats, QuantizedTensor, quantize
from bitwright.quantization.error_feedback import Curvature, pruned_mask
from bitwright.quantization.row_feedback import sweep_rows


class StatsEncoder:
    """gptq where statistics have a Gram matrix, and a weighted search where they do not."""

    def __init__(
        self,
        stats: Mapping[str, ActivationStats],
        tensors: Sequence[PlannedTensor],
        keep_zeros: bool = False,
    ) -> None:
        """Without `keep_zeros`, zeros stay only in a matrix that has enough to look pruned."""
        self._keep_zeros = keep_zeros
        self._stats = by_source_name(stats, [planned.source.name for planned in tensors])
        self._outcomes: dict[str, Outcome] = {}

    def __call__(self, planned: PlannedTensor) -> Slabs:
        stats, format = self._stats.get(planned.source.name), planned.format
        if stats is None or format is None or not takes_feedback(planned):
            return encode(planned)
        shape = format.matrix_shape(planned.shape)
        if shape[0] != planned.shape[0]:  # Its blocks run along a convolution's last axis.
            return encode(planned)
        if stats.gram is None:
            quantized = quantize(planned.weights(), format, importance=stats.mean_square)
            self._outcomes[planned.name] = Outcome()
            return ready_slabs(planned, quantized)
        weights = np.asarray(planned.weights(), np.float32).reshape(shape)
        curvature = Curvature(stats.gram, stats.tokens)
        keep = weights != 0 if self._keep_zeros else pruned_mask(weights)
        matrix = sweep_rows(weights, format, curvature, keep=keep)
        error = output_error(weights, matrix.dequantize(), stats.gram)
        self._outcomes[planned.name] = Outcome(error, tuple(curvature.notes))
        return ready_slabs(planned, QuantizedTensor(format, planned.shape, matrix.parts))

    def outcome(self, planned: PlannedTensor) -> Outcome:
        return self._outcomes.get(planned.name) or Outcome.uncalibrated(planned)


def by_source_name(
    stats: Mapping[str, ActivationStats], names: Sequence[str]
) -> dict[str, ActivationStats]:
    """A module's name will do for its weight's, and either side may have a prefix like "bert."."""
    weights = {f"{key.removesuffix('.weight')}.weight": value for key, value in stats.items()}
    weights |= stats
    prefixes = dict.fromkeys(["", *(f"{n.partition('.')[0]}." for n in [*names, *weights])])
    added = [{n: weights[p + n] for n in names if p + n in weights} for p in prefixes]
    removed = [
        {n: weights[n[len(p) :]] for n in names if n.startswith(p) and n[len(p) :] in weights}
        for p in prefixes
    ]
    if not (matched := max([*added, *removed], key=len)):
        raise TensorError("none of these statistics is named after a weight of the model")
    return matched
