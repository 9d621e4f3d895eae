"""`bitwright merge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from bitwright.cli.common import JsonOption, ThreadsOption, progress_bar, show


def merge(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Hub ids, folders or files.")],
    output: Annotated[
        Path, Option("--output", "-o", help="A .gguf file, a .safetensors file or a folder.")
    ],
    method: Annotated[str, Option(help="linear, slerp, task-arithmetic, ties or dare.")] = "linear",
    base: Annotated[
        str | None,
        Option(metavar="MODEL", help="What the models were tuned from, for the last three."),
    ] = None,
    weights: Annotated[
        list[str] | None,
        Option(metavar="W,W...", help="One for each model. Default: equal, adding up to 1."),
    ] = None,
    density: Annotated[
        list[str] | None,
        Option(metavar="D[,D...]", help="The share of changes kept. Default: ties 0.2, dare 0.5."),
    ] = None,
    normalize: Annotated[
        bool | None,
        Option(
            help="Divide by the sum of the weights. Default: yes, except for --weights given to "
            "task-arithmetic or dare."
        ),
    ] = None,
    scale: Annotated[float, Option(help="Multiplies the merged change from the base.")] = 1.0,
    seed: Annotated[int, Option(min=0, help="For dare.")] = 0,
    lora: Annotated[
        list[str] | None,
        Option(metavar="ADAPTER", help="A PEFT adapter to apply after merging. Repeatable."),
    ] = None,
    format: Annotated[
        str | None,
        Option("--format", "-f", help="A format or GGUF preset. Default: the inputs' own types."),
    ] = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge models, or one model and its adapters, and optionally quantize in the same pass."""
    from bitwright.merging.lora import apply_lora
    from bitwright.pipeline import merged
    from bitwright.threads import set_threads

    set_threads(threads)
    checkpoint = merged.merge(
        models,
        method,
        base=base,
        weights=_numbers("--weights", weights),
        density=_numbers("--density", density),
        normalize=normalize,
        scale=scale,
        seed=seed,
    )
    checkpoint = apply_lora(checkpoint, *lora or ())
    with progress_bar("Merging", hidden=as_json) as progress:
        report = merged.write_merged(checkpoint, output, format, progress)
    show(report, as_json)


def _numbers(option: str, texts: list[str] | None) -> list[float] | None:
    try:
        return [*map(float, ",".join(texts).replace(",", " ").split())] if texts else None
    except ValueError:
        raise BadParameter("give numbers separated by commas", param_hint=option) from None
