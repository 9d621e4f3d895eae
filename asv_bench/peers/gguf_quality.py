"""KL divergence of our default GGUF files and llama-quantize's, with and without an imatrix.

python -m asv_bench.peers.gguf_quality FOLDER TEXT CALIBRATION_TEXT [MODEL...]

FOLDER keeps the float files, base logits, imatrices and llama-quantize's figures between runs.
"""

import json
import sys
from pathlib import Path

from scipy.stats import gmean

import bitwright as bw
from asv_bench.peers.divergence import kl_divergence, prepare
from asv_bench.peers.gguf_fidelity import PRESETS
from tests.llama_cpp import run

MODELS = ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"]


def compare(source, base, preset, imatrix):
    out = source.with_name("quantized.gguf")
    saved = source.with_name(f"{preset}{'-imatrix' if imatrix else ''}.json")
    if not saved.exists():
        run("llama-quantize", *(["--imatrix", imatrix] if imatrix else []), source, out, preset)
        saved.write_text(json.dumps([out.stat().st_size, kl_divergence(out, base)]))
    their_size, theirs = json.loads(saved.read_text())
    size = bw.compress(source, out, preset, imatrix=imatrix).file_nbytes
    ours = kl_divergence(out, base)
    print(
        f"  {preset:7} {'imatrix' if imatrix else 'no data'}  {ours:.4f}, llama-quantize "
        f"{theirs:.4f}, {ours / theirs - 1:+.0%}; size {size / their_size:.5f}x",
        flush=True,
    )
    return ours / theirs


def main(folder, text, calibration, *models):
    ratios = []
    for model in models or MODELS:
        print(model, flush=True)
        source, base, imatrix = prepare(model, Path(folder, Path(model).name), text, calibration)
        ratios += [compare(source, base, p, m) for m in (None, imatrix) for p in PRESETS]
    print(f"geometric mean {gmean(ratios) - 1:+.0%} (target -10%), worst {max(ratios) - 1:+.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
