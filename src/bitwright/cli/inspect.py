"""`bitwright inspect`."""

from bitwright.cli.common import JsonOption, LoraOption, ModelArgument, show, with_lora


def inspect(model: ModelArgument, lora: LoraOption = None, as_json: JsonOption = False) -> None:
    """List a model's tensors, with their formats, sizes and roles."""
    from bitwright.analysis import inspection

    show(inspection.inspect(with_lora(model, lora)), as_json)
