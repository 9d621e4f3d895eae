"""`check_budget`: a model, as a GGUF file in wllama, beside a budget."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Request
from bitwright.checkpoints.gguf.architectures import is_convertible
from bitwright.checkpoints.headers import open_headers
from bitwright.checkpoints.opening import Model, open_checkpoint
from bitwright.checkpoints.side_files import with_folder
from bitwright.errors import naming
from bitwright.formats import Format
from bitwright.pipeline.outputs import plan_output
from bitwright.pipeline.writing import write_output
from bitwright.planning.browser.measurement import measure_in_browser
from bitwright.planning.browser.runtime import Runtime
from bitwright.planning.budget_report import BudgetReport, Figure
from bitwright.planning.budgets import BINARY_SIZE, PRESETS, WasmBudget, as_budget, quantity_text
from bitwright.planning.dimensions import dimensions_of
from bitwright.planning.inference import LARGEST_WASM_HEAP, Workload, inference_memory
from bitwright.planning.planner import Planner

_NAME = "model.gguf"


def check_budget(
    model: Model,
    budget: WasmBudget | str | Path = "default",
    format: str | None = None,
    *,
    context: int | None = None,
    cache_type: Format | str = "f16",
    measure: bool = False,
    runtime: str | Path | None = None,
    threads: int = 1,
) -> BudgetReport:
    """A GGUF is checked as it is; any other model, or one with a `format`, as it would be written.

    With `measure`, the model runs in headless Chromium. `runtime` is a folder with wllama.
    """
    budget, wllama = as_budget(budget), Runtime.at(runtime)
    opened = open_headers(model, with_side_files=True)
    if not (opened.kind == "gguf" or is_convertible(opened.config) or format or measure):
        return _without_runtime(open_checkpoint(model), budget)
    if measure or opened.kind == "gguf":
        opened = open_checkpoint(model)
    with with_folder(opened) as checkpoint, tempfile.TemporaryDirectory() as scratch:
        with naming(checkpoint.name):
            sizes = dimensions_of(checkpoint)
        workload = Workload.of(sizes, context, cache_type=cache_type)
        container, stored_as = None, "stored"
        file, weights = _file_bytes(checkpoint), checkpoint.nbytes
        if format or checkpoint.kind != "gguf":
            request = Request(format, allow_requantize=True)
            container = plan_output(checkpoint, Path(scratch, _NAME), request)
            file, weights = container.nbytes, sum(planned.nbytes for planned in container.tensors)
            stored_as = container.format_name
        memory = inference_memory(weights, sizes, workload, browser=True)
        report = BudgetReport(
            checkpoint.name,
            budget,
            wllama.name,
            runtime_size=Figure(wllama.nbytes, "exact"),
            model_size=Figure(file, "exact"),
            startup=Figure(),
            memory=Figure(memory.total, "unknown" if memory.unknown else "estimated"),
            notes=(f"For the model as {stored_as}, running {workload}. Sizes are uncompressed.",),
        )
        if memory.total > LARGEST_WASM_HEAP:
            report = _with_note(report, "It needs more than the 4 GiB that wllama can have.")
        if measure:
            paths = write_output(checkpoint, container).paths if container else checkpoint.paths
            found = measure_in_browser(paths, workload, wllama, threads)
            report = replace(
                report,
                runtime_size=Figure(found.runtime_bytes, "measured"),
                model_size=Figure(found.model_bytes, "measured"),
                startup=Figure(found.startup_ms, "measured"),
                memory=Figure(found.memory_bytes, "measured"),
                measurement=found,
            )
        if any(violation.kind == BINARY_SIZE for violation in report.violations):
            return _with_smallest_size(report, checkpoint, wllama)
        return report


def _file_bytes(checkpoint: Checkpoint) -> int:
    return sum(path.stat().st_size for path in checkpoint.paths)


def _without_runtime(checkpoint: Checkpoint, budget: WasmBudget) -> BudgetReport:
    """Its own bytes can show that a model fails, but not that it passes."""
    return BudgetReport(
        checkpoint.name,
        budget,
        "runtime",
        runtime_size=Figure(),
        model_size=Figure(_file_bytes(checkpoint), "exact"),
        startup=Figure(),
        memory=Figure(checkpoint.nbytes),
        notes=("This model does not convert to GGUF, so what would run it is unknown.",),
    )


def _with_smallest_size(
    report: BudgetReport, checkpoint: Checkpoint, runtime: Runtime
) -> BudgetReport:
    build = partial(plan_output, checkpoint, Path(_NAME))
    smallest = Planner(checkpoint, build, Request(allow_requantize=True)).smallest.nbytes
    limit = report.budget.max_binary_size or 0
    text = partial(quantity_text, BINARY_SIZE, limit=limit, places=2)
    note = (
        f"The smallest download that can be reached is {text(smallest + runtime.nbytes)}: "
        f"{text(smallest)} of model and {text(runtime.nbytes)} of runtime. "
    )
    if smallest + runtime.nbytes <= limit:
        note += "`bitwright quantize --budget` writes the best model that fits."
    elif limit in {WasmBudget.preset(name).max_binary_size for name in PRESETS}:
        note += "The presets are far smaller than any language model; set limits in a file."
    else:
        note += "No choice of formats meets this budget."
    return _with_note(replace(report, smallest_model_size=smallest), note)


def _with_note(report: BudgetReport, note: str) -> BudgetReport:
    return replace(report, notes=(*report.notes, note))
