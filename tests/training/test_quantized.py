import numpy as np
import pytest

import bitwright as bw
from bitwright.checkpoints.gguf import TensorMap
from tests import tiny
from tests.peers import require_module

torch = require_module("torch")
require_module("transformers")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_forward_pass_rounds_and_the_gradient_passes(dtype):
    values = torch.randn(8, 64, dtype=dtype, requires_grad=True)
    rounded = bw.straight_through(values, "q4_0")
    assert torch.equal(
        rounded, torch.from_numpy(bw.quantize(values, "q4_0").dequantize()).to(dtype)
    )
    gradient = torch.randn_like(values)
    rounded.backward(gradient)
    assert torch.equal(values.grad, gradient)


def test_the_first_input_sets_the_range_and_clamping_stops_gradients_outside_it():
    layer, restored = bw.FakeQuantize(clamped=True), bw.FakeQuantize(clamped=True)
    layer(torch.tensor([-0.5, 1.27]))
    restored.load_state_dict(layer.state_dict())
    values = torch.tensor([-3.0, -1.0, 0.014, 2.0], requires_grad=True)
    restored(values).sum().backward()
    assert layer(values).tolist()[1:] == pytest.approx([-1, 0.01, 1.27])
    assert values.grad.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("model_type", "output", "format"),
    [
        ("gpt2", "out.safetensors", None),
        ("llama", "folder", "int4-g32"),
        ("llama", "out.gguf", "q4_0"),
    ],
)
def test_what_is_trained_is_what_is_exported(tmp_path, model_type, output, format):
    folder = tiny.save_model(tmp_path / "model", model_type, tie_word_embeddings=True)
    model = tiny.load_network(folder)
    names, ids = list(model.state_dict()), torch.arange(64).view(2, 32)
    training = bw.QuantizedTraining(model, tmp_path / output, format)
    pruner = bw.Pruner(model, bw.OneShotSchedule(2), pattern="2:4")
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(model(ids, labels=ids).loss)
        losses[-1].backward()
        optimizer.step()
        pruner.step()
    assert losses[-1] < 0.8 * losses[0]
    report, loaded = training.export(), bw.load(tmp_path / output)
    assert report.bits_per_weight < 20
    links = TensorMap(model.config.to_dict())
    masks = dict(pruner.masks)
    for name, stored in loaded.items():
        stored = np.asarray(stored)
        if output.endswith("gguf"):
            link = links.by_gguf_name(name)
            name, stored = link.hf_name, link.to_hf(stored)
        path, _, leaf = name.rpartition(".")
        np.testing.assert_array_equal(getattr(model.get_submodule(path), leaf).detach(), stored)
        if name in masks:
            assert not stored[~masks.pop(name)].any()
    assert pruner.masks and not masks
    training.remove()
    assert sorted(model.state_dict()) == sorted(names)
    assert model.lm_head.weight is model.get_input_embeddings().weight


def test_a_lone_layer_trains_too(tmp_path):
    layer = torch.nn.Linear(64, 8)
    bw.QuantizedTraining(layer, tmp_path / "out.safetensors", "int4-g32").export()
    stored = bw.load(tmp_path / "out.safetensors")["weight"]
    np.testing.assert_array_equal(stored.dequantize(), layer.weight.detach())
