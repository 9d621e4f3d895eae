"""Make neural-network weights small, and see what that cost."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bitwright.analysis.benchmark import run_benchmark as run_benchmark
    from bitwright.analysis.benchmark import run_full_benchmark_suite as run_full_benchmark_suite
    from bitwright.analysis.benchmark_results import BenchmarkResult as BenchmarkResult
    from bitwright.analysis.benchmark_results import BenchmarkSuite as BenchmarkSuite
    from bitwright.analysis.diagnostics import accuracy_retention as accuracy_retention
    from bitwright.analysis.diagnostics import (
        compare_bit_width_degradation as compare_bit_width_degradation,
    )
    from bitwright.analysis.diagnostics import error_bound as error_bound
    from bitwright.analysis.diagnostics import outlier_impact as outlier_impact
    from bitwright.analysis.diagnostics import scale_sensitivity as scale_sensitivity
    from bitwright.analysis.distributions import Distribution as Distribution
    from bitwright.analysis.distributions import describe as describe
    from bitwright.analysis.figures import plot_weights as plot_weights
    from bitwright.analysis.formats import analyze as analyze
    from bitwright.analysis.generators import generate_gaussian_weights as generate_gaussian_weights
    from bitwright.analysis.generators import (
        generate_multi_channel_weights as generate_multi_channel_weights,
    )
    from bitwright.analysis.generators import generate_uniform_weights as generate_uniform_weights
    from bitwright.analysis.generators import (
        generate_weights_with_outliers as generate_weights_with_outliers,
    )
    from bitwright.analysis.inspection import inspect as inspect
    from bitwright.analysis.regressions import check_baseline as check_baseline
    from bitwright.analysis.report import Report as Report
    from bitwright.analysis.tradeoffs import gaussian_bound_db as gaussian_bound_db
    from bitwright.analysis.tradeoffs import ideal_sqnr_db as ideal_sqnr_db
    from bitwright.analysis.tradeoffs import pareto_front as pareto_front
    from bitwright.checkpoints.loading import load as load
    from bitwright.errors import BitwrightError as BitwrightError
    from bitwright.errors import CheckpointError as CheckpointError
    from bitwright.errors import FormatError as FormatError
    from bitwright.errors import TensorError as TensorError
    from bitwright.formats import Format as Format
    from bitwright.merging.lora import apply_lora as apply_lora
    from bitwright.models.activations import measure_activations as measure_activations
    from bitwright.models.config import CalibrationConfig as CalibrationConfig
    from bitwright.models.evaluation import evaluate as evaluate
    from bitwright.models.hooks import collect_stats as collect_stats
    from bitwright.models.layer_stats import LayerStats as LayerStats
    from bitwright.pipeline import CompressionReport as CompressionReport
    from bitwright.pipeline import compress as compress
    from bitwright.pipeline.budgeting import check_budget as check_budget
    from bitwright.pipeline.corrected import correct as correct
    from bitwright.pipeline.merged import merge as merge
    from bitwright.pipeline.plans import plan as plan
    from bitwright.pipeline.pruning import prune_model as prune_model
    from bitwright.pipeline.pruning_report import PruningReport as PruningReport
    from bitwright.planning.budgets import Violation as Violation
    from bitwright.planning.budgets import WasmBudget as WasmBudget
    from bitwright.planning.estimation import estimate_memory as estimate_memory
    from bitwright.planning.memory import MemoryEstimate as MemoryEstimate
    from bitwright.planning.plans import Plan as Plan
    from bitwright.pruning.arrays import PrunedTensor as PrunedTensor
    from bitwright.pruning.arrays import prune as prune
    from bitwright.pruning.schedules import CubicSchedule as CubicSchedule
    from bitwright.pruning.schedules import GradualSchedule as GradualSchedule
    from bitwright.pruning.schedules import OneShotSchedule as OneShotSchedule
    from bitwright.pruning.schedules import Schedule as Schedule
    from bitwright.quantization import ActivationStats as ActivationStats
    from bitwright.quantization import ErrorStats as ErrorStats
    from bitwright.quantization import QuantizedTensor as QuantizedTensor
    from bitwright.quantization import compare as compare
    from bitwright.quantization import measure as measure
    from bitwright.quantization import quantize as quantize
    from bitwright.quantization.calibrators import HistogramCalibrator as HistogramCalibrator
    from bitwright.quantization.calibrators import MinMaxCalibrator as MinMaxCalibrator
    from bitwright.quantization.calibrators import (
        MovingAverageCalibrator as MovingAverageCalibrator,
    )
    from bitwright.quantization.calibrators import PercentileCalibrator as PercentileCalibrator
    from bitwright.quantization.calibrators import QuantizationParameters as QuantizationParameters
    from bitwright.quantization.calibrators import fake_quantize as fake_quantize
    from bitwright.quantization.percentiles import percentile as percentile
    from bitwright.threads import get_threads as get_threads
    from bitwright.threads import set_threads as set_threads
    from bitwright.training.pruner import Pruner as Pruner
    from bitwright.training.quantized import QuantizedTraining as QuantizedTraining
    from bitwright.training.straight_through import FakeQuantize as FakeQuantize
    from bitwright.training.straight_through import straight_through as straight_through

__version__ = "0.1.0"

# Names load on first use, so that importing the package costs almost nothing.
_EXPORTS = {
    "analysis.benchmark": ["run_benchmark", "run_full_benchmark_suite"],
    "analysis.benchmark_results": ["BenchmarkResult", "BenchmarkSuite"],
    "analysis.diagnostics": [
        "accuracy_retention",
        "compare_bit_width_degradation",
        "error_bound",
        "outlier_impact",
        "scale_sensitivity",
    ],
    "analysis.distributions": ["Distribution", "describe"],
    "analysis.figures": ["plot_weights"],
    "analysis.formats": ["analyze"],
    "analysis.generators": [
        "generate_gaussian_weights",
        "generate_multi_channel_weights",
        "generate_uniform_weights",
        "generate_weights_with_outliers",
    ],
    "analysis.inspection": ["inspect"],
    "analysis.regressions": ["check_baseline"],
    "analysis.report": ["Report"],
    "analysis.tradeoffs": ["gaussian_bound_db", "ideal_sqnr_db", "pareto_front"],
    "checkpoints.loading": ["load"],
    "errors": ["BitwrightError", "CheckpointError", "FormatError", "TensorError"],
    "formats": ["Format"],
    "models.activations": ["measure_activations"],
    "models.config": ["CalibrationConfig"],
    "models.evaluation": ["evaluate"],
    "models.hooks": ["collect_stats"],
    "models.layer_stats": ["LayerStats"],
    "merging.lora": ["apply_lora"],
    "pipeline.corrected": ["correct"],
    "pipeline.merged": ["merge"],
    "pipeline": ["CompressionReport", "compress"],
    "pipeline.budgeting": ["check_budget"],
    "pipeline.plans": ["plan"],
    "planning.budgets": ["Violation", "WasmBudget"],
    "planning.estimation": ["estimate_memory"],
    "planning.memory": ["MemoryEstimate"],
    "planning.plans": ["Plan"],
    "pipeline.pruning": ["prune_model"],
    "pipeline.pruning_report": ["PruningReport"],
    "pruning.arrays": ["PrunedTensor", "prune"],
    "pruning.schedules": ["CubicSchedule", "GradualSchedule", "OneShotSchedule", "Schedule"],
    "quantization": [
        "ActivationStats",
        "ErrorStats",
        "QuantizedTensor",
        "compare",
        "measure",
        "quantize",
    ],
    "quantization.calibrators": [
        "HistogramCalibrator",
        "MinMaxCalibrator",
        "MovingAverageCalibrator",
        "PercentileCalibrator",
        "QuantizationParameters",
        "fake_quantize",
    ],
    "quantization.percentiles": ["percentile"],
    "threads": ["get_threads", "set_threads"],
    "training.pruner": ["Pruner"],
    "training.quantized": ["QuantizedTraining"],
    "training.straight_through": ["FakeQuantize", "straight_through"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
# `help` and `import *` load every listed name, so one that cannot load is left out.
_UNUSABLE: tuple[str, ...] = ()
if not find_spec("torch"):
    _UNUSABLE = "models.activations", "models.evaluation", "models.hooks", "training."
elif not find_spec("transformers"):
    _UNUSABLE = "models.activations", "models.evaluation"
__all__ = sorted(name for name, module in _MODULE_OF.items() if not module.startswith(_UNUSABLE))


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name in ("torch", "transformers"):
            import_module(f"{__name__}.extras").require_extra("models", f"{__name__}.{name}")
        raise
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
