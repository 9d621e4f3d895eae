"""`bitwright budget`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bitwright.cli.common import JsonOption, LoraOption, ModelArgument, show, with_lora
from bitwright.cli.limits import CacheTypeOption, ContextOption


def budget(
    model: ModelArgument,
    budget: Annotated[
        str,
        Option(
            metavar="NAME|FILE", help="default, mobile, desktop, embedded, or a TOML or JSON file."
        ),
    ] = "default",
    format: Annotated[
        str | None,
        Option("--format", "-f", help="A GGUF preset. Default: a GGUF as it is, else q4_k_m."),
    ] = None,
    context: ContextOption = None,
    cache_type: CacheTypeOption = None,
    measure: Annotated[
        bool, Option("--measure", help="Run the model in wllama, in headless Chromium.")
    ] = False,
    runtime: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Your own copy of wllama, or a project with one."),
    ] = None,
    threads: Annotated[int, Option("--threads", "-t", min=1, help="Threads in the browser.")] = 1,
    lora: LoraOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a model's download, startup and memory against limits. Exits with 1 if it fails."""
    from bitwright.pipeline.budgeting import check_budget

    report = check_budget(
        with_lora(model, lora),
        budget,
        format,
        context=context,
        cache_type=cache_type or "f16",
        measure=measure,
        runtime=runtime,
        threads=threads,
    )
    show(report, as_json)
    raise typer.Exit(0 if report.passed else 1)
