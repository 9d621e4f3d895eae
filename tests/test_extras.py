import sys
import tomllib
from pathlib import Path

import pytest

from bitwright import extras
from tests.processes import error_line, run_python


def test_each_extra_that_a_message_names_exists():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert extras._MODULES.keys() <= project["optional-dependencies"].keys()


@pytest.mark.parametrize(
    ("module", "extra", "options"),
    [
        ("distributed", "dask", ["--scheduler", ""]),
        ("matplotlib", "plot", ["--html", "page.html"]),
        ("torch", "models", ["--calibrate"]),
    ],
)
def test_a_missing_extra_is_one_line(capsys, source, tmp_path, monkeypatch, module, extra, options):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.chdir(tmp_path)
    message = error_line(capsys, "quantize", source, "-o", "q.safetensors", *options)
    assert message.endswith(f'pip install ".[{extra}]"')
    assert list(tmp_path.iterdir()) == [source]


def test_a_name_that_needs_an_extra_says_so():
    code = (
        "import sys, bitwright; sys.modules.update(torch=None, transformers=None); bitwright.Pruner"
    )
    errors = run_python("-c", code, status=1).stderr
    advice = 'in a clone of bitwright, run: pip install ".[models]"'
    assert errors.endswith(f"needs torch and transformers; {advice}\n")


@pytest.mark.parametrize("missing", ["torch", "transformers"])
def test_help_and_a_star_import_work_without_the_models_extra(missing):
    code = (
        f"import sys; sys.modules[{missing!r}] = None\n"
        "import bitwright; from bitwright import *; help(bitwright)"
    )
    assert "compress(" in run_python("-c", code).stdout
