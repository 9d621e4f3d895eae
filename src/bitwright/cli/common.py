"""Options and output that commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from bitwright.analysis.display import Displayed
    from bitwright.analysis.progress import Progress
    from bitwright.checkpoints.opening import Model

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A hub id, a folder or a file.", show_default=False)
]
LoraOption = Annotated[
    list[str] | None,
    typer.Option("--lora", metavar="ADAPTER", help="A PEFT adapter to apply to MODEL. Repeatable."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
ThreadsOption = Annotated[
    int | None,
    typer.Option("--threads", "-t", min=1, help="Default: the cores that the process may use."),
]
MethodOption = Annotated[
    str | None,
    typer.Option("--method", help="How scales are chosen: minmax, mse, percentile or entropy."),
]
PercentileOption = Annotated[
    float | None,
    typer.Option(help="Use the method percentile, and clip here. Its default is 99.99."),
]


def with_lora(model: "Model", adapters: list[str] | None) -> "Model":
    if not adapters:
        return model
    from bitwright.merging.lora import apply_lora

    return apply_lora(model, *adapters)


def show(result: "Displayed", as_json: bool) -> None:
    typer.echo(result.to_json() if as_json else str(result))


@contextmanager
def progress_bar(description: str, hidden: bool = False) -> Iterator["Progress | None"]:
    """On standard error, if that is a terminal. It appears with the first report of progress."""
    from rich.console import Console

    console = Console(stderr=True)
    if hidden or not console.is_terminal:
        yield None
        return
    import rich.progress

    bar = rich.progress.Progress(console=console, transient=True)
    task = bar.add_task(description)

    def update(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()

    try:
        yield update
    finally:
        bar.stop()
