"""`bitwright analyze` with its default formats beside one llama-quantize run (Linux only).

Usage: python -m asv_bench.peers.analysis_speed

llama-quantize must be on PATH. Both are timed as whole processes, with kernels already compiled.
"""

import sys
import tempfile
from pathlib import Path

from asv_bench.peers.processes import quantize, run
from bitwright.threads import get_threads

MODEL = "HuggingFaceTB/SmolLM2-135M"


def main():
    ours = min(run(sys.executable, "-m", "bitwright", "analyze", MODEL)[0] for _ in range(2))
    with tempfile.TemporaryDirectory() as name:
        source, output = Path(name, "f16.gguf"), Path(name, "out.gguf")
        quantize(MODEL, source, "-f", "f16")
        theirs, _ = run("llama-quantize", source, output, "IQ4_XS", str(get_threads()))
    print(f"analyze {ours:.1f} s, llama-quantize to IQ4_XS {theirs:.1f} s: {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
