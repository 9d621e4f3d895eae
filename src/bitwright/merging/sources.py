"""The merge of several checkpoints, as a checkpoint."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.gguf.architectures import DERIVED_BUFFERS
from bitwright.checkpoints.opening import require_readable_weights
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError, naming
from bitwright.merging.methods import Merge
from bitwright.merging.names import find_name
from bitwright.tables import first_and_more

_COMPUTED = (*DERIVED_BUFFERS, ".position_ids")
_STATISTICS = ("running_mean", "running_var")


def merged_checkpoint(merge: Merge, sources: Sequence[Checkpoint]) -> Checkpoint:
    """The base, if there is one, is the last source. Config and tokenizer are the first's."""
    first, labels = sources[0], [source.name for source in sources]
    for source in sources:
        require_readable_weights(source)
        if any(".lora_A." in name for name in source.tensors):
            raise CheckpointError(f"{source.name}: is an adapter; apply it to a model with --lora")
    matched = [_matched(first, source) for source in sources]
    tensors = dict(first.tensors)
    for name in tensors:
        if all(name in each for each in matched):
            with naming(name):
                tensors[name] = _merged_tensor(merge, [each[name] for each in matched], labels)
    paths = tuple(path for source in sources for path in source.paths)
    name = first.name if len(sources) == 1 else f"{merge.method} merge"
    return replace(first, name=name, tensors=tensors, paths=paths)


def common_dtype(dtypes: Iterable[np.dtype]) -> np.dtype:
    """The inputs' type where they share one, and otherwise one that holds them all."""
    types = set(dtypes)
    if len(types) == 1:
        return types.pop()
    return np.dtype(np.float64 if np.dtype(np.float64) in types else np.float32)


def _matched(first: Checkpoint, other: Checkpoint) -> dict[str, Tensor]:
    """The other's tensors by the first's names. Only a buffer that models compute may be absent."""
    pairs = {name: name for name in first.tensors if name in other.tensors}
    spare = other.tensors.keys() - pairs.keys()
    for name in first.tensors:
        if name not in pairs and (found := find_name(name, spare, first.config)):
            pairs[name] = found
            spare.remove(found)
    for has, lacks, paired in (first, other, set(pairs)), (other, first, set(pairs.values())):
        if missing := [n for n in has.tensors if n not in paired and not n.endswith(_COMPUTED)]:
            raise CheckpointError(
                f"{lacks.name} lacks {first_and_more(missing)}, which {has.name} has"
            )
    return {name: other.tensors[found] for name, found in pairs.items()}


def _merged_tensor(merge: Merge, tensors: list[Tensor], labels: list[str]) -> Tensor:
    first = tensors[0]
    for label, tensor in zip(labels, tensors, strict=True):
        if tensor.shape != first.shape:
            raise CheckpointError(
                f"has shape {first.shape} in {labels[0]}, but {tensor.shape} in {label}"
            )
    if not all(tensor.is_float for tensor in tensors):
        # BatchNorm's count of batches differs between any two runs, and inference ignores it.
        if first.name.endswith("num_batches_tracked") or _are_equal([t.values() for t in tensors]):
            return first
        raise CheckpointError("differs between the models, and only floating point can be merged")
    if merge.weights == (1,) and len(tensors) == 1:  # as when adapters are all that is merged
        return first.computed(first.values, first.dtype)
    if first.name.endswith(_STATISTICS):
        merge = merge.averaging(len(tensors))
    dtype = common_dtype(tensor.dtype for tensor in tensors)
    load = partial(_load, merge, tensors, labels, dtype)
    return first.computed(load, dtype)


def _load(merge: Merge, tensors: list[Tensor], labels: list[str], dtype: np.dtype) -> np.ndarray:
    from bitwright.merging.arrays import merge_arrays

    first, arrays = tensors[0], [tensor.values() for tensor in tensors]
    if not first.is_parameter and _are_equal(arrays):
        return arrays[0].astype(dtype, copy=False)
    return merge_arrays(merge, arrays, labels, dtype, first.name)


def _are_equal(arrays: list[np.ndarray]) -> bool:
    return all(np.array_equal(arrays[0], other) for other in arrays[1:])
