from pathlib import Path

import pytest

from bitwright.paths import as_path
from tests.processes import run_command
from tests.toy_models import save_model, toy_tensors


@pytest.mark.parametrize("command", ["quantize", "prune", "merge"])
def test_an_unknown_home_is_one_line_and_makes_no_folder(capsys, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    model = save_model(tmp_path / "model", toy_tensors())
    status, _, errors = run_command(capsys, command, model, "-o", "~nouser/x.safetensors")
    assert status == 1
    assert errors == "error: ~nouser/x.safetensors: ~nouser is neither a user's home nor a folder\n"
    assert list(tmp_path.iterdir()) == [model]


def test_a_tilde_is_a_home_or_else_part_of_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/somewhere")
    (tmp_path / "~old").mkdir()
    assert as_path("~/x") == Path("/somewhere/x")
    assert (as_path("~old/x"), as_path("~x.gguf")) == (Path("~old/x"), Path("~x.gguf"))
