"""`bitwright analyze`."""

from typing import Annotated

import typer

from bitwright.cli.baseline import BaselineOption, Gate, MaxErrorOption, MaxSlowdownOption
from bitwright.cli.cluster import SchedulerOption, cluster_executor
from bitwright.cli.common import (
    JsonOption,
    LoraOption,
    MethodOption,
    ModelArgument,
    PercentileOption,
    ThreadsOption,
    progress_bar,
    with_lora,
)
from bitwright.cli.exports import CsvOption, Exports, HtmlOption


def analyze(
    model: ModelArgument,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            "-f",
            help="Repeat it, or separate names by commas. Default: twelve formats.",
        ),
    ] = None,
    method: MethodOption = None,
    percentile: PercentileOption = None,
    per_tensor: Annotated[bool, typer.Option("--tensors", help="Also list every tensor.")] = False,
    lora: LoraOption = None,
    html: HtmlOption = None,
    csv: CsvOption = None,
    baseline: BaselineOption = None,
    max_error_ratio: MaxErrorOption = None,
    max_slowdown: MaxSlowdownOption = None,
    scheduler: SchedulerOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the size and error of several formats, writing nothing."""
    from bitwright.analysis import formats as analysis
    from bitwright.analysis.distributions import distribution_table
    from bitwright.analysis.results import tensor_table
    from bitwright.threads import set_threads

    set_threads(threads)
    exports = Exports(html, csv)
    gate = Gate.open(
        "analyze", baseline, max_error_ratio=max_error_ratio, max_slowdown=max_slowdown
    )
    names = ",".join(formats).replace(",", " ").split() if formats else None
    timed = as_json or baseline is not None
    with cluster_executor(scheduler) as executor, progress_bar("Measuring", as_json) as progress:
        report = analysis.analyze(
            with_lora(model, lora),
            names,
            method=method,
            percentile=percentile,
            statistics=True,
            timed=timed,
            executor=executor,
            progress=progress,
        )
    if per_tensor and not as_json:
        for result in report:
            typer.echo(f"{tensor_table(result.format, result.tensors)}\n")
        typer.echo(f"{distribution_table(report.distributions, 'tensor')}\n")
    exports.save(report, report.by_tensor() if per_tensor else report)
    gate.show(report, as_json)
