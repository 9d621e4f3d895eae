"""`bitwright quantize`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bitwright.cli import limits
from bitwright.cli.calibration import (
    CalibrateOption,
    DeviceOption,
    SamplesOption,
    SeedOption,
    SequenceLengthOption,
    calibration_request,
)
from bitwright.cli.cluster import SchedulerOption, cluster_executor
from bitwright.cli.common import (
    JsonOption,
    LoraOption,
    MethodOption,
    ModelArgument,
    PercentileOption,
    ThreadsOption,
    progress_bar,
    show,
    with_lora,
)
from bitwright.cli.exports import CsvOption, Exports, HtmlOption
from bitwright.errors import FormatError


def quantize(
    model: ModelArgument,
    output: Annotated[
        Path, Option("--output", "-o", help="A .gguf file, a .safetensors file or a folder.")
    ],
    format: Annotated[
        str | None,
        Option(
            "--format",
            "-f",
            help="A format, or for GGUF a preset. Default: q4_k_m for GGUF, int4-g32-asym-f16 for "
            "safetensors, int4-g32 for a folder. f32, f16 and bf16 give a plain checkpoint.",
        ),
    ] = None,
    method: MethodOption = None,
    percentile: PercentileOption = None,
    rule: Annotated[
        list[str] | None,
        Option(
            metavar="PATTERN=FORMAT", help="Such as layers.1=int8-ch or lm_head=keep. Repeatable."
        ),
    ] = None,
    embedding_type: Annotated[
        str | None,
        Option("--embedding-type", "--token-embedding-type", help="The token embedding's format."),
    ] = None,
    output_type: Annotated[
        str | None, Option("--output-type", "--output-tensor-type", help="The head's format.")
    ] = None,
    allow_requantize: Annotated[
        bool, Option("--allow-requantize", help="Quantize tensors that are already quantized.")
    ] = False,
    imatrix: Annotated[Path | None, Option(help="GGUF: a file from llama-imatrix.")] = None,
    pure: Annotated[bool, Option("--pure", help="GGUF: one type, not the preset's mix.")] = False,
    tensor_type: Annotated[
        list[str] | None,
        Option(metavar="REGEX=TYPE", help="GGUF: as in llama-quantize. Repeatable."),
    ] = None,
    split_max_size: Annotated[
        str | None, Option(metavar="SIZE", help="GGUF: split into files of this size, such as 2GB.")
    ] = None,
    split_max_tensors: Annotated[
        int | None, Option(min=1, help="GGUF: split into files of this many tensors.")
    ] = None,
    keep_split: Annotated[
        bool, Option("--keep-split", help="GGUF: split as the input is.")
    ] = False,
    size: limits.SizeOption = None,
    bits_per_weight: limits.BitsOption = None,
    memory: limits.MemoryOption = None,
    budget: limits.BudgetOption = None,
    context: limits.ContextOption = None,
    cache_type: limits.CacheTypeOption = None,
    plan: limits.PlanOption = None,
    save_plan: limits.SavePlanOption = None,
    calibrate: CalibrateOption = None,
    samples: SamplesOption = None,
    sequence_length: SequenceLengthOption = None,
    seed: SeedOption = None,
    device: DeviceOption = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the exact size, and write nothing.")
    ] = False,
    per_tensor: Annotated[bool, Option("--tensors", help="Also list every tensor.")] = False,
    lora: LoraOption = None,
    html: HtmlOption = None,
    csv: CsvOption = None,
    scheduler: SchedulerOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a smaller model, and report its size and error."""
    from bitwright.analysis.results import tensor_table
    from bitwright.pipeline import compress
    from bitwright.threads import set_threads

    set_threads(threads)
    exports = Exports(html, csv)
    with cluster_executor(scheduler) as executor, progress_bar("Quantizing", as_json) as progress:
        report = compress(
            with_lora(model, lora),
            output,
            format,
            method=method,
            percentile=percentile,
            rules=_pairs("--rule", rule),
            embedding_type=embedding_type,
            output_type=output_type,
            allow_requantize=allow_requantize,
            imatrix=imatrix,
            pure=pure,
            tensor_types=_pairs("--tensor-type", tensor_type),
            split_max_size=split_max_size,
            split_max_tensors=split_max_tensors,
            keep_split=keep_split,
            size=size,
            bits_per_weight=bits_per_weight,
            memory=memory,
            budget=budget,
            context=context,
            cache_type=cache_type,
            plan=plan,
            save_plan=save_plan,
            calibrate=calibration_request(calibrate, samples, sequence_length, seed),
            device=device,
            dry_run=dry_run,
            executor=executor,
            progress=progress,
        )
    if per_tensor and not as_json:
        typer.echo(f"{tensor_table('tensor', report.tensors)}\n")
    show(report, as_json)
    exports.save(report)


def _pairs(option: str, texts: list[str] | None) -> list[tuple[str, str]]:
    pairs = []
    for text in texts or []:
        pattern, _, format = text.rpartition("=")
        if not pattern or not format:
            raise FormatError(f"{option} takes PATTERN=FORMAT, not {text!r}")
        pairs.append((pattern, format.strip()))
    return pairs
