"""`bitwright prune`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bitwright.cli.calibration import (
    CalibrateOption,
    DeviceOption,
    SamplesOption,
    SeedOption,
    SequenceLengthOption,
    calibration_request,
)
from bitwright.cli.common import (
    JsonOption,
    LoraOption,
    ModelArgument,
    ThreadsOption,
    progress_bar,
    show,
    with_lora,
)


def prune(
    model: ModelArgument,
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            help="A .safetensors file, which leaves zeros out; a .gguf file; or a folder.",
        ),
    ],
    sparsity: Annotated[
        str | None,
        Option("--sparsity", "-s", help="A share, by default 0.5; or N:M to keep N of every M."),
    ] = None,
    method: Annotated[
        str | None,
        Option(
            help="magnitude, wanda, sparsegpt or admm; or depth or width, which remove blocks or "
            "MLP channels. All but magnitude calibrate. Default: magnitude; calibrated, admm."
        ),
    ] = None,
    pattern: Annotated[
        str | None, Option(help="row, column, or a block such as 4x4. Default: unstructured.")
    ] = None,
    scope: Annotated[
        str | None,
        Option(
            help="Where weights compete: row, tensor or global. Default: tensor; row for wanda."
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Leave dense, such as layers.0 or o_proj. Repeatable."),
    ] = None,
    embeddings: Annotated[
        bool, Option("--embeddings", help="Also prune the embeddings and the head.")
    ] = False,
    format: Annotated[
        str | None,
        Option("--format", "-f", help="Also quantize, to a format with an exact 0, such as q4_0."),
    ] = None,
    embedding_type: Annotated[str | None, Option(help="The token embedding's format.")] = None,
    calibrate: CalibrateOption = None,
    samples: SamplesOption = None,
    sequence_length: SequenceLengthOption = None,
    seed: SeedOption = None,
    device: DeviceOption = None,
    lora: LoraOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set weights to zero, or remove blocks or channels, and report what is left."""
    from bitwright.pipeline.pruning import prune_model
    from bitwright.threads import set_threads

    set_threads(threads)
    if method and method.lower() != "magnitude":
        calibrate = calibrate or "self"
    with progress_bar("Pruning", hidden=as_json) as progress:
        report = prune_model(
            with_lora(model, lora),
            output,
            sparsity,
            method,
            pattern=pattern,
            scope=scope,
            exclude=exclude or (),
            embeddings=embeddings,
            format=format,
            embedding_type=embedding_type,
            calibrate=calibration_request(calibrate, samples, sequence_length, seed),
            device=device,
            progress=progress,
        )
    show(report, as_json)
