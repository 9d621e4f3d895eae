"""`bitwright eval`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bitwright.cli.calibration import DeviceOption
from bitwright.cli.common import (
    JsonOption,
    LoraOption,
    ModelArgument,
    ThreadsOption,
    progress_bar,
    show,
    with_lora,
)


def evaluate(
    model: ModelArgument,
    quantized: Annotated[
        list[str], Argument(metavar="QUANTIZED...", help="Files or folders made from MODEL.")
    ],
    text: Annotated[Path, Option(metavar="FILE", help="UTF-8 text or JSON Lines.")],
    sequences: Annotated[int, Option(min=1, help="The most sequences to score.")] = 16,
    sequence_length: Annotated[int, Option(min=4, help="Tokens in each.")] = 512,
    device: DeviceOption = None,
    lora: LoraOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure perplexity, KL divergence and top-token agreement against the float model."""
    from bitwright.models import require_extra
    from bitwright.threads import set_threads

    require_extra()
    from bitwright.models import evaluation

    set_threads(threads)
    with progress_bar("Evaluating", hidden=as_json) as progress:
        result = evaluation.evaluate(
            with_lora(model, lora),
            quantized,
            text,
            sequences=sequences,
            sequence_length=sequence_length,
            device=device,
            progress=progress,
        )
    show(result, as_json)
