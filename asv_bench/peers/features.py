"""Every feature's time, from Python and the command line, beside a peer or a limit.

python -m asv_bench.peers.features [WORD...]

It prints the table of docs/performance.md, or the rows whose names hold one of the words. It needs
llama-quantize on PATH, and 2 GB in the temporary folder.
"""

import compileall
import inspect
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from ml_dtypes import bfloat16
from safetensors import safe_open

import bitwright as bw
from asv_bench.peers import ggml
from asv_bench.peers.generated_models import llama_config, write_lora, write_model
from asv_bench.peers.racing import read_seconds, student_t
from bitwright.threads import map_in_threads

SIZES = ("small", "large", "thin")
SHAPES = {"small": (131, 768), "large": (4999, 2304), "thin": (45007, 256)}
EXPERTS = {"small": (3, 43, 768), "large": (7, 713, 2304), "thin": (523, 86, 256)}
MODELS = {
    "small": (llama_config(2, 256, 768, 1013), np.float32),
    "large": (llama_config(2, 1792, 4864, 20011), bfloat16),
    "thin": (llama_config(97, 256, 512, 3001), np.float16),
}
SEQUENCES, LENGTH = 16, 256
BITWRIGHT = sys.executable, "-m", "bitwright"


class Job(NamedTuple):
    """A call, a way to get the seconds that it is set against, and the same as a command."""

    call: Callable
    reference: Callable[[], float]
    command: tuple = ()


def seconds(function, between=lambda: None, budget=0.15):
    """The best of two runs or more. The first may compile, and `between` is not timed."""
    times = []
    while len(times) < 2 or sum(times[1:]) < budget:
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
        between()
    return min(times)


def timing(function, *arguments, **options):
    return partial(seconds, partial(function, *arguments, **options))


def run(*command, **variables):
    done = subprocess.run(command, capture_output=True, env=os.environ | variables, check=False)
    if done.returncode and (done.stderr or not done.stdout):  # A missed budget exits with 1.
        raise SystemExit(done.stderr.decode()[-2000:])


@cache
def weights(size, dtype=np.float32, order="C", seed=0):
    if (dtype, order) == (np.float32, "C"):
        return student_t(SHAPES[size], seed)
    return weights(size, np.float32, "C", seed).astype(dtype, order)


@cache
def stats(size):
    return bw.ActivationStats.from_activations(student_t((4096, SHAPES[size][1])))


def moving(*arrays, written=0):
    """The time to read the arrays, and to fill `written` bytes of new memory, on our threads."""

    def fill():
        map_in_threads(lambda part: part.fill(1), np.array_split(np.empty(written, np.uint8), 8))

    stored = [array.T if array.flags.f_contiguous else array for array in arrays]
    return lambda: read_seconds(*stored) + (seconds(fill) if written else 0)


def encoding(format, dtype=np.float32, order="C", experts=False):
    def job(size):
        values = weights(size, dtype, order)
        values = np.resize(values, EXPERTS[size]) if experts else values
        return Job(partial(bw.quantize, values, format), moving(values))

    return job


def encoding_beside_ggml(format):
    return lambda size: Job(
        partial(bw.quantize, weights(size), format), timing(ggml.encode, weights(size), format)
    )


def decoding(format, dtype):
    def job(size):
        packed = bw.quantize(weights(size), format)
        limit = moving(packed.data, written=packed.size * np.dtype(dtype).itemsize)
        return Job(partial(packed.dequantize, dtype), limit)

    return job


def comparing(size):
    first, second = weights(size, np.float16), weights(size, seed=1)
    return Job(partial(bw.compare, first, second), moving(first, second))


def comparing_packed(size):
    values = weights(size, bfloat16, "F")
    packed = bw.quantize(values, "nf4")
    return Job(partial(bw.compare, values, packed), moving(values, packed.data))


def calibrating(kind):
    def call(batches):
        calibrator = kind()
        for batch in batches:
            calibrator.update(batch)
        return calibrator.parameters("int8-asym")

    return lambda size: Job(partial(call, np.array_split(weights(size), 5)), moving(weights(size)))


def pruning(*options, with_stats=False):
    def job(size):
        values = weights(size, np.float16)
        call = partial(bw.prune, values, *options, stats=stats(size) if with_stats else None)
        return Job(call, moving(values, written=values.nbytes + values.size))

    return job


def merging(size):
    first, second, base = (weights(size, bfloat16, "F", seed) for seed in range(3))
    call = partial(bw.merge, [first, second], "task-arithmetic", base=base)
    return Job(call, moving(first, second, base, written=base.nbytes))


def feedback(size):
    values, gram = weights(size), stats(size).gram
    call = partial(bw.quantize, values, "int4-g32", "gptq", stats=stats(size))
    return Job(call, timing(lambda: values @ np.linalg.cholesky(gram)))


def benchmarking(size):
    if count := {"small": 1 << 10, "large": 3_000_000}.get(size):
        draw = timing(
            np.random.default_rng(0).standard_normal, 4 * count, np.float32
        )  # its four sets
        return Job(partial(bw.run_full_benchmark_suite, count), draw, ("bench", "-n", str(count)))
    return None


class Files:
    """One generated model, and what is made from it, each written on first use."""

    def __init__(self, root, size):
        self.size, self._root, self.out = size, root / size, root / "out"
        self._config, self._dtype = MODELS[size]

    @property
    def model(self):
        return self.variant(0)

    @property
    def adapter(self):
        if not (folder := self._root / "adapter").exists():
            write_lora(folder, self._config)
        return folder

    def variant(self, number):
        if not (folder := self._root / f"model{number}").exists():
            write_model(folder, self._config, self._dtype, number)
        return folder

    def stored_as(self, name, format=None):
        if not (path := self._root / name).exists():
            bw.compress(self.model, path, format)
        return path

    def clear(self):
        shutil.rmtree(self.out, ignore_errors=True)

    def copying(self, *sources, share=0.0):
        """The time to read these files, and to write this share of the model's bytes."""

        def mapped(path):
            return np.memmap(path if path.is_file() else path / "model.safetensors", mode="r")

        def copy():
            map_in_threads(
                np.bitwise_xor.reduce,
                [part for path in sources for part in np.array_split(_words(mapped(path)), 8)],
            )
            self.out.mkdir()
            (self.out / "copy").write_bytes(block[: int(share * len(block))])

        block = mapped(self.model)
        return partial(seconds, copy, self.clear)

    def llama_quantize(self, preset):
        source, threads = self.stored_as("f16.gguf", "f16"), str(bw.get_threads())
        command = "llama-quantize", source, self._root / "theirs.gguf", preset, threads
        return partial(once, partial(run, *command))


def _words(data):
    return np.asarray(data[: data.size // 8 * 8]).view(np.uint64)


def once(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def writing(name, format, share):
    def job(files):
        model, out = files.model, files.out / name
        limit = files.copying(model, share=share) if share else files.llama_quantize(format)
        command = "quantize", model, "-o", out, "-f", format
        return Job(partial(bw.compress, model, out, format), limit, command)

    return job


def restoring(files):
    packed, out = files.stored_as("packed.safetensors"), files.out / "folder"
    format = "f32" if files.size == "small" else "bf16"
    command = "quantize", packed, "-o", out, "-f", format
    return Job(partial(bw.compress, packed, out, format), files.copying(packed, share=1), command)


def loading(files):
    def load(path):
        for tensor in bw.load(path).values():
            np.asarray(tensor)

    def with_ggml(path):
        for tensor in gguf.GGUFReader(path).tensors:
            if tensor.data.ndim == 2:
                ggml.decode(tensor.data, tensor.tensor_type.name.lower())

    path = files.stored_as("q4_k_m.gguf")
    return Job(partial(load, path), timing(with_ggml, path))


def reading_headers(function, command, *json_files):
    def parse(model):
        with safe_open(model / "model.safetensors", "np") as file:
            shapes = [file.get_slice(name).get_shape() for name in file.offset_keys()]
        return shapes, [json.loads((model / name).read_bytes()) for name in json_files]

    return lambda files: Job(
        lambda: str(function(files.model)), timing(parse, files.model), (command, files.model)
    )


def analyzing(files):
    call = partial(bw.analyze, files.model)
    return Job(lambda: str(call()), files.llama_quantize("q4_k_m"), ("analyze", files.model))


def planning(files):
    size = int(0.6 * bw.inspect(files.model).checkpoint.num_parameters)
    command = "quantize", files.model, "-o", files.out / "q.gguf", "--size", str(size), "--dry-run"
    return Job(partial(bw.plan, files.model, size=size), files.llama_quantize("q4_k_m"), command)


def pruning_model(files):
    model, out = files.model, files.out / "pruned.safetensors"
    limit = files.copying(model, share=0.56)
    return Job(partial(bw.prune_model, model, out), limit, ("prune", model, "-o", out))


def adapting(files):
    model, adapter, out = files.model, files.adapter, files.out / "folder"
    return Job(
        lambda: bw.merge([bw.apply_lora(model, adapter)], output=out),
        files.copying(model, share=1),
        ("merge", model, "--lora", adapter, "-o", out),
    )


def electing(files):
    base, tuned, out = files.model, [files.variant(1), files.variant(2)], files.out / "folder"
    return Job(
        partial(bw.merge, tuned, "ties", base=base, output=out),
        files.copying(base, *tuned, share=1),
        ("merge", *tuned, "--method", "ties", "--base", base, "-o", out),
    )


def correcting(files):
    def low_rank_svd():
        import torch

        for name, values in bw.load(model).items():
            if name.endswith(("proj.weight", "head.weight")):
                torch.svd_lowrank(torch.from_numpy(values.astype(np.float32)), 20, 8)

    model, packed, out = files.model, files.stored_as("packed.safetensors"), files.out / "adapter"
    command = "correct", model, packed, "-o", out
    return Job(partial(bw.correct, model, packed, out), partial(once, low_rank_svd), command)


def forward_pass(model):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    with torch.inference_mode():
        return seconds(partial(network, torch.ones((SEQUENCES, LENGTH), dtype=torch.long)))


def with_text(job):
    def small_only(files):
        if files.size != "small":
            return None
        text = files.model.with_suffix(".txt")
        text.write_text(inspect.getsource(shutil), "utf-8")
        call, command = job(files, text)
        return Job(call, partial(forward_pass, files.model), command)

    return small_only


def calibrated(files, text):
    model, out = files.model, files.out / "q.gguf"
    config = bw.CalibrationConfig(SEQUENCES, LENGTH, text, batch_size=8)
    options = f"--calibrate={text}", f"--samples={SEQUENCES}", f"--sequence-length={LENGTH}"
    call = partial(bw.compress, model, out, calibrate=config)
    return call, ("quantize", model, "-o", out, *options)


def evaluated(files, text):
    models = files.model, files.stored_as("q4_k_m.gguf")
    call = partial(bw.evaluate, *models, text, sequences=SEQUENCES, sequence_length=LENGTH)
    options = f"--text={text}", f"--sequences={SEQUENCES}", f"--sequence-length={LENGTH}"
    return call, ("eval", *models, *options)


READ, COPY, LLAMA = "Reading", "Reading and writing", "llama-quantize to Q4_K_M"
HEADER, FORWARD = "Parsing the header", "transformers' forward pass"
ARRAY_ROWS = {
    "quantize `q4_0`": (encoding("q4_0"), READ),
    "quantize `q4_0`, column-major": (encoding("q4_0", order="F"), READ),
    "quantize `int8-ch`, bfloat16": (encoding("int8-ch", bfloat16), READ),
    "quantize `fp8-e4m3`, float16": (encoding("fp8-e4m3", np.float16), READ),
    "quantize `nf4`, float16 experts": (encoding("nf4", np.float16, experts=True), READ),
    "quantize `q4_k`": (encoding_beside_ggml("q4_k"), "ggml"),
    "dequantize `q4_k`": (decoding("q4_k", np.float32), COPY),
    "dequantize `int4-g32-asym` to bfloat16": (decoding("int4-g32-asym", bfloat16), COPY),
    "compare float16 with float32": (comparing, READ),
    "compare column-major with `nf4`": (comparing_packed, READ),
    "calibrator, min-max": (calibrating(bw.MinMaxCalibrator), READ),
    "calibrator, histogram": (calibrating(bw.HistogramCalibrator), READ),
    "calibrator, percentile": (calibrating(bw.PercentileCalibrator), READ),
    "prune by magnitude, float16": (pruning(0.5), COPY),
    "prune 2:4": (pruning("2:4"), COPY),
    "prune by Wanda": (pruning(0.5, "wanda", with_stats=True), COPY),
    "merge arrays, column-major": (merging, COPY),
    "quantize by `gptq`": (feedback, "NumPy's W × cholesky(H)"),
    "bench": (benchmarking, "NumPy drawing the weights"),
}
MODEL_ROWS = {
    "inspect": (reading_headers(bw.inspect, "inspect"), HEADER),
    "estimate": (reading_headers(bw.estimate_memory, "estimate"), HEADER),
    "budget": (
        reading_headers(bw.check_budget, "budget", "tokenizer.json"),
        f"{HEADER} and tokenizer",
    ),
    "analyze, twelve formats": (analyzing, LLAMA),
    "plan for a size": (planning, LLAMA),
    "write GGUF `q4_k_m`": (writing("q.gguf", "q4_k_m", None), LLAMA),
    "write compressed-tensors `int4-g32`": (writing("folder", "int4-g32", 0.4), COPY),
    "write safetensors `int8-ch`": (writing("q.safetensors", "int8-ch", 0.5), COPY),
    "write it back as floats": (restoring, COPY),
    "load and decode a GGUF": (loading, "gguf's reader and ggml"),
    "prune a checkpoint": (pruning_model, COPY),
    "merge a LoRA adapter": (adapting, COPY),
    "merge by TIES": (electing, COPY),
    "correct": (correcting, "torch's `svd_lowrank`"),
    "calibrate": (with_text(calibrated), FORWARD),
    "eval": (with_text(evaluated), FORWARD),
}


def time_job(job, clear):
    """Seconds in Python, seconds as a command, and the first over the reference's."""
    if job is None:
        return None, None, None
    ours, as_command = seconds(job.call, clear), None
    if job.command:
        as_command = once(partial(run, *BITWRIGHT, *job.command))
        clear()
    return 1e3 * ours, as_command, ours / job.reference()


def cell(numbers):
    def two_digits(number):
        places = 1 - math.floor(math.log10(number))
        return f"{round(number, places):,.{max(places, 0)}f}"

    return " · ".join(two_digits(number) for number in numbers if number is not None)


def main(words):
    compileall.compile_dir(Path(bw.__file__).parent, quiet=1)  # as installing does
    print("| Feature | Python, ms | Command, s | Python's time over | Ratio |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        models = [Files(Path(folder), size) for size in SIZES]
        for rows, inputs in (ARRAY_ROWS, SIZES), (MODEL_ROWS, models):
            for name, (job_for, against) in rows.items():
                if not words or any(word in name for word in words):
                    results = [time_job(job_for(each), models[0].clear) for each in inputs]
                    python, command, ratio = map(cell, zip(*results, strict=True))
                    print(f"| {name} | {python} | {command} | {against} | {ratio} |", flush=True)
        if not words or "first" in words:
            first = partial(run, *BITWRIGHT, "analyze", models[0].model, NUMBA_CACHE_DIR=folder)
            print(f"\nThe first analyze, with no kernels compiled: {cell([once(first)])} s")


if __name__ == "__main__":
    main(sys.argv[1:])
