"""KL divergence as llama-perplexity measures it, and the files that it and llama-quantize need."""

import re

import bitwright as bw
from tests.llama_cpp import log_through, run

READING = ["-c", 512, "-t", bw.get_threads()]


def kl_divergence(path, base):
    options = "-m", path, *READING, "--kl-divergence-base", base, "--kl-divergence"
    log = log_through("Maximum KLD", "llama-perplexity", *options)
    return float(re.search(r"Mean\s+KLD:\s+(-?[\d.]+)", log)[1])


def prepare(model, folder, text, calibration, base_name="base"):
    source, base, imatrix = (
        folder / "f16.gguf",
        folder / f"{base_name}.kld",
        folder / "imatrix.gguf",
    )
    if not source.exists():
        bw.compress(model, source, "f16")
    reading = ["-m", source, *READING, "--chunks"]
    if not base.exists():
        run("llama-perplexity", *reading, 16, "-f", text, "--kl-divergence-base", base)
    if not imatrix.exists():
        run("llama-imatrix", *reading, 64, "-f", calibration, "--no-ppl", "-o", imatrix)
    return source, base, imatrix
