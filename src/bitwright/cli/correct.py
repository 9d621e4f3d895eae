"""`bitwright correct`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bitwright.cli import calibration
from bitwright.cli.common import (
    JsonOption,
    LoraOption,
    ModelArgument,
    ThreadsOption,
    progress_bar,
    show,
    with_lora,
)


def correct(
    model: ModelArgument,
    quantized: Annotated[
        str, Argument(metavar="QUANTIZED", help="A file or folder made from MODEL.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="A new folder for the adapter.")],
    rank: Annotated[int, Option(min=1, help="Of each layer's correction.")] = 16,
    calibrate: calibration.CalibrateOption = None,
    samples: calibration.SamplesOption = None,
    sequence_length: calibration.SequenceLengthOption = None,
    seed: calibration.SeedOption = None,
    device: calibration.DeviceOption = None,
    lora: LoraOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a low-rank PEFT adapter that cancels part of a quantized model's error."""
    from bitwright.pipeline import corrected
    from bitwright.threads import set_threads

    set_threads(threads)
    request = calibration.calibration_request(calibrate, samples, sequence_length, seed)
    with progress_bar("Correcting", hidden=as_json) as progress:
        report = corrected.correct(
            with_lora(model, lora),
            quantized,
            output,
            rank,
            calibrate=request,
            device=device,
            progress=progress,
        )
    show(report, as_json)
