import json
from functools import partial

import numpy as np
import pytest
from scipy.linalg import block_diag
from threadpoolctl import threadpool_info

import bitwright as bw
from bitwright.merging import correction
from bitwright.merging.correction import low_rank_factors
from tests import tiny
from tests.arrays import random
from tests.peers import require_module
from tests.processes import run_command
from tests.toy_models import save_model, toy_tensors

IDS = np.random.default_rng(0).integers(0, 640, (16, 64))


def gram_of(size, seed):
    inputs = random(4 * size, size, seed=seed) * np.exp(random(size, seed=seed))
    return inputs.T @ inputs


@pytest.mark.parametrize("shape", [(20, 300), (300, 200)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_factors_cancel_what_a_full_svd_would(shape, is_weighted):
    error, left, right = 1e-3 * random(*shape), np.eye(shape[0]), np.eye(shape[1])
    gram, bands = None, []
    if is_weighted:
        gram, bands = gram_of(shape[1], 1), [gram_of(shape[0] // 2, seed) for seed in (2, 3)]
        right = np.linalg.cholesky(correction._damped(gram, correction._INPUT_DAMPING))
        left = np.linalg.cholesky(block_diag(*correction._damped_bands(bands))).T
    b, a = low_rank_factors(error, 8, gram, bands)
    before, after = (np.sum((left @ each @ right) ** 2) for each in (error, error - b @ a))
    best = np.sum(np.linalg.svdvals(left @ error @ right)[:8] ** 2)
    assert before - after == pytest.approx(best, rel=0.005)
    np.testing.assert_allclose(np.linalg.norm(b, axis=0), np.linalg.norm(a, axis=1), rtol=1e-4)


@pytest.mark.parametrize("true_rank", [1, 6, 30])
def test_an_error_of_low_rank_is_cancelled_as_far_as_it_can_be(true_rank):
    error = random(400, true_rank) @ random(true_rank, 300)
    b, a = low_rank_factors(error, 8)
    squares = np.linalg.svdvals(error.astype(np.float64)) ** 2
    left = np.sum((error - b @ a) ** 2)
    assert left == pytest.approx(squares[8:].sum(), rel=1e-3, abs=1e-9 * squares[0])


def test_threads_change_neither_the_adapter_nor_those_of_blas(tmp_path):
    tensors = toy_tensors(range(9)) | {"model.large.weight": random(1100, 1024)}
    model, packed = save_model(tmp_path / "m", tensors), tmp_path / "q.safetensors"
    bw.compress(model, packed, "int3-g32")
    before, written = threadpool_info(), []
    for count in 1, 3:
        bw.set_threads(count)
        folder = bw.correct(model, packed, tmp_path / str(count), 4).path
        written.append((folder / "adapter_model.safetensors").read_bytes())
    assert written[0] == written[1]
    assert threadpool_info() == before


def test_no_error_and_no_signal_give_an_adapter_that_can_still_train():
    zeros = np.zeros((200, 200), np.float32)
    b, a = low_rank_factors(zeros, 4, zeros, [zeros])
    assert not a.any()
    assert np.linalg.matrix_rank(b) == 4


def test_at_full_rank_the_command_restores_the_weights(capsys, tmp_path):
    tensors = toy_tensors(dtype=np.float32) | {"model.small.weight": random(5, 64)}
    model, packed = save_model(tmp_path / "m", tensors), tmp_path / "q.safetensors"
    bw.compress(model, packed, "int3-g32")
    options = "-o", tmp_path / "a", "--rank", 64, "--json"
    status, text, _ = run_command(capsys, "correct", model, packed, *options)
    assert (status, json.loads(text)["layers"]) == (0, 7)
    restored = bw.load(bw.apply_lora(packed, tmp_path / "a"))
    for name in ("model.small.weight", "model.layers.10.down_proj.weight"):
        np.testing.assert_allclose(restored[name], tensors[name], atol=1e-5)


def test_refusals_leave_nothing(tmp_path):
    model, packed = save_model(tmp_path / "m", toy_tensors()), tmp_path / "q.safetensors"
    bw.compress(save_model(tmp_path / "other", toy_tensors(layers=[0])), packed)
    for pair, message in [
        ((model, model), "no quantized linear layer"),
        ((packed, model), "float transformers model first"),
        ((model, packed), "lacks .* model.layers.1.down_proj.weight"),
    ]:
        with pytest.raises(bw.CheckpointError, match=message):
            bw.correct(*pair, tmp_path / "a")
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_peft_loads_it_and_calibration_helps(tmp_path, model_type):
    peft, load = require_module("peft"), tiny.load_network
    full = tiny.save_model(tmp_path / "full", model_type)
    # As GPT-2's own file has them.
    bare = {name.removeprefix("transformer."): t for name, t in bw.load(full).items()}
    model = save_model(tmp_path / "m", bare, bw.load(full).checkpoint.config)
    bw.compress(model, tmp_path / "q.safetensors", "int3-g32", embedding_type="int8-ch")
    bw.compress(tmp_path / "q.safetensors", tmp_path / "decoded", "f32")
    ids = np.random.default_rng(1).integers(0, 640, (8, 64))
    divergence = partial(tiny.kl_divergence, load(model), ids=ids)
    divergences = [divergence(load(tmp_path / "decoded"))]
    for name, calibrate in ("plain", None), ("calibrated", IDS):
        bw.correct(model, tmp_path / "q.safetensors", tmp_path / name, 8, calibrate=calibrate)
        adapted = peft.PeftModel.from_pretrained(load(tmp_path / "decoded"), tmp_path / name)
        divergences.append(divergence(adapted))
    assert divergences[2] < divergences[1] < 0.8 * divergences[0]


def test_it_trains_on_a_packed_folder(tmp_path):
    torch, peft, transformers = map(require_module, ("torch", "peft", "transformers"))
    model = tiny.save_model(tmp_path / "m")
    bw.compress(model, tmp_path / "q", "int3-g32")
    bw.correct(model, tmp_path / "q", tmp_path / "a", 4)
    network = tiny.load_network(
        tmp_path / "q", quantization_config=transformers.CompressedTensorsConfig(dequantize=True)
    )
    network = peft.PeftModel.from_pretrained(network, tmp_path / "a", is_trainable=True)
    ids = torch.from_numpy(IDS[:1])
    network(ids, labels=ids).loss.backward()
    gradients = [each.grad for each in network.parameters() if each.requires_grad]
    assert len(gradients) == 2 * 14
    assert all(gradient.any() for gradient in gradients)


def test_a_gguf_file_gets_the_adapter_that_the_same_codes_get_elsewhere(tmp_path):
    model, name = tiny.save_model(tmp_path / "m"), "model.layers.1.self_attn.q_proj.weight"
    results = []
    for suffix in ("gguf", "safetensors"):
        bw.compress(model, tmp_path / f"q.{suffix}", "q4_0")
        bw.correct(model, tmp_path / f"q.{suffix}", tmp_path / suffix, 4)
        results.append(bw.load(bw.apply_lora(model, tmp_path / suffix))[name])
    np.testing.assert_allclose(*results, atol=1e-6)


def test_the_report_gives_the_rank_that_was_written(tmp_path):
    model = save_model(tmp_path / "m", {"fc.weight": random(8, 32)})
    bw.compress(model, tmp_path / "q.safetensors", "q4_0")
    assert bw.correct(model, tmp_path / "q.safetensors", tmp_path / "a", rank=100).rank == 8
