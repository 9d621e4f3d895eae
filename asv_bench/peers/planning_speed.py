"""The slowest of several plans for 1,000 tensors, and `estimate` as a whole process.

Usage: python -m asv_bench.peers.planning_speed [MODEL...]
"""

import itertools
import subprocess
import sys
import time
from functools import partial

from asv_bench.benchmarks.planning import Allocation
from asv_bench.peers.racing import best_seconds
from bitwright.checkpoints.hub import locate


def plan_seconds(*parameters):
    suite = Allocation()
    suite.setup(*parameters)
    started = time.perf_counter()
    suite.time_a_thousand_tensors(*parameters)
    return time.perf_counter() - started


def main(*models):
    seconds = [plan_seconds(*case) for case in itertools.product(*Allocation.params)]
    print(f"planning 1,000 tensors: {min(seconds):.2f} to {max(seconds):.2f} s")
    for model in models or ["HuggingFaceTB/SmolLM2-135M"]:
        command = [sys.executable, "-m", "bitwright", "estimate", locate(model), "-f", "q4_k_m"]
        estimate = partial(subprocess.run, command, check=True, capture_output=True)
        print(f"estimate {model}: {best_seconds(estimate, budget=1):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
