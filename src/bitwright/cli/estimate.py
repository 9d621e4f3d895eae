"""`bitwright estimate`."""

from typing import Annotated

from typer import Option

from bitwright.cli.common import JsonOption, LoraOption, ModelArgument, show, with_lora
from bitwright.cli.limits import CacheTypeOption, ContextOption


def estimate(
    model: ModelArgument,
    format: Annotated[
        str | None, Option("--format", "-f", help="A format or GGUF preset. Default: as stored.")
    ] = None,
    context: ContextOption = None,
    batch: Annotated[int, Option("--batch", "-b", min=1, help="Sequences at once.")] = 1,
    cache_type: CacheTypeOption = None,
    browser: Annotated[bool, Option("--browser", help="In wllama, not native llama.cpp.")] = False,
    training: Annotated[
        str | None,
        Option("--training", "--train", metavar="full|lora|qlora", help="To fine-tune, not run."),
    ] = None,
    rank: Annotated[int, Option(min=1, help="Training: the adapters' rank.")] = 8,
    targets: Annotated[
        str, Option(help="Training: layers with adapters, such as q_proj,v_proj. Default: all.")
    ] = "",
    optimizer: Annotated[
        str, Option(help="Training: adamw, adamw-8bit, momentum or sgd.")
    ] = "adamw",
    gradient_checkpointing: Annotated[
        bool, Option(help="Training: recompute activations in the backward pass.")
    ] = True,
    lora: LoraOption = None,
    as_json: JsonOption = False,
) -> None:
    """The memory to run or fine-tune a model, from its headers alone."""
    from bitwright.planning.estimation import estimate_memory

    result = estimate_memory(
        with_lora(model, lora),
        format,
        context=context,
        batch=batch,
        cache_type=cache_type or "f16",
        browser=browser,
        training=training,
        rank=rank,
        targets=targets.replace(",", " ").split(),
        optimizer=optimizer,
        gradient_checkpointing=gradient_checkpointing,
    )
    show(result, as_json)
