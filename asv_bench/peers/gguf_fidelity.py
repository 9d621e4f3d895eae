"""Real models as GGUF: tokens and perplexity beside transformers, sizes beside llama-quantize.

Usage: python -m asv_bench.peers.gguf_fidelity [--sizes] [MODEL...]

llama.cpp's programs must be on PATH. The text for perplexity is Python's language reference.
"""

import math
import re
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import tokenizers
import torch
import transformers

import bitwright as bw
from bitwright.checkpoints.hub import locate
from tests.llama_cpp import llama_tokens, run
from tests.tiny import MIXED_TEXT

MODELS = [
    "HuggingFaceTB/SmolLM2-135M",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
]
PRESETS = ["q4_0", "q3_k_m", "q4_k_m", "iq4_xs"]
CONTEXT, CHUNKS = 256, 4
TEXT = " ".join(topics["execmodel"].split()) + " ".join(topics["compound"].split())[:4000]


def transformers_perplexity(folder, ids):
    """Scored as llama-perplexity scores: the second half of each chunk, given the first."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    chunks = torch.tensor(ids[: CONTEXT * CHUNKS]).view(CHUNKS, CONTEXT)
    labels = chunks.clone()
    labels[:, : CONTEXT // 2 + 1] = -100
    with torch.no_grad():
        return math.exp(model(chunks, labels=labels).loss)


def size_ratio(folder, converted, preset, imatrix):
    """llama-quantize writes a real file, from which only its size is taken."""
    theirs, options = converted.with_name("theirs.gguf"), ["--imatrix", imatrix] if imatrix else []
    run("llama-quantize", *options, converted, theirs, preset)
    ours = bw.compress(
        folder, converted.with_name("ours.gguf"), preset, imatrix=imatrix, dry_run=True
    )
    return ours.file_nbytes / theirs.stat().st_size


def check(name, scratch, sizes):
    folder, converted, text = locate(name), scratch / "f16.gguf", scratch / "text"
    bw.compress(folder, converted, "f16")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    mixed = f"{MIXED_TEXT}<|endoftext|>{TEXT}"
    print(f"{name}\n  same tokens: {llama_tokens(converted, mixed) == tokenizer.encode(mixed).ids}")

    text.write_text(TEXT, encoding="utf-8")
    reading = ["-m", converted, "-f", text, "-c", CONTEXT, "--chunks", CHUNKS, "--no-escape"]
    done = run("llama-perplexity", *reading)
    theirs = float(re.search(r"PPL = ([\d.]+)", done.stdout + done.stderr)[1])
    expected = transformers_perplexity(folder, tokenizer.encode(TEXT).ids)
    print(
        f"  perplexity: llama.cpp {theirs:.4f}, transformers {expected:.4f}, "
        f"{theirs / expected - 1:+.3%} (target: within 0.5%)"
    )
    if sizes:
        run("llama-imatrix", *reading, "--no-ppl", "-o", scratch / "imatrix.gguf")
        for imatrix in (None, scratch / "imatrix.gguf"):
            ratios = [f"{p} {size_ratio(folder, converted, p, imatrix):.6f}" for p in PRESETS]
            print(f"  size over llama-quantize's, imatrix={bool(imatrix)}: {', '.join(ratios)}")


if __name__ == "__main__":
    names = [name for name in sys.argv[1:] if name != "--sizes"]
    with tempfile.TemporaryDirectory() as scratch:
        for name in names or MODELS:
            check(name, Path(scratch), sizes="--sizes" in sys.argv)
