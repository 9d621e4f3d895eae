"""`bitwright bench`."""

from typing import Annotated

import typer

from bitwright.cli.common import JsonOption, ThreadsOption, show


def bench(
    size: Annotated[int, typer.Option("--size", "-n", help="Weights in each case.")] = 1 << 22,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure error, compression and speed on generated weights, offline."""
    from bitwright.analysis.benchmark import run_full_benchmark_suite
    from bitwright.threads import set_threads

    set_threads(threads)
    show(run_full_benchmark_suite(size), as_json)
