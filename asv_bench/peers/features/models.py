"""The rows that work on whole models."""

import inspect
import json
import shutil
from functools import cache, partial

import gguf
import numpy as np
from safetensors import safe_open

import bitwright as bw
from asv_bench.peers import ggml
from asv_bench.peers.features.jobs import COPY, Job, timing
from asv_bench.peers.racing import best_seconds, seconds_once

SEQUENCES, LENGTH = 16, 256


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
    return Job(
        partial(bw.correct, model, packed, out), partial(seconds_once, low_rank_svd), command
    )


@cache
def forward_pass(model):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
    with torch.inference_mode():
        return best_seconds(partial(network, torch.ones((SEQUENCES, LENGTH), dtype=torch.long)))


def with_text(job):
    def beside_forward_pass(files):
        text = files.model.with_suffix(".txt")
        text.write_text(inspect.getsource(shutil), "utf-8")
        call, command = job(files, text)
        return Job(call, partial(forward_pass, files.model), command)

    return beside_forward_pass


def calibration_on(text):
    """As a setting, and as options."""
    options = f"--calibrate={text}", f"--samples={SEQUENCES}", f"--sequence-length={LENGTH}"
    return bw.CalibrationConfig(SEQUENCES, LENGTH, text, batch_size=8), options


def calibrated(files, text):
    model, out, (config, options) = files.model, files.out / "q.gguf", calibration_on(text)
    call = partial(bw.compress, model, out, calibrate=config)
    return call, ("quantize", model, "-o", out, *options)


def shrunk(method, files, text):
    model, out, (config, options) = files.model, files.out / "folder", calibration_on(text)
    call = partial(bw.prune_model, model, out, 0.5, method, calibrate=config)
    return call, ("prune", model, "-o", out, f"--method={method}", *options)


def evaluated(files, text):
    models = files.model, files.stored_as("q4_k_m.gguf")
    call = partial(bw.evaluate, *models, text, sequences=SEQUENCES, sequence_length=LENGTH)
    options = f"--text={text}", f"--sequences={SEQUENCES}", f"--sequence-length={LENGTH}"
    return call, ("eval", *models, *options)


LLAMA = "llama-quantize to Q4_K_M"
HEADER, FORWARD = "Parsing the header", "transformers' forward pass"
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
    "prune by depth": (with_text(partial(shrunk, "depth")), FORWARD),
    "prune by width": (with_text(partial(shrunk, "width")), FORWARD),
    "eval": (with_text(evaluated), FORWARD),
}
