"""Memory estimates beside llama.cpp's own figures and peak, or beside wllama's heap in Chromium.

Usage: python -m asv_bench.peers.memory_accuracy [short|long|browser] [MODEL:PRESET:CONTEXT...]

`short` gives llama.cpp a prompt of a few tokens, and `long` one that fills a step of 512.
llama-completion and GNU time must be on PATH.
"""

import re
import sys
import tempfile
from pathlib import Path

import bitwright as bw
from tests.llama_cpp import run
from tests.peers import require_program

CASES = [
    f"{model}:{context}"
    for model, contexts in {
        "HuggingFaceTB/SmolLM2-135M:q4_k_m": (1024, 8192),
        "HuggingFaceTB/SmolLM2-360M-Instruct:q8_0": (1024, 4096),
        "openai-community/gpt2:q4_0": (512, 1024),
    }.items()
    for context in contexts
]
MIB = 1 << 20


def beside_llama_cpp(path, context, words):
    options = ["-m", path, "-c", context, "-p", " the" * words, "-n", 2, "-no-cnv", "-v"]
    log = run("time", "-f", "peak %M", require_program("llama-completion"), *options).stderr

    def last(pattern):
        return float(re.findall(pattern + r" +([\d.]+)", log)[-1])

    ours = bw.estimate_memory(path, context=context)
    return {
        "weights": (ours.weights, last("file size +=") * MIB),
        "KV cache": (ours.kv_cache, last("KV buffer size =") * MIB),
        "total": (ours.total, last("peak") * 1024),
    }


def beside_browser(path, context):
    report = bw.check_budget(path, bw.WasmBudget(None), context=context, measure=True)
    print(report.measurement)
    ours = bw.estimate_memory(path, context=context, browser=True)
    return {"heap": (ours.total, report.memory.value)}


def main(mode="short", *cases):
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases or CASES:
            model, preset, context = case.rsplit(":", 2)
            path = Path(scratch, f"{Path(model).name}-{preset}.gguf")
            if not path.exists():
                bw.compress(model, path, preset)
            if mode == "browser":
                pairs = beside_browser(path, int(context))
            else:
                pairs = beside_llama_cpp(path, int(context), {"short": 4, "long": 508}[mode])
            texts = (
                f"{part} {ours / 1e6:.1f} / {theirs / 1e6:.1f} MB ({ours / theirs - 1:+.2%})"
                for part, (ours, theirs) in pairs.items()
            )
            print(case, *texts, sep="  ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
