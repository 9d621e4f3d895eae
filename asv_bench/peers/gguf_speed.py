"""`bitwright quantize` to Q4_K_M beside llama.cpp's tools, as whole processes (Linux only).

Usage: python -m asv_bench.peers.gguf_speed hub path/to/llama.cpp/convert_hf_to_gguf.py
       python -m asv_bench.peers.gguf_speed billion

llama-quantize must be on PATH. The billion weights need 4 GB in the temporary folder.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from asv_bench.benchmarks import student_t
from asv_bench.peers.processes import quantize, run
from bitwright.checkpoints.gguf import TensorMap
from bitwright.checkpoints.hub import locate
from bitwright.threads import get_threads
from tests.gguf_files import write_gguf

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M"
BILLION = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 20,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}


def generate(path):
    """A float16 Llama of 1.01 billion heavy-tailed weights, with no tokenizer."""
    links = TensorMap(BILLION)

    def add_keys(writer):
        for key, value in links.model.metadata(context=2048).items():
            add = writer.add_float32 if isinstance(value, float) else writer.add_uint32
            add(key.format(arch="llama"), value)

    pool = student_t(2**22 + 1).astype(np.float16)
    arrays = {
        shape: np.resize(pool if len(shape) == 2 else pool.astype(np.float32), shape)
        for shape in {link.shape for link in links}
    }
    write_gguf(path, {link.gguf_name: arrays[link.shape] for link in links}, add_keys=add_keys)


def ours(model, scratch):
    """The best time and the largest memory of three runs, after one that fills the caches."""
    runs = []
    for _ in range(4):
        runs.append(quantize(model, scratch / "ours.gguf", "-f", "q4_k_m"))
        (scratch / "ours.gguf").unlink()
    return min(seconds for seconds, _ in runs[1:]), max(memory for _, memory in runs[1:])


def llama_quantize(model, scratch):
    return run("llama-quantize", model, scratch / "theirs.gguf", "Q4_K_M", str(get_threads()))


def hub(scratch, converter):
    folder, converted = locate(HUB_MODEL), scratch / "f16.gguf"
    convert = sys.executable, converter, folder, "--outfile", converted, "--outtype", "f16"
    theirs = min(run(*convert)[0] + llama_quantize(converted, scratch)[0] for _ in range(2))
    seconds, _ = ours(folder, scratch)
    print(f"converter and llama-quantize {theirs:.2f} s, bitwright {seconds:.2f} s")
    print(f"{theirs / seconds:.1f} times as fast (target: 3)")


def billion(scratch):
    generate(model := scratch / "f16.gguf")
    seconds, memory = ours(model, scratch)
    theirs, their_memory = llama_quantize(model, scratch)
    print(f"llama-quantize {theirs:.2f} s and {their_memory:.0f} MB, bitwright {seconds:.2f} s")
    print(f"{theirs / seconds:.1f} times as fast (target: 6)")
    print(f"{memory:.0f} MB of anonymous memory (target: under 500)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        {"hub": hub, "billion": billion}[sys.argv[1]](Path(name), *sys.argv[2:])
