import json
import re

import numpy as np
import pytest

import bitwright as bw
from bitwright.models.scores import Estimate
from tests import llama_cpp
from tests.peers import require_module
from tests.processes import error_line, run_command

require_module("transformers")


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_agrees_with_llama_perplexity_on_llama_quantizes_file(request, tmp_path, text, name):
    model = request.getfixturevalue(name)
    exact, rounded, base = (tmp_path / file for file in ("f32.gguf", "q.gguf", "base.kld"))
    bw.compress(model, exact, "f32")
    llama_cpp.run("llama-quantize", exact, rounded, "q4_0", 1)
    shared = "-c", 256, "-t", 1, "--kl-divergence-base", base
    llama_cpp.run(
        "llama-perplexity", "-m", exact, "-f", text, "--no-escape", "--chunks", 4, *shared
    )
    # It may exit before its log is all written, so read the last row of running totals.
    row = r"(?m)^ +(\d) +(\S+) ± +\S+ +\S+ ± +\S+ +(\S+) ±"
    log = llama_cpp.log_through(row, "llama-perplexity", "-m", rounded, *shared, "--kl-divergence")
    count, perplexity, divergence = map(float, re.findall(row, log)[-1])
    ours, lossless = bw.evaluate(model, [rounded, exact], text, sequences=int(count)).results
    assert ours.kl_divergence.value == pytest.approx(divergence, rel=0.05)
    assert ours.perplexity.value == pytest.approx(perplexity, rel=0.02)
    assert (lossless.kl_divergence.value, lossless.top_token_agreement.value) == (0, 1)


def test_an_interval_is_two_standard_errors_to_each_side():
    values = np.random.default_rng(0).normal(3, 2, 400)
    mean, low, high = Estimate.of_mean(values)
    assert mean == values.mean()
    assert high - low == pytest.approx(2 * 1.96 * 2 / 20, rel=0.1)
    assert Estimate.of_mean(values[:1]).text(".1f") == f"{values[0]:.1f}"


def test_the_command_compares_files_in_pairs(capsys, llama, gpt2, text, tmp_path):
    files = tmp_path / "fine.safetensors", tmp_path / "coarse.gguf"
    for file, format in zip(files, ("q8_0", "q4_0"), strict=True):
        bw.compress(llama, file, format)
    options = "--text", text, "--sequence-length", 32
    _, out, _ = run_command(capsys, "eval", llama, *files, *options, "--json")
    assert json.loads(out)["comparisons"][0]["kl_difference"]["high"] < 0
    _, out, _ = run_command(capsys, "eval", llama, *files, *options)
    assert re.search(r"coarse\.gguf +-0\.\d+ \(.*\) +first", out)
    assert "coarse.gguf" in error_line(capsys, "eval", gpt2, files[1], *options)
