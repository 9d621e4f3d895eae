"""The merge of several checkpoints, as a checkpoint."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.opening import require_readable_weights
from bitwright.checkpoints.tensor import Tensor
from bitwright.errors import CheckpointError, naming
from bitwright.merging.methods import Merge


def merged_checkpoint(merge: Merge, sources: Sequence[Checkpoint]) -> Checkpoint:
    """The base, if there is one, is the last source. Config and tokenizer are the first's."""
    first, labels = sources[0], [source.name for source in sources]
    for source in sources:
        require_readable_weights(source)
        for has, lacks in (first, source), (source, first):
            if missing := [name for name in has.tensors if name not in lacks.tensors]:
                more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
                raise CheckpointError(
                    f"{lacks.name} lacks {missing[0]}{more}, which {has.name} has"
                )
    tensors = {}
    for name in first.tensors:
        with naming(name):
            tensors[name] = _merged_tensor(merge, [s.tensors[name] for s in sources], labels)
    paths = tuple(path for source in sources for path in source.paths)
    name = first.name if len(sources) == 1 else f"{merge.method} merge"
    return replace(first, name=name, tensors=tensors, paths=paths)


def common_dtype(stored: Iterable[object]) -> np.dtype:
    """The inputs' type where they share one, and otherwise one that holds them all."""
    types = {each if isinstance(each, np.dtype) else np.dtype(np.float32) for each in stored}
    if len(types) == 1:
        return types.pop()
    return np.dtype(np.float64 if np.dtype(np.float64) in types else np.float32)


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
    dtype = common_dtype(tensor.stored for tensor in tensors)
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
