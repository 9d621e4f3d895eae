"""llama.cpp's programs, and what they make of a file."""

import json
import re
import subprocess

import numpy as np

from tests.peers import require_program


def run(program, *arguments):
    command = [require_program(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def log_through(pattern, program, *arguments):
    """llama.cpp logs from a thread that it does not wait for, so a busy machine can cut it."""
    for _ in range(10):
        done = run(program, *arguments)
        if re.search(pattern, log := done.stdout + done.stderr):
            return log
    raise AssertionError(f"{program} never logged {pattern!r}")


def llama_tokens(model, text):
    prompt = model.with_suffix(".txt")
    prompt.write_bytes(text.encode())
    done = run("llama-tokenize", "-m", model, "-f", prompt, "--ids", "--no-escape", "--log-disable")
    return json.loads(done.stdout)


def llama_logits(model, text, context=256):
    """The tokens of `text`, and the logits after the last of them."""
    folder = model.parent / "logits"
    exact = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-t", 1, "-c", context, "--no-warmup"]
    saving = ["--save-logits", "--logits-output-dir", folder]
    run("llama-debug", "-m", model, "-p", text, *exact, *saving)
    stem = folder / f"llamacpp-{model.stem}"
    return np.fromfile(f"{stem}-tokens.bin", np.int32), np.fromfile(f"{stem}.bin", np.float32)
