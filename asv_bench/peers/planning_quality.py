"""KL divergence of plans, with and without calibration, at the sizes of llama-quantize's presets.

python -m asv_bench.peers.planning_quality MODEL PRESET,... FOLDER IMATRIX_TEXT TEXT...

FOLDER keeps the float file, the base logits and the imatrix between runs.
"""

import sys
from pathlib import Path

import bitwright as bw
from asv_bench.peers.gguf_quality import kl_divergence, prepare
from tests.llama_cpp import run


def main(model, presets, folder, imatrix_text, first_text, *texts):
    out, bases = Path(folder, "quantized.gguf"), {}
    for text in map(Path, [first_text, *texts]):
        source, bases[text.name], imatrix = prepare(
            model, out.parent, text, imatrix_text, text.name
        )

    def report(label):
        figures = (f"{name} {kl_divergence(out, base):.4f}" for name, base in bases.items())
        print(f"  {label:24} {out.stat().st_size:,} bytes", *figures, sep="  ", flush=True)

    for preset in presets.split(","):
        print(preset)
        run("llama-quantize", "--imatrix", imatrix, source, out, preset)
        size = out.stat().st_size
        report("llama-quantize, imatrix")
        for label, options in {
            "our preset": {"format": preset},
            "plan": {"size": size},
            "calibrated plan": {"size": size, "calibrate": True},
        }.items():
            bw.compress(model, out, **options)
            report(label)


if __name__ == "__main__":
    main(*sys.argv[1:])
