"""`bitwright inspect`."""

from bitwright.cli.common import JsonOption, ModelArgument, show


def inspect(model: ModelArgument, as_json: JsonOption = False) -> None:
    """List a model's tensors, with their formats, sizes and roles."""
    from bitwright.analysis import inspection

    show(inspection.inspect(model), as_json)
