"""The kernels, imported on first use: Numba takes longer to load than many commands take to run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["kernels"]


class _Kernels:
    def __getattr__(self, name: str) -> Any:
        found = getattr(import_module("bitwright.kernels.run"), name)
        setattr(self, name, found)
        return found


if TYPE_CHECKING:
    from bitwright.kernels import run as kernels
else:
    kernels = _Kernels()
