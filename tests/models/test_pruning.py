import numpy as np
import pytest

import bitwright as bw
from tests import tiny

IDS = np.random.default_rng(0).integers(3, 640, (32, 64))


def divergence(model, pruned):
    network, problems = tiny.load_network(pruned, output_loading_info=True)
    assert not any(problems.values())
    return tiny.kl_divergence(tiny.load_network(model), network, IDS[:4])


@pytest.mark.parametrize(("fixture", "sparsity"), [("llama", 0.5), ("gpt2", "2:4")])
def test_making_up_for_pruned_weights_lowers_the_divergence(request, tmp_path, fixture, sparsity):
    model, found = request.getfixturevalue(fixture), {}
    for method in "magnitude", "wanda", "sparsegpt", None:
        report = bw.prune_model(model, tmp_path / str(method), sparsity, method, calibrate=IDS)
        assert {(tensor.sparsity, tensor.notes) for tensor in report.tensors} == {(0.5, ())}
        found[report.method] = divergence(model, tmp_path / str(method))
    assert found["admm"] < found["sparsegpt"] < 0.8 * min(found["wanda"], found["magnitude"])
    original, kept = bw.load(model), bw.load(tmp_path / "wanda")
    assert all(((kept[name] == original[name]) | (kept[name] == 0)).all() for name in kept)
    if sparsity == "2:4":
        weights = bw.load(tmp_path / "None")["transformer.h.1.attn.c_proj.weight"]
        assert ((weights.T != 0).reshape(-1, 4).sum(axis=1) == 2).all()


@pytest.mark.parametrize(
    ("output", "format"), [("o.safetensors", "int4-g32-asym"), ("o.gguf", "q4_0")]
)
def test_pruning_and_quantizing_together_keeps_the_pattern(llama, tmp_path, output, format):
    bw.prune_model(
        llama, tmp_path / output, "2:4", format=format, calibrate=IDS, exclude=["o_proj"]
    )
    layers = {n: w for n, w in bw.load(tmp_path / output).items() if "proj" in n or "blk" in n}
    for name, weights in layers.items():
        if len(weights.shape) == 2:
            most = (weights.dequantize() != 0).reshape(-1, 4).sum(axis=1).max()
            assert most == (4 if "o_proj" in name or "attn_output" in name else 2)


def test_a_global_scope_is_exact_in_total_and_uneven_between_layers(llama, tmp_path):
    report = bw.prune_model(llama, tmp_path / "out", 0.5, scope="global", calibrate=IDS)
    assert report.sparsity == 0.5
    assert np.ptp([tensor.sparsity for tensor in report.tensors]) > 0.1


@pytest.mark.parametrize("model_type", ["llama", "qwen2", "gpt2"])
def test_depth_pruning_removes_the_block_that_does_least(tmp_path, model_type):
    model = tiny.save_model(tmp_path / "m", model_type, num_hidden_layers=4)
    with tiny.editing_weights(model) as tensors:
        for name, weights in tensors.items():
            weights *= 0.1 if ".1." in name else 1
    report = bw.prune_model(model, tmp_path / "out", 0.25, "depth", calibrate=IDS)
    assert report.output.notes == ("Removed blocks 1",)
    assert report.output.num_parameters == report.total_parameters - report.parameters_pruned
    assert divergence(model, tmp_path / "out") < 1e-3
    assert bw.compress(tmp_path / "out", tmp_path / "out.gguf", "q8_0").paths


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "phi3"])
def test_width_pruning_removes_channels_that_others_repeat(tmp_path, model_type):
    model = tiny.save_model(tmp_path / "m", model_type, pad_token_id=0)
    with tiny.editing_weights(model) as tensors:
        for name, weights in tensors.items():
            if any(word in name for word in ("gate", "up_proj", "c_fc")):
                channels = weights.T if "c_fc.weight" in name else weights
                channels[1::2] = channels[::2]
    report = bw.prune_model(model, tmp_path / "out", 0.5, "width", calibrate=IDS)
    assert report.sparsity == 0.5
    assert divergence(model, tmp_path / "out") < 0.015
    if model_type != "phi3":
        assert bw.compress(tmp_path / "out", tmp_path / "out.gguf", "f16").paths


@pytest.mark.parametrize(("method", "sparsity"), [("depth", 0.1), ("width", 1)])
def test_removing_nothing_or_everything_is_refused(llama, tmp_path, method, sparsity):
    with pytest.raises(bw.BitwrightError, match="would remove"):
        bw.prune_model(llama, tmp_path / "out", sparsity, method)
