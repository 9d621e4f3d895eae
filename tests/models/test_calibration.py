import json

import numpy as np
import pytest

import bitwright as bw
from tests import tiny
from tests.peers import require_module
from tests.processes import error_line, run_command

require_module("torch")
require_module("transformers")

from bitwright.models import two_streams  # noqa: E402

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def config(text):
    return bw.CalibrationConfig(30, 64, text, batch_size=8)


@pytest.mark.parametrize(
    ("model", "name", "format"),
    [
        ("llama", "q.gguf", "q4_0"),
        ("gpt2", "q.gguf", "q4_0"),
        ("gpt2", "q.safetensors", "int4-g32-asym-bf16"),
        ("llama", "folder", "int4-g32"),
    ],
)
def test_calibration_loses_less_in_the_same_bytes(
    request, tmp_path, text, config, model, name, format
):
    model, outputs = request.getfixturevalue(model), [tmp_path / name, tmp_path / f"plain-{name}"]
    calibrated = bw.compress(model, outputs[0], format, calibrate=config)
    plain = bw.compress(model, outputs[1], format, method="mse")
    assert calibrated.file_nbytes == plain.file_nbytes
    assert not list(tmp_path.glob(".*"))
    better, worse = bw.evaluate(model, outputs, text, sequence_length=64).results
    assert better.kl_divergence.value < 0.8 * worse.kl_divergence.value
    errors = [t.output_error for t in calibrated.tensors if t.output_error is not None]
    assert len(errors) >= 9
    assert 0 < min(errors) <= max(errors) < 0.3


@pytest.mark.parametrize("reports", [2, 6, 7])
def test_an_interrupted_run_resumes_to_the_same_bytes(
    llama, tmp_path, config, monkeypatch, reports
):
    bw.compress(llama, tmp_path / "whole.gguf", "q4_0", calibrate=config)
    monkeypatch.setattr(two_streams, "SECONDS_BETWEEN_SNAPSHOTS", 0)
    seen, blocks, replace_block = [], [], two_streams.TwoStreams._replace_block

    def interrupt(done, total):
        seen.append(done / total)
        if len(seen) == reports:
            raise KeyboardInterrupt

    def counted(self, index):
        blocks.append(index)
        replace_block(self, index)

    monkeypatch.setattr(two_streams.TwoStreams, "_replace_block", counted)
    out = tmp_path / "resumed.gguf"
    with pytest.raises(KeyboardInterrupt):
        bw.compress(llama, out, "q4_0", calibrate=config, progress=interrupt)
    assert not out.exists()
    bw.compress(llama, out, "q4_0", calibrate=config, progress=interrupt)
    assert out.read_bytes() == (tmp_path / "whole.gguf").read_bytes()
    assert blocks == [0, 1]
    assert seen[-1] == 1


@pytest.mark.parametrize(
    ("format", "pruned"), [("q4_0", np.s_[:, ::2]), ("q4_0", np.s_[::2]), ("q4_1", np.s_[::2])]
)
def test_pruned_weights_stay_zero(tmp_path, config, format, pruned):
    with tiny.editing_weights(folder := tiny.save_model(tmp_path / "model")) as weights:
        weights[UP][pruned] = 0
    bw.compress(folder, tmp_path / "q.safetensors", format, calibrate=config)
    stored = bw.load(tmp_path / "q.safetensors")[UP].dequantize()
    assert stored.any()
    assert not stored[pruned].any()


def test_nan_is_named_and_leaves_nothing(tmp_path, config):
    with tiny.editing_weights(folder := tiny.save_model(tmp_path / "model")) as weights:
        weights[UP][3, 5] = np.nan
    with pytest.raises(bw.TensorError, match=r"layers\.1\.mlp\.up_proj.*\(3, 5\)"):
        bw.compress(folder, tmp_path / "q.gguf", calibrate=config)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_bad_output_is_refused_before_the_model_runs(llama):
    with pytest.raises(FileExistsError):
        bw.compress(llama, llama, calibrate=True, progress=lambda *_: pytest.fail("it ran"))


def test_the_command_samples_by_default_and_reports_each_layer(capsys, llama, tmp_path):
    command = "quantize", llama, "-o", tmp_path / "q.gguf", "--samples", 2, "--sequence-length", 16
    status, out, _ = run_command(capsys, *command, "--calibrate", "--json")
    report = json.loads(out)
    assert (status, report["calibration"]["dataset"]) == (0, "self")
    query = next(t for t in report["tensors"] if t["name"] == "blk.0.attn_q.weight")
    assert query["output_error"] > 0
    assert "only 32 tokens for 64 inputs" in query["fallback"]
    _, out, _ = run_command(capsys, *command, "--seed", 3, "--calibrate")
    assert "Calibrated on 2 × 16 tokens of self" in out
    assert "output error" in out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--calibrate", "absent.txt"], "absent.txt"),
        (["--samples", 3], "need --calibrate"),
        (["--method", "gptq"], "needs --calibrate"),
        (["--calibrate", "--method", "minmax"], "cannot use 'minmax'"),
        (["--calibrate", "-f", "f16"], "nothing to calibrate"),
    ],
)
def test_a_bad_request_is_one_line(capsys, llama, tmp_path, options, cause):
    assert cause in error_line(capsys, "quantize", llama, "-o", tmp_path / "q.gguf", *options)
