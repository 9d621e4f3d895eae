"""Make neural-network weights small, and see what that cost."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bitwright.analysis.formats import analyze as analyze
    from bitwright.analysis.inspection import inspect as inspect
    from bitwright.analysis.report import Report as Report
    from bitwright.checkpoints.loading import load as load
    from bitwright.errors import BitwrightError as BitwrightError
    from bitwright.errors import CheckpointError as CheckpointError
    from bitwright.errors import FormatError as FormatError
    from bitwright.errors import TensorError as TensorError
    from bitwright.formats import Format as Format
    from bitwright.pipeline import CompressionReport as CompressionReport
    from bitwright.pipeline import compress as compress
    from bitwright.quantization import ActivationStats as ActivationStats
    from bitwright.quantization import ErrorStats as ErrorStats
    from bitwright.quantization import QuantizedTensor as QuantizedTensor
    from bitwright.quantization import compare as compare
    from bitwright.quantization import measure as measure
    from bitwright.quantization import quantize as quantize
    from bitwright.threads import get_threads as get_threads
    from bitwright.threads import set_threads as set_threads

# Names load on first use, so that importing the package costs almost nothing.
_EXPORTS = {
    "analysis.formats": ["analyze"],
    "analysis.inspection": ["inspect"],
    "analysis.report": ["Report"],
    "checkpoints.loading": ["load"],
    "errors": ["BitwrightError", "CheckpointError", "FormatError", "TensorError"],
    "formats": ["Format"],
    "pipeline": ["CompressionReport", "compress"],
    "quantization": [
        "ActivationStats",
        "ErrorStats",
        "QuantizedTensor",
        "compare",
        "measure",
        "quantize",
    ],
    "threads": ["get_threads", "set_threads"],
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
