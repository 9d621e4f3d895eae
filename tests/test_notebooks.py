"""Each notebook runs from top to bottom, with its `parameters` cell overridden to make it small."""

from pathlib import Path

import pytest

from tests.peers import require_module

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"

# The overrides, the number of plots, and what must hold at the end.
REDUCED = {
    "1-granularity-and-outliers": (
        {"SIDE": 256, "BITS": [4]},
        2,
        "sqnr['percentile']['int8'] < 5 < sqnr['minmax']['int4-g32']",
    ),
    "2-choosing-a-format": (
        {"FORMATS": ["q8_0", "q4_0"]},
        3,
        "best.format == 'q4_0' and written.nbytes > best.nbytes",
    ),
    "3-calibration": (
        {"SAMPLES": 16, "LENGTH": 64, "SCORED": 4},
        1,
        "scores.nbytes.nunique() == 1 and kl['calibrated'] < kl['rounded']",
    ),
    "4-gradual-pruning": (
        {"STEPS": 60, "SPARSITIES": [0.5, 0.9], "SEEDS": 1},
        2,
        "list(accuracy.index) == SPARSITIES and accuracy.loc[0.5].min() > 0.25",
    ),
    "5-fitting-a-budget": (
        {"CONTEXT": 128, "BITS": [6, 8]},
        2,
        "written.file_nbytes == plan.file_nbytes and curve.is_monotonic_decreasing",
    ),
}


@pytest.mark.usefixtures("sample_cache")
@pytest.mark.parametrize("name", [path.stem for path in sorted(NOTEBOOKS.glob("*.ipynb"))])
def test_a_notebook_runs_and_draws(name, llama, tmp_path, monkeypatch):
    nbformat, nbclient = require_module("nbformat"), require_module("nbclient")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "store it without outputs"

    overrides, plots, claim = REDUCED[name]
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))
    for key, value in ({"MODEL": str(llama)} | overrides).items():
        parameters.source += f"\n{key} = {value!r}"
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {claim}"))
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == plots
