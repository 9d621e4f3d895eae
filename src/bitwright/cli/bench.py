"""`bitwright bench`."""

from typing import Annotated

import typer

from bitwright.cli.baseline import BaselineOption, Gate, MaxErrorOption, MaxSlowdownOption
from bitwright.cli.common import JsonOption, ThreadsOption
from bitwright.cli.exports import CsvOption, Exports


def bench(
    size: Annotated[int, typer.Option("--size", "-n", help="Weights in each case.")] = 1 << 22,
    csv: CsvOption = None,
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
    exports = Exports(None, csv)
    suite = run_full_benchmark_suite(size)
    exports.save(suite)
    gate.show(suite, as_json)
