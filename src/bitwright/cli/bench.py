"""`bitwright bench`."""

from typing import Annotated

import typer

from bitwright.cli.baseline import BaselineOption, Gate, MaxErrorOption, MaxSlowdownOption
from bitwright.cli.common import JsonOption, ThreadsOption


def bench(
    size: Annotated[int, typer.Option("--size", "-n", help="Weights in each case.")] = 1 << 22,
    baseline: BaselineOption = None,
    max_error_ratio: MaxErrorOption = None,
    max_slowdown: MaxSlowdownOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure error, compression and speed on generated weights, offline."""
    from bitwright.analysis.benchmark import run_full_benchmark_suite
    from bitwright.threads import set_threads

    set_threads(threads)
    gate = Gate.open("bench", baseline, max_error_ratio=max_error_ratio, max_slowdown=max_slowdown)
    gate.show(run_full_benchmark_suite(size), as_json)
