"""Encoding and decoding speed and error of the GGUF types, beside ggml's.

python -m asv_bench.peers.gguf_types [--data gpt2] [--importance] [--bfloat16] [TYPE...]
"""

import argparse
from functools import partial

import ml_dtypes
import numpy as np
from scipy.stats import gmean

import bitwright as bw
from asv_bench.benchmarks import student_t
from asv_bench.peers import ggml
from asv_bench.peers.racing import best_in_turns, best_seconds, rate
from bitwright.formats import GGML_FORMATS
from tests.sample_formats import K_AND_IQ

# Real weights: the model, its tensors' names, and whether they are stored (in, out).
_MODELS = {
    "gpt2": ("openai-community/gpt2", "h.{}.mlp.c_fc.weight", True),
    "bert": (
        "google-bert/bert-base-uncased",
        "bert.encoder.layer.{}.intermediate.dense.weight",
        False,
    ),
}


def load_weights(data):
    if data not in _MODELS:
        return student_t(tuple(map(int, data.split("x"))))
    model, pattern, transposed = _MODELS[data]
    tensors = bw.load(model)
    layers = [tensors[pattern.format(layer)] for layer in (0, 5, 11)]
    return np.ascontiguousarray(np.vstack([w.T if transposed else w for w in layers]))


def sqnr_db(weights, decoded, importance):
    if importance is None:
        return bw.compare(weights, decoded).sqnr_db
    root = np.sqrt(importance)
    return bw.compare(weights * root, decoded * root).sqnr_db


def race(name, weights, importance):
    wide = weights.astype(np.float32)  # ggml's widening is not timed.
    ours = partial(bw.quantize, weights, name, importance=importance)
    theirs = partial(ggml.encode, wide, name, importance)
    our_time, their_time = best_seconds(ours), best_seconds(theirs)
    tensor, blocks = ours(), theirs()
    decoding = np.divide(*best_in_turns(partial(ggml.decode, blocks, name), tensor.dequantize))
    print(
        f"{name:7} encode {rate(wide, our_time)}, ggml {rate(wide, their_time)}, "
        f"{their_time / our_time:5.1f}x   decode {decoding:4.2f}x   "
        f"SQNR {sqnr_db(wide, tensor.dequantize(), importance):.3f} dB, "
        f"ggml {sqnr_db(wide, ggml.decode(blocks, name), importance):.3f} dB",
        flush=True,
    )
    return their_time / our_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=list(GGML_FORMATS))
    parser.add_argument("--data", default="4096x4096", help="gpt2, bert, or a Student-t shape")
    parser.add_argument("--importance", action="store_true", help="log-normal column weights")
    parser.add_argument("--bfloat16", action="store_true")
    options = parser.parse_args()
    weights = load_weights(options.data)
    if options.bfloat16:
        weights = weights.astype(ml_dtypes.bfloat16)
    importance = None
    if options.importance:
        importance = np.random.default_rng(1).lognormal(size=weights.shape[1]).astype(np.float32)
    ratios = {name: race(name, weights, importance) for name in options.types}
    if searched := [ratio for name, ratio in ratios.items() if name in K_AND_IQ]:
        print(f"K and IQ types: {gmean(searched):.1f}x in geometric mean")


if __name__ == "__main__":
    main()
