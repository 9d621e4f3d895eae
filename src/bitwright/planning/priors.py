"""Sensitivities with no data: what tensors of each kind and depth usually cost.

The constants are rounded from measurements on SmolLM2 and GPT-2; docs/planning.md has them.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import PlannedTensor
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import is_token_embedding
from bitwright.planning.dimensions import dimensions_of
from bitwright.planning.layer_kinds import kind_of, layer_of
from bitwright.planning.losses import Sensitivity, sampled_rows
from bitwright.quantization.backend import kernels

#: Of a block's divergence, when all its matrices have the same relative error.
_SHARES = {
    "attn_q": 0.07, "attn_k": 0.08, "attn_v": 0.17, "attn_qkv": 0.32, "attn_output": 0.09,
    "ffn_gate": 0.18, "ffn_up": 0.2, "ffn_down": 0.19,
}  # fmt: skip
_UNKNOWN_SHARE = 0.15
#: What multiplies a gated feed-forward layer's share, by its block; from the end if negative.
_DEPTH_FACTORS = {0: 2.0, -2: 2.0, -1: 8.0}
_SINK_FACTOR = 5.0
#: Beside all the blocks together.
_EMBEDDING_SHARE, _OTHER_TABLE_SHARE, _HEAD_SHARE = 0.06, 0.3, 0.5
_HEAD_SHARE_RANGE = 0.25, 3
_HUGE_GAIN = 8  # times the median
#: Likely tokens have small rows, and an error in a token that is certain changes nothing.
HEAD_DISCOUNT = 0.4
_FINAL_NORM = re.compile(r"(^|\.)(output_norm|norm|ln_f|norm_f|final_layer_?norm)\.weight$")


def guess_sensitivities(
    checkpoint: Checkpoint, tensors: Collection[PlannedTensor]
) -> dict[str, Sensitivity]:
    """By the source's names."""
    model = dimensions_of(checkpoint)
    if model is None:
        return {planned.source.name: Sensitivity(total=1.0) for planned in tensors}
    matrices = [t for t in checkpoint.tensors.values() if t.role in ("linear", "experts")]
    # Larger models lose less.
    body = 11 * (max(1, sum(tensor.size for tensor in matrices)) / 1e8) ** -0.3
    shares = _block_shares(matrices, model.layers, {t.source.name: t for t in tensors})
    has_head = any(tensor.role == "head" for tensor in checkpoint.tensors.values())

    def guess(planned: PlannedTensor) -> Sensitivity:
        tensor = planned.source
        is_embedding = is_token_embedding(tensor) or planned.name == "token_embd.weight"
        if tensor.role == "head" or (is_embedding and model.generates and not has_head):
            return _head_sensitivity(checkpoint, planned, body, is_embedding)
        if tensor.role == "embedding":
            share = _EMBEDDING_SHARE if is_embedding or planned.name.startswith("per_layer") else 0
            return Sensitivity(total=body * (share or _OTHER_TABLE_SHARE))
        return Sensitivity(total=body * shares.get(tensor.name, _UNKNOWN_SHARE) / model.layers)

    return {planned.source.name: guess(planned) for planned in tensors}


def _block_shares(
    matrices: list[Tensor], layers: int, planned: Mapping[str, PlannedTensor]
) -> dict[str, float]:
    places = {t.name: (kind, layer_of(t.name)) for t in matrices if (kind := kind_of(t.name))}
    counts = Counter(places.values())  # Experts divide their kind's share between them.
    shares = {name: _SHARES[place[0]] / counts[place] for name, place in places.items()}
    if not any(kind == "ffn_gate" for kind, _ in counts):
        # One matrix then does the work of two.
        ups = [name for name, (kind, _) in places.items() if kind == "ffn_up"]
        return shares | {name: 2 * shares[name] for name in ups}
    early = []
    for name, (kind, layer) in places.items():
        if kind.startswith("ffn"):
            shares[name] *= _DEPTH_FACTORS.get(layer) or _DEPTH_FACTORS.get(layer - layers, 1)
        if kind == "ffn_down" and layer < layers / 2 and counts[kind, layer] == 1:
            early += [name] if name in planned else []
    # One early layer makes the huge activations that attention rests on, with a few huge weights.
    if sink := max(early, key=lambda name: _peak(planned[name]), default=None):
        shares[sink] = _SINK_FACTOR * _SHARES["ffn_down"]
    return shares


def _peak(planned: PlannedTensor) -> float:
    """The largest weight, in units of a usual one."""
    values = planned.source.values()
    _, low, high = kernels.value_range(values.reshape(-1, values.shape[-1]))
    return max(-low, high) / (float(sampled_rows(planned)[0].std()) or 1.0)


def _head_sensitivity(
    checkpoint: Checkpoint, planned: PlannedTensor, body: float, is_embedding: bool
) -> Sensitivity:
    as_embedding = body * _EMBEDDING_SHARE * is_embedding
    norms = [
        tensor
        for name, tensor in checkpoint.tensors.items()
        if _FINAL_NORM.search(name) and layer_of(name) < 0 and tensor.shape == planned.shape[-1:]
    ]
    gains = norms[-1].values().astype(np.float64) ** 2 if norms else np.zeros(1)
    if not 0 < gains.mean() < np.inf:
        return Sensitivity(total=body * _HEAD_SHARE + as_embedding)
    # The head's inputs are about as large as the norm's gains.
    mean_square = float(np.square(sampled_rows(planned)[0], dtype=np.float64).mean())
    share = np.clip(HEAD_DISCOUNT / 2 * mean_square * gains.sum() / body, *_HEAD_SHARE_RANGE)
    # Where a few gains stand far out, as in GPT-2, their channels also hold most of the norm.
    is_huge = gains > _HUGE_GAIN**2 * np.median(gains)
    squares = gains * np.where(is_huge, gains.size / is_huge.sum(), 1) if is_huge.any() else None
    total = body * float(share) + as_embedding
    return Sensitivity(total=total, input_cost=HEAD_DISCOUNT / 2, input_squares=squares)
