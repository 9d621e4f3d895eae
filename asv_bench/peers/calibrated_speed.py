"""Time and memory of calibration beside llm-compressor's GPTQ (Linux only).

python -m asv_bench.peers.calibrated_speed PYTHON [layer] [sampling] [ours] [theirs]

PYTHON is the interpreter of an environment with llm-compressor. `sampling` is our whole command
with an empty cache; `ours` and `theirs` are whole processes that are given the same tokens.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import bitwright as bw
from asv_bench.benchmarks import student_t
from asv_bench.peers.processes import quantize, run
from asv_bench.peers.racing import best_seconds
from bitwright.checkpoints.hub import locate
from bitwright.checkpoints.opening import open_checkpoint

MODEL = "HuggingFaceTB/SmolLM2-135M"
MEMORY = "RssAnon", "VmHWM"
PEER = Path(__file__).with_name("llm_compressor.py")


def layer(python, folder):
    weights = student_t((4096, 4096))
    stats = bw.ActivationStats.from_activations(student_t((8192, 4096), seed=1))
    ours = best_seconds(lambda: bw.quantize(weights, "int4-g32", "gptq", stats=stats))
    paths = folder / "weights.npy", folder / "gram.npy"
    for path, array in zip(paths, (weights, stats.gram), strict=True):
        np.save(path, array)
    theirs = float(subprocess.check_output([python, "-P", PEER, "layer", *paths]).split()[-1])
    return f"{ours:.2f} s, llm-compressor {theirs:.2f} s, {theirs / ours:.1f}x"


def own_samples():
    from bitwright.models.streamed import StreamedModel
    from bitwright.models.tokens import calibration_batches, settle

    model = StreamedModel(open_checkpoint(MODEL))
    return np.concatenate(calibration_batches(model, settle(model, True)[0]))


def whole(part, python, folder):
    if part == "sampling":
        os.environ["XDG_CACHE_HOME"] = str(folder)
    else:
        np.save(folder / "ids.npy", own_samples())  # This also fills the cache.
    if part == "theirs":
        found = run(python, "-P", PEER, "model", locate(MODEL), folder / "ids.npy", kinds=MEMORY)
    else:
        found = quantize(MODEL, folder / "q.gguf", "-f", "q4_0", "--calibrate", kinds=MEMORY)
    return "{:.0f} s, {:.0f} MB anonymous, {:.0f} MB with mapped files".format(*found)


def main(python, *parts):
    with tempfile.TemporaryDirectory() as name:
        for part in parts or ("layer", "sampling", "ours", "theirs"):
            folder = Path(name)
            result = layer(python, folder) if part == "layer" else whole(part, python, folder)
            print(f"{part}: {result}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
