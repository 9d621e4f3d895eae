"""A model's tensors, gathered into the layers that their names give."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from bitwright.analysis.results import TensorResult

# Up to the first word that is a number: model.layers.3, blk.3, h.3, layer2.1.
_LAYER = re.compile(r"((?:[^.]*\.)+?)(\d+)\.")


def by_layer(tensors: Iterable[TensorResult]) -> dict[str, list[TensorResult]]:
    """By short label, in order. Outside the layers, vectors are left out unless encoded."""
    groups: dict[str, list[TensorResult]] = defaultdict(list)
    for tensor in tensors:
        if layer := _LAYER.match(tensor.name):
            groups[layer[0][:-1]].append(tensor)
        elif tensor.size > max(tensor.shape, default=1) or (tensor.error and tensor.error.mse):
            groups[tensor.name.removesuffix(".weight") or tensor.name].append(tensor)
    # The shortest ending of each name that tells it from the others.
    uses = Counter(ending for name in groups for ending in _endings(name))
    return {
        next((ending for ending in _endings(name) if uses[ending] == 1), name): group
        for name, group in groups.items()
    }


def _endings(name: str) -> list[str]:
    words = name.split(".")
    fewest = 2 if words[-1].isdigit() else 1
    return [".".join(words[-count:]) for count in range(fewest, min(len(words), 8) + 1)]
