"""What each part of calibration is worth: the KL divergence with that part alone left out.

python -m asv_bench.peers.calibrated_recipe MODEL PRESET SAMPLES PART,... TEXT...
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import bitwright as bw
from asv_bench.peers.calibrated_quality import calibrating
from bitwright.models.recipe import DEFAULT_RECIPE

SEQUENCES = 4
WITHOUT = {
    "nothing": {},
    "streams": {"correction": 0.0},
    "rows": {"row_feedback": False},
    "tokens": {"weigh_tokens": False},
    "head": {"head": False},
}


def main(model, preset, samples, parts, *texts):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with calibrating(model, folder, {"num_samples": int(samples)}) as write:
            files = [
                write(folder / f"{part}.gguf", preset, replace(DEFAULT_RECIPE, **WITHOUT[part]))
                for part in parts.split(",")
            ]
        for text in texts:
            for scores in bw.evaluate(model, files, text, sequences=SEQUENCES).results:
                part, divergence = Path(scores.name).stem, scores.kl_divergence.value
                print(f"{Path(text).stem:8} without {part:8} {divergence:.4f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
