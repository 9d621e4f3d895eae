"""KL divergence of calibrated files and of llama-quantize's with an imatrix, by llama-perplexity.

python -m asv_bench.peers.calibrated_quality MODEL PRESET,... FOLDER IMATRIX_TEXT TEXT...

A preset such as q4_0-rows leaves that part out of the recipe, to show what it is worth.
FOLDER keeps the float file, base logits, imatrix and llama-quantize's figures between runs.
"""

import json
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from scipy.stats import gmean

from asv_bench.peers.divergence import kl_divergence, prepare
from bitwright.checkpoints.container import Request
from bitwright.checkpoints.opening import open_checkpoint
from bitwright.models.calibration import Calibration
from bitwright.models.recipe import DEFAULT_RECIPE
from bitwright.models.streamed import StreamedModel
from bitwright.models.tokens import settle
from bitwright.models.workspace import Workspace
from bitwright.pipeline import plan_output, write_output
from bitwright.pipeline.calibrated import CalibratedEncoder
from tests.llama_cpp import run

WITHOUT = {
    "": {},
    "streams": {"two_streams": False},
    "rows": {"row_feedback": False},
    "tokens": {"weigh_tokens": False},
    "descent": {"refinements": 0},
    "head": {"head": False},
}


@contextmanager
def calibrating(model, folder):
    """Gives `write`, which does what `compress` does, but with one backward pass for all files."""
    streamed = StreamedModel(open_checkpoint(model))
    config, _ = settle(streamed, True)

    def write(path, preset, recipe):
        container = plan_output(streamed.checkpoint, path, Request(preset, "mse", calibrated=True))
        with Workspace.temporary() as workspace:
            own = replace(shared, workspace=workspace, recipe=recipe)
            encoder = CalibratedEncoder(own, container.tensors)
            encoder.solve()
            write_output(streamed.checkpoint, container, encoder)
        return path

    with Calibration.start(streamed, config, folder / "shared", "", DEFAULT_RECIPE) as shared:
        yield write


def main(model, presets, folder, imatrix_text, *texts):
    folder, bases, ratios = Path(folder), {}, []
    for text in map(Path, texts):
        source, bases[text.stem], imatrix = prepare(model, folder, text, imatrix_text, text.stem)

    def measured(path):
        return {"bytes": path.stat().st_size} | {
            n: kl_divergence(path, b) for n, b in bases.items()
        }

    with calibrating(model, folder) as write:
        for name in presets.split(","):
            preset, _, part = name.partition("-")
            preset, recipe = preset.upper(), replace(DEFAULT_RECIPE, **WITHOUT[part])
            ours = measured(write(folder / f"calibrated-{name}.gguf", preset, recipe))
            print(name, "calibrated", ours, flush=True)
            if not (saved := folder / f"{preset}.json").exists():
                out = folder / "theirs.gguf"
                run("llama-quantize", "--imatrix", imatrix, source, out, preset)
                saved.write_text(json.dumps(measured(out)))
            theirs = json.loads(saved.read_text())
            ratios += [theirs[text] / ours[text] for text in bases]
            gains = " ".join(f"{ratio:.2f}x" for ratio in ratios[-len(bases) :])
            print(preset, "llama-quantize", theirs, gains, flush=True)
    print(f"geometric mean {gmean(ratios):.2f}x lower, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
