"""An embedding and a head that are one tensor, though a file may hold it twice."""

import re
from dataclasses import replace

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.tensor import Tensor

_TOKEN_EMBEDDING = re.compile(
    r"(tok|word).*emb|emb.*tok|(^|\.)(wte|shared|embed_in|embed\w*)\.weight$"
)
_ROWS_COMPARED = 1024


def is_token_embedding(tensor: Tensor) -> bool:
    name = tensor.name
    other_table = "token_type" in name or "position" in name
    return tensor.role == "embedding" and not other_table and bool(_TOKEN_EMBEDDING.search(name))


def merge_ties(checkpoint: Checkpoint, trust_config: bool = False) -> Checkpoint:
    """Drop copies of a token embedding, unless the config says that they are separate weights.

    With `trust_config` no values are compared, and the config must say that they are tied.
    """
    if checkpoint.config.get("tie_word_embeddings", not trust_config) is False:
        return checkpoint
    plain = [tensor for tensor in checkpoint.tensors.values() if not tensor.is_quantized]
    # T5 and BART call the original "shared".
    embeddings = sorted(filter(is_token_embedding, plain), key=lambda t: "shared" not in t.name)
    ties = dict(checkpoint.ties)
    for copy in [*embeddings[1:], *(t for t in plain if t.role == "head")] if embeddings else []:
        if copy.shape == embeddings[0].shape and (trust_config or _same_bytes(embeddings[0], copy)):
            ties[copy.name] = embeddings[0].name
    tensors = {name: tensor for name, tensor in checkpoint.tensors.items() if name not in ties}
    return replace(checkpoint, tensors=tensors, ties=ties)


def for_other_loaders(checkpoint: Checkpoint) -> Checkpoint:
    """Put the copies back where no config would tell another program to tie them."""
    if checkpoint.config.get("tie_word_embeddings"):
        return checkpoint
    copies = {
        name: replace(checkpoint.tensors[original], name=name, role="head")
        for name, original in checkpoint.ties.items()
    }
    return replace(checkpoint, tensors={**checkpoint.tensors, **copies}, ties={})


def _same_bytes(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.stored) != (second.shape, second.stored):
        return False
    a, b = (tensor.values() for tensor in (first, second))
    a, b = a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}")
    return all(
        np.array_equal(a[row : row + _ROWS_COMPARED], b[row : row + _ROWS_COMPARED])
        for row in range(0, len(a), _ROWS_COMPARED)
    )
