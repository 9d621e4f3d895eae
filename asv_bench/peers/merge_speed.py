"""TIES beside mergekit, as whole processes (Linux only); then LoRA beside torch, as arrays.

Usage: python -m asv_bench.peers.merge_speed [path/to/mergekit-yaml]

The second variant is the base plus seeded noise. mergekit runs twice: in bfloat16, its default,
and in float32, as we compute. Then weights may differ only where a change equals the trimming
threshold, since its unstable sort decides which of those are kept.
"""

import json
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import bitwright as bw
from asv_bench.benchmarks import student_t
from asv_bench.peers.processes import run
from asv_bench.peers.racing import best_seconds
from bitwright.checkpoints.hub import locate
from bitwright.kernels.low_rank import add_product

BASE, TUNED = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
DENSITY = 0.2


def write_variant(folder):
    def noisy(tensor, seed):
        noise = np.random.default_rng(seed).standard_normal(tensor.shape, np.float32)
        return (tensor.values() + 0.01 * noise).astype(tensor.stored)

    base = bw.load(BASE).checkpoint
    tensors = {
        name: replace(tensor, load=partial(noisy, tensor, seed))
        for seed, (name, tensor) in enumerate(base.tensors.items())
    }
    bw.compress(replace(base, tensors=tensors), folder, "bf16")


def race_ties(scratch, mergekit):
    base, models = str(locate(BASE)), [str(locate(TUNED)), str(scratch / "variant")]
    write_variant(models[1])
    command = sys.executable, "-m", "bitwright", "merge", *models, "--method", "ties"
    command += "--base", base, "--density", str(DENSITY), "-o"
    ours, memory = min(run(*command, scratch / f"ours{number}") for number in range(3))
    print(f"bitwright          {ours:6.2f} s  {memory:5.0f} MB anonymous (targets: 5x, 500 MB)")
    for dtype in ("bfloat16", "float32"):
        settings = {"merge_method": "ties", "base_model": base, "dtype": dtype}
        settings |= {"out_dtype": "bfloat16", "parameters": {"weight": 1, "density": DENSITY}}
        settings["models"] = [{"model": model} for model in models]
        (scratch / "ties.yml").write_text(json.dumps(settings))
        seconds, memory = run(mergekit, scratch / "ties.yml", scratch / dtype, "--quiet")
        print(f"mergekit {dtype:9} {seconds:6.2f} s  {memory:5.0f} MB  {seconds / ours:.1f}x ours")
    count_differences(*map(bw.load, (scratch / "ours0", scratch / "float32", base, *models)))


def count_differences(ours, theirs, base, *models):
    differing = unexplained = 0
    for name in ours:
        differs = ours[name] != theirs[name]
        differing += np.count_nonzero(differs)
        for model in models:
            change = np.abs(model[name].astype(np.float32) - base[name].astype(np.float32))
            rank = change.size - int(DENSITY * change.size)
            differs &= change != np.partition(change, rank, axis=None)[rank]
        unexplained += np.count_nonzero(differs)
    print(f"{differing:,} weights differ in float32, {unexplained:,} of them not at a threshold")


def race_lora(rank):
    import torch

    torch.set_num_threads(bw.get_threads())
    weights = student_t((4096, 4096)).astype(ml_dtypes.bfloat16)
    b, a = student_t((4096, rank)), student_t((rank, 4096))
    ours = best_seconds(lambda: add_product(weights, b, a, np.empty_like(weights)))
    tensor = torch.from_numpy(weights.view(np.int16)).view(torch.bfloat16)
    left, right = torch.from_numpy(b), torch.from_numpy(a)
    theirs = best_seconds(lambda: tensor.add_(left @ right))  # as peft merges a layer
    print(f"LoRA of rank {rank:<3}  {ours * 1e3:6.1f} ms; torch takes {theirs / ours:.1f}x that")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        race_ties(Path(folder), sys.argv[1] if sys.argv[1:] else "mergekit-yaml")
    for rank in (16, 64):
        race_lora(rank)
