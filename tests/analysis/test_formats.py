import json
import math

import pytest

import bitwright as bw
from tests.arrays import random
from tests.peers import require_module
from tests.toy_models import save_model, toy_tensors


def test_an_array_gets_the_error_and_size_of_quantizing_it():
    weights = random(16, 256)
    report = bw.analyze(weights, ["INT8", "q4_k"])
    assert [result.format for result in report] == ["int8", "q4_k"]
    for result in report:
        packed = bw.quantize(weights, result.format)
        assert result.nbytes == packed.nbytes
        assert result.mse == pytest.approx(bw.compare(weights, packed).mse, rel=1e-4)


def test_default_formats_are_those_that_fit_but_a_named_one_must():
    assert len(bw.analyze(random(4, 256))) >= 10
    assert "q4_k" not in [result.format for result in bw.analyze(random(4, 288))]
    with pytest.raises(bw.FormatError, match="not 288"):
        bw.analyze(random(4, 288), "q4_k")


@pytest.mark.parametrize("format", ["int4-g32-asym", "q4_k"])
def test_a_model_gets_the_error_and_size_of_its_file(tmp_path, format):
    source = save_model(tmp_path / "m", toy_tensors() | {"c_fc.weight": random(256, 512)})
    written = bw.compress(source, tmp_path / "q.safetensors", format)
    result = bw.analyze(source, [format])[format]
    assert result.nbytes == written.nbytes
    assert result.sqnr_db == pytest.approx(written.sqnr_db, abs=1e-3)
    assert len(result.fallbacks) == len(written.fallbacks)


def test_a_lossless_result_is_strict_json():
    text = bw.analyze(random(4, 32), "f32").to_json()
    assert json.loads(text, parse_constant=pytest.fail)["results"][0]["sqnr_db"] is None


def test_a_format_that_the_model_has_already_is_lossless(tmp_path):
    source = save_model(tmp_path / "m", toy_tensors())
    assert bw.analyze(source, "bf16")[0].sqnr_db == math.inf
    bw.compress(source, tmp_path / "q.safetensors", "q8_0", rules={"layers.0": "keep"})
    kept, lossy = bw.analyze(tmp_path / "q.safetensors", ["q8_0", "q4_0"], statistics=False)
    assert kept.error.num_samples == lossy.error.num_samples


def test_weights_in_memory_give_the_figures_of_their_file(tmp_path):
    source = save_model(tmp_path, toy_tensors())
    expected = bw.analyze(source, "q4_0")[0]
    for model in toy_tensors(), bw.load(source):
        result = bw.analyze(model, "q4_0")[0]
        assert (result.nbytes, result.mse) == (expected.nbytes, pytest.approx(expected.mse))
    assert bw.analyze([[7, 2], [-3, 4]], "int4")[0].mse == 0


def test_a_torch_module():
    torch = require_module("torch")
    model = torch.nn.Sequential(torch.nn.Linear(64, 8), torch.nn.BatchNorm1d(8)).bfloat16()
    result = bw.analyze(model, "q4_0")[0]
    assert [tensor.name for tensor in result.tensors if tensor.error] == ["0.weight"]
    assert result.mse == bw.measure(model[0].weight, "q4_0", "mse").mse


@pytest.mark.parametrize("as_model", [False, True])
def test_a_default_format_that_overflows_is_left_out_but_a_named_one_is_an_error(as_model):
    weights = random(4, 256)
    weights[1, 2] = 1e7
    source = {"fc.weight": weights} if as_model else weights
    report = bw.analyze(source)
    assert "int8-ch" in [result.format for result in report]
    assert len(report) + len(report.left_out) == 12
    assert "overflow the scales of q4_0" in report.to_dict()["left_out"]["q4_0"]
    assert "q4_0 is left out: " + "fc.weight: " * as_model in str(report)
    with pytest.raises(bw.TensorError, match="overflow the scales of q4_0"):
        bw.analyze(source, ["int8-ch", "q4_0"])
    weights[0, 0] = math.nan
    with pytest.raises(bw.TensorError, match="NaN"):
        bw.analyze(source)
