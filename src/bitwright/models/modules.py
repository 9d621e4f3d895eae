"""Looking inside torch modules, and changing them for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torch import Tensor, nn


class _Reached(Exception):
    """Ends a forward pass once it has given what was wanted."""


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or _is_conv1d(module)


def matrix_of(layer: nn.Module, stored: Any = None) -> Any:
    """The layer's weight, or values `stored` as that is, shaped (out, in); or the reverse."""
    stored = layer.weight if stored is None else stored
    return stored.T if _is_conv1d(layer) else stored


def first_of(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) and output else output


def input_of(module: nn.Module, run: Callable[[], object]) -> Tensor:
    """Call `run`, but only as far as `module`."""
    inputs = []

    def stop(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs.append(arguments[0])
        raise _Reached

    with module.register_forward_pre_hook(stop), suppress(_Reached):
        run()
    return inputs.pop()


@contextmanager
def replaced(module: nn.Module, attribute: str, value: Any) -> Iterator[None]:
    original = getattr(module, attribute)
    setattr(module, attribute, value)
    try:
        yield
    finally:
        setattr(module, attribute, original)


def _is_conv1d(module: nn.Module) -> bool:
    """transformers' linear layer that stores (in, out)."""
    return any(kind.__name__ == "Conv1D" for kind in type(module).__mro__)
