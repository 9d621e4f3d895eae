import json

import pytest

import bitwright
from tests.arrays import random
from tests.gguf_files import write_gguf
from tests.processes import error_line, packages_imported, run_command, run_python
from tests.toy_models import save_model


def test_quantize_ends_with_size_bits_sqnr_and_the_worst_tensors(capsys, source, tmp_path):
    out = tmp_path / "q.safetensors"
    status, text, _ = run_command(
        capsys, "quantize", source, "-o", out, "-f", "int8-ch", "--rule", "10.up_proj=int2", "-t", 1
    )
    assert status == 0
    assert text.partition("worst tensors")[2].splitlines()[2].startswith("model.layers.10.up_proj")
    summary = text.splitlines()[-1]
    assert f"{out.stat().st_size:,} bytes" in summary
    assert "bits per weight" in summary
    assert "SQNR" in summary


def test_json_alone_and_the_commands_agree(capsys, source, tmp_path):
    def result(*arguments):
        status, text, errors = run_command(capsys, *arguments, "--json")
        assert (status, errors) == (0, "")
        return json.loads(text)

    out = tmp_path / "q.safetensors"
    written = result("quantize", source, "-o", out, "-f", "q4_0", "--method", "mse")
    analyzed = result("analyze", source, "-f", "q4_0,int8", "-f", "q8_0", "--method", "mse")
    assert [row["format"] for row in analyzed["results"]] == ["q4_0", "int8", "q8_0"]
    assert written["nbytes"] == analyzed["results"][0]["nbytes"] == result("inspect", out)["nbytes"]
    assert written["sqnr_db"] == pytest.approx(analyzed["results"][0]["sqnr_db"], abs=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-f", "int9"], "bits"),
        (["--method", "best"], "best"),
        (["--method", "best", "--dry-run"], "best"),
        (["--percentile", "0.999", "--dry-run"], "above 50"),
        (["--percentile", "99", "--method", "mse"], "needs method percentile"),
        (["--rule", "layers.1"], "PATTERN=FORMAT"),
        (["--imatrix", "i.gguf"], "needs a .gguf output"),
        (["-f", "Q4_K_M"], "preset Q4_K_M needs a .gguf output"),
        (["-o", "out.npz"], "an output is"),
    ],
)
def test_bad_input_is_one_line(capsys, source, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    assert cause in error_line(capsys, "quantize", source, "-o", "q.safetensors", *options)


@pytest.mark.parametrize("command", ["--help", "inspect"])
def test_quick_commands_import_neither_numba_nor_torch(source, command):
    imports = packages_imported("-m", "bitwright", command, source)
    assert imports & {"typer", "numba", "torch"} == {"typer"}


def test_the_version_needs_no_installation(capsys):
    assert run_command(capsys, "--version") == (0, f"bitwright {bitwright.__version__}\n", "")


@pytest.mark.parametrize("command", ["analyze", "quantize -o q.gguf", "quantize -o q.safetensors"])
def test_a_percentile_reaches_the_weights(capsys, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    weights = random(8, 64)
    write_gguf("m.gguf", {"blk.0.ffn_up.weight": weights})
    options = "m.gguf", "-f", "q4_0", "--percentile", 90, "--json"
    result = json.loads(run_command(capsys, *command.split(), *options)[1])
    expected = bitwright.measure(weights, "q4_0", "percentile", percentile=90).mse
    assert result.get("results", [result])[0]["mse"] == pytest.approx(expected)


def test_a_name_that_the_output_cannot_encode_is_spelled_out(tmp_path):
    model = save_model(tmp_path, {"层.weight": random(8, 64)})
    output = run_python("-m", "bitwright", "inspect", model, PYTHONIOENCODING="cp1252").stdout
    assert r"\u5c42.weight" in output
