from pathlib import Path

import pytest

from bitwright.paths import as_path
from tests.processes import error_line


@pytest.mark.parametrize("command", ["quantize", "prune", "merge"])
def test_an_unknown_home_is_one_line_and_makes_no_folder(capsys, source, monkeypatch, command):
    monkeypatch.chdir(source.parent)
    message = error_line(capsys, command, source, "-o", "~nouser/x.safetensors")
    assert message == "~nouser/x.safetensors: ~nouser is neither a user's home nor a folder"
    assert list(source.parent.iterdir()) == [source]


def test_a_tilde_is_a_home_or_else_part_of_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/somewhere")
    (tmp_path / "~old").mkdir()
    assert as_path("~/x") == Path("/somewhere/x")
    assert (as_path("~old/x"), as_path("~x.gguf")) == (Path("~old/x"), Path("~x.gguf"))
