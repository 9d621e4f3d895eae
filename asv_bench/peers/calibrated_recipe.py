"""What each part of calibration is worth: Q4_0 with that part alone left out.

python -m asv_bench.peers.calibrated_recipe MODEL SAMPLES TEXT...
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import bitwright as bw
from asv_bench.peers.calibrated_quality import calibrating
from bitwright.models.recipe import DEFAULT_RECIPE

SEQUENCES = 6
CHANGES = {
    "everything": {},
    "one stream": {"correction": 0.0},
    "no feedback between rows": {"row_feedback": False},
    "no token weights": {"weigh_tokens": False},
}


def main(model, samples, *texts):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with calibrating(model, folder, {"num_samples": int(samples)}) as write:
            files = [
                write(folder / f"{label}.gguf", "q4_0", replace(DEFAULT_RECIPE, **change))
                for label, change in CHANGES.items()
            ]
        for text in texts:
            for scores in bw.evaluate(model, files, text, sequences=SEQUENCES).results:
                label = Path(scores.name).stem
                print(
                    f"{Path(text).stem:8} {label:26} {scores.kl_divergence.value:.4f}", flush=True
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
