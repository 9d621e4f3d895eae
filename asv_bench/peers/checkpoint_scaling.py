"""Start-up time, memory and scaling of `bitwright quantize`, as a whole process (Linux only).

python -m asv_bench.peers.checkpoint_scaling [GIGABYTES...]

The largest checkpoint needs 2.5 times its size free in the temporary folder. Seconds per GB leave
out the start-up time.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

from asv_bench.peers.processes import quantize
from bitwright.checkpoints.safetensors_file import SafetensorsLayout
from bitwright.formats import Part

COLUMNS = 4096
BLOCK_ROWS = 1024
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def generate(folder, gigabytes):
    """A quarter of it is one tensor, which a whole-tensor copy would show up in."""
    block = np.random.default_rng(0).standard_t(5, (BLOCK_ROWS, COLUMNS)).astype(BFLOAT16)
    blocks = max(4, round(gigabytes * 1e9 / block.nbytes))
    layers = blocks * 3 // 16
    counts = {"large.weight": blocks - 4 * layers}
    counts |= {f"layers.{number}.weight": 4 for number in range(layers)}
    entries = [(name, Part(BFLOAT16, (n * BLOCK_ROWS, COLUMNS))) for name, n in counts.items()]
    pieces = ((name, block) for name, count in counts.items() for _ in range(count))
    SafetensorsLayout(entries, {}).write(folder / "model.safetensors", pieces)
    (folder / "config.json").write_text(json.dumps({"model_type": "generated"}))


def main(sizes):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model, packed, folder = scratch / "model", scratch / "packed.safetensors", scratch / "out"
        model.mkdir()

        np.save(scratch / "tiny.npy", np.ones((8, 256), np.float32))
        start_up = min(quantize(scratch / "tiny.npy", packed)[0] for _ in range(4))
        print(f"start to finish on 2,048 weights: {start_up:.2f} s (target: under 1 s)")

        generate(model, 0)
        jobs = {
            "to .safetensors": (model, packed),
            "to a folder": (model, folder),
            "back to bf16": (packed, folder, "-f", "bf16"),
        }
        for arguments in jobs.values():  # compiles any kernel that is not cached yet
            quantize(*arguments)
            shutil.rmtree(folder, ignore_errors=True)

        print("GB  job              seconds  s/GB  anonymous MB (target: under 400)")
        for size in sizes:
            generate(model, size)
            for job, arguments in jobs.items():
                seconds, memory = quantize(*arguments)
                shutil.rmtree(folder, ignore_errors=True)
                print(
                    f"{size:<3g} {job:<16} {seconds:7.2f} {(seconds - start_up) / size:5.2f} "
                    f"{memory:13.0f}"
                )
            packed.unlink()


if __name__ == "__main__":
    main([float(size) for size in sys.argv[1:]] or [1, 2, 4])
