"""KL divergence and size after each way of pruning, beside SparseGPT as published and 4 bits.

python -m asv_bench.peers.pruning_quality FOLDER TEXT... [--model ID] [--samples 64] [--only REGEX]

Outputs and scores stay in FOLDER, and are not made again.
"""

import argparse
import json
import re
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

import bitwright as bw
from asv_bench.peers.pruning import published_sparsegpt
from bitwright.checkpoints.opening import open_checkpoint
from bitwright.models.modules import is_linear, matrix_of
from bitwright.models.products import ProductSum
from bitwright.models.streamed import StreamedModel
from bitwright.models.streams import advance, embedded
from bitwright.models.tokens import calibration_batches, settle
from bitwright.models.workspace import Workspace


def published(model, output, sparsity, calibrate):
    with Workspace.temporary() as workspace:
        pruned = pruned_as_published(model, sparsity, calibrate, workspace)
    bw.prune_model(pruned, output, 0)  # Only stores it sparse.


def pruned_as_published(model, sparsity, calibrate, workspace):
    """The paper's procedure: measure a block's inputs, prune its layers, then run it again."""
    checkpoint = open_checkpoint(model)
    streamed, tensors = StreamedModel(checkpoint), dict(checkpoint.tensors)
    batches = calibration_batches(streamed, settle(streamed, calibrate)[0])
    with streamed.loaded(streamed.ends):
        stream = embedded(streamed, batches, workspace)
    for index, block in enumerate(streamed.blocks):
        grams = {layer: ProductSum() for layer in block.modules() if is_linear(layer)}

        def record(layer, inputs, grams=grams):
            grams[layer].add(inputs[0].flatten(0, 1).float())

        with streamed.loaded(block.modules()):
            with ExitStack() as hooks:
                for layer in grams:
                    hooks.enter_context(layer.register_forward_pre_hook(record))
                for hidden in stream:
                    streamed.run_block(index, hidden)
            for layer, gram in grams.items():
                arguments = map(torch.from_numpy, (streamed.weights_of(layer), gram.result()))
                with torch.autocast("cpu", enabled=False):
                    pruned = matrix_of(layer, published_sparsegpt(*arguments, sparsity)[0])
                layer.weight.copy_(pruned)
                old = tensors[streamed.name_of(layer)]
                tensors[old.name] = old.computed(pruned.numpy().astype(old.dtype).copy, old.dtype)
            advance(streamed, index, stream)
    return replace(checkpoint, tensors=tensors)


def stored_in(bits):
    return {"format": f"int{bits}-g32-f16", "embedding_type": "bf16"}


def rows(calibrate):
    prune, found = partial(bw.prune_model, calibrate=calibrate), {}
    for label, sparsity in ("50%", 0.5), ("2:4", "2:4"):
        found[f"{label} published"] = partial(published, sparsity=sparsity, calibrate=calibrate)
        for method in "admm", "sparsegpt", "wanda", "magnitude":
            found[f"{label} {method}"] = partial(prune, sparsity=sparsity, method=method)
    for method in "depth", "width":
        found[f"20% {method}"] = partial(prune, sparsity=0.2, method=method)
    # Half of 6 bits and a bit of mask take as much room as 4 bits.
    found["50% admm int6"] = partial(prune, sparsity=0.5, **stored_in(6))
    for bits in 4, 8:
        found[f"dense int{bits}"] = partial(bw.compress, **stored_in(bits))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("texts", type=Path, nargs="*")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--samples", type=int, default=64, help="to calibrate on, of 512 tokens")
    parser.add_argument("--sequences", type=int, default=8, help="to score, of 512 tokens")
    parser.add_argument("--only", default="")
    parser.add_argument("--threads", type=int)
    options = parser.parse_intermixed_args()
    bw.set_threads(options.threads)
    paths = {}
    for label, make in rows({"num_samples": options.samples, "sequence_length": 512}).items():
        if re.search(options.only, label):
            paths[label] = options.folder / (re.sub(r"\W+", "-", label) + ".safetensors")
            if not paths[label].exists():
                make(options.model, paths[label])
    columns = []
    for text in options.texts:
        saved = {
            k: p.with_suffix(f".{text.stem}-{options.sequences}.json") for k, p in paths.items()
        }
        if new := [label for label in paths if not saved[label].exists()]:
            models = [paths[label] for label in new]
            scores = bw.evaluate(options.model, models, text, sequences=options.sequences).results
            for label, score in zip(new, scores, strict=True):
                saved[label].write_text(json.dumps(score.kl_divergence.value))
        columns.append({label: json.loads(path.read_text()) for label, path in saved.items()})
    for label, path in paths.items():
        divergences = "".join(f" {column[label]:.3f} |" for column in columns)
        print(f"| {label} | {bw.inspect(path).checkpoint.nbytes / 1e6:.0f} |{divergences}")


if __name__ == "__main__":
    main()
