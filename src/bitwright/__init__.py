"""Make neural-network weights small, and see what that cost."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bitwright.errors import BitwrightError as BitwrightError
    from bitwright.errors import CheckpointError as CheckpointError
    from bitwright.errors import FormatError as FormatError
    from bitwright.errors import TensorError as TensorError
    from bitwright.formats import Format as Format

# Names load on first use, so that importing the package costs almost nothing.
_EXPORTS = {
    "errors": ["BitwrightError", "CheckpointError", "FormatError", "TensorError"],
    "formats": ["Format"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
