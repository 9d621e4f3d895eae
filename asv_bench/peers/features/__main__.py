"""Every feature's time, from Python and the command line, beside a peer or a limit.

python -m asv_bench.peers.features [WORD...]

It prints the table of docs/performance.md, or the rows whose names hold one of the words. It needs
llama-quantize on PATH, and 2 GB in the temporary folder.
"""

import compileall
import math
import sys
import tempfile
from functools import partial
from pathlib import Path

import bitwright as bw
from asv_bench.peers.features.arrays import ARRAY_ROWS
from asv_bench.peers.features.files import Files
from asv_bench.peers.features.jobs import run
from asv_bench.peers.features.models import MODEL_ROWS
from asv_bench.peers.racing import best_seconds, seconds_once

SIZES = ("small", "large", "thin")
#: The small input compiles the kernels, so after it one run of this many seconds will do.
LONG_RUNS = math.inf, 5, 5
BITWRIGHT = sys.executable, "-m", "bitwright"


def time_job(job, clear, long_run):
    """Seconds in Python, seconds as a command, and the first over the reference's."""
    if job is None:
        return None, None, None
    ours, as_command = best_seconds(job.call, between=clear, long_run=long_run), None
    if job.command:
        as_command = seconds_once(partial(run, *BITWRIGHT, *job.command))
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
                    results = [
                        time_job(job_for(each), models[0].clear, long_run)
                        for each, long_run in zip(inputs, LONG_RUNS, strict=True)
                    ]
                    python, command, ratio = map(cell, zip(*results, strict=True))
                    print(f"| {name} | {python} | {command} | {against} | {ratio} |", flush=True)
        if not words or "first" in words:
            first = partial(run, *BITWRIGHT, "analyze", models[0].model, NUMBA_CACHE_DIR=folder)
            print(f"\nThe first analyze, with no kernels compiled: {cell([seconds_once(first)])} s")


if __name__ == "__main__":
    main(sys.argv[1:])
