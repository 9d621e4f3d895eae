"""Every command, on a generated Llama of 0.8 million weights and one of 26 million."""

import io
import json
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import ClassVar

import ml_dtypes

from bitwright.cli import main

from . import ROOT

#: Layers, width, the MLP's width and tokens.
MODELS = {"small": (1, 256, 512, 512), "large": (8, 512, 1536, 2048)}
BENCH_SIZES = {"small": 1024, "large": 1 << 22}
CALIBRATION = "--calibrate text.txt --samples 4 --sequence-length 128"
EVALUATION = "--text text.txt --sequences 4 --sequence-length 128"


def write_inputs():
    """Into the current folder, which asv keeps for the benchmarks that follow."""
    sys.path.append(str(ROOT))  # asv puts only this folder on the path.
    from asv_bench.peers.generated_models import llama_config, write_model

    for size, dimensions in MODELS.items():
        write_model(Path(size), llama_config(*dimensions), ml_dtypes.bfloat16)
        write_model(Path(f"{size}-tuned"), llama_config(*dimensions), ml_dtypes.bfloat16, 1)
        run("quantize {size} -o {size}.gguf -f q4_0", size)
    Path("text.txt").write_text(" ".join(str(number**3) for number in range(2000)))
    Path("budget.toml").write_text('max_binary_size = "1GB"\nmax_memory_bytes = "1GB"')


def run(line, size):
    """What the command prints. `{out}` in it is a path that is free."""
    with tempfile.TemporaryDirectory(dir=".") as folder, redirect_stdout(io.StringIO()) as output:
        out = Path(Path(folder).name, "out")
        try:
            main(line.format(size=size, weights=BENCH_SIZES[size], out=out).split())
        except SystemExit as exit:
            if exit.code:
                raise RuntimeError(f"`bitwright {line}` exited with {exit.code}") from None
    return output.getvalue()


class _Measured:
    """In this process, since start-up would hide the work; `start` measures that."""

    param_names = ("command", "size")

    def time_run(self, command, size):
        run(self.lines[command], size)

    def peakmem_run(self, command, size):
        run(self.lines[command], size)

    def prepare(self):
        """`setup_cache` has its own process, so compiling adds to no time and no peak."""
        write_inputs()
        for line in self.lines.values():
            run(line, "small")


class WithoutTorch(_Measured):
    lines: ClassVar = {
        "quantize": "quantize {size} -o {out}.gguf",
        "quantize to a limit": "quantize {size} -o {out}.gguf --bits-per-weight 4.2",
        "prune": "prune {size} -o {out}.safetensors",
        "inspect": "inspect {size}",
        "analyze": "analyze {size} -f q4_0,q4_k",
        "merge": "merge {size}-tuned {size} --base {size} --method ties -o {out}",
        "correct": "correct {size} {size}.gguf -o {out}",
        "bench": "bench --size {weights}",
        "estimate": "estimate {size} -f q4_k_m",
        "budget": "budget {size} --budget budget.toml",
    }
    params = (tuple(lines), tuple(MODELS))

    def setup_cache(self):
        self.prepare()

    def track_relative_mse(self, command):
        return 10 ** (-self.report(command)["sqnr_db"] / 10)

    def track_bits_per_weight(self, command):
        return self.report(command)["bits_per_weight"]

    track_relative_mse.params = track_bits_per_weight.params = ("quantize", "quantize to a limit")

    def report(self, command):
        return json.loads(run(f"{self.lines[command]} --json", "small"))


class WithTorch(_Measured):
    lines: ClassVar = {
        "quantize": "quantize {size} -o {out}.gguf -f q4_0 " + CALIBRATION,
        "eval": "eval {size} {size}.gguf " + EVALUATION,
    }
    params = (tuple(lines), tuple(MODELS))
    repeat = 3

    def setup_cache(self):
        self.prepare()

    def track_calibrated_kl_divergence(self):
        run("quantize {size} -o calibrated.gguf -f q4_0 " + CALIBRATION, "small")
        scores = json.loads(run("eval {size} calibrated.gguf --json " + EVALUATION, "small"))
        return scores["results"][0]["kl_divergence"]["value"]

    track_calibrated_kl_divergence.params = ()
