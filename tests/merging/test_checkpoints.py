import json

import ml_dtypes
import numpy as np
import pytest

import bitwright as bw
from tests import tiny
from tests.arrays import assert_identical, random
from tests.llama_cpp import llama_logits
from tests.processes import error_line, run_command, run_python
from tests.toy_models import save_model, toy_tensors

UP = "model.layers.1.up_proj.weight"


def tuned(tensors, seed):
    return {
        name: (t + 0.1 * random(*t.shape, seed=seed + 20)).astype(t.dtype)
        if name.endswith(("weight", "bias"))
        else t
        for name, t in tensors.items()
    }


@pytest.fixture
def folders(tmp_path):
    base = toy_tensors() | {"model.norm.weight": random(64), "mask": np.float32([0, -np.inf])}
    models = {"a": tuned(base, 1), "b": tuned(base, 2), "base": base}
    return [save_model(tmp_path / n, t, {"model_type": n}, shards=2) for n, t in models.items()]


@pytest.mark.parametrize("name", ["out", "out.safetensors"])
def test_the_command_writes_each_tensors_merge_in_its_own_type(capsys, folders, tmp_path, name):
    *models, base = folders
    options = "--method", "ties", "--base", base, "--weights", "1,2", "--density", "0.4", "--json"
    status, text, _ = run_command(capsys, "merge", *models, "-o", tmp_path / name, *options)
    assert (status, json.loads(text)["format"]) == (0, "bf16")
    written, (a, b, original) = bw.load(tmp_path / name), map(bw.load, folders)
    assert written.checkpoint.config["model_type"] == "a"
    assert set(written) == set(original)
    for key, expected in original.items():
        if key.endswith(("weight", "bias")):
            expected = bw.merge(
                [a[key], b[key]], "ties", base=expected, weights=[1, 2], density=0.4
            )
        assert_identical(written[key], expected)


def test_quantizing_a_merge_equals_quantizing_its_saved_copy(folders, tmp_path):
    settings = {"method": "dare", "base": folders[2], "seed": 3}
    bw.merge(folders[:2], **settings, output=tmp_path / "copy")
    bw.compress(tmp_path / "copy", tmp_path / "1.safetensors", "q4_0")
    bw.merge(folders[:2], **settings, output=tmp_path / "2.safetensors", format="q4_0")
    first, second = (bw.load(tmp_path / f"{n}.safetensors")[UP] for n in (1, 2))
    assert_identical(first.data, second.data)


def test_dare_drops_other_positions_in_each_tensor(tmp_path):
    base, model = (
        save_model(tmp_path / str(v), dict.fromkeys(("a.weight", "b.weight"), np.full((8, 8), v)))
        for v in (np.float32(0), np.float32(1))
    )
    merged = bw.load(bw.merge([model, model], "dare", base=base))
    assert (merged["a.weight"] != merged["b.weight"]).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({UP: None}, f"other lacks {UP}"),
        ({"extra.weight": random(2, 2)}, "lacks extra.weight"),
        ({UP: random(96, 32)}, rf"{UP}: has shape \(96, 64\) in .*, but \(96, 32\)"),
        ({"model.steps": np.array(8)}, "model.steps: differs between the models"),
    ],
)
def test_mismatches_are_refused_before_any_work(tmp_path, change, message):
    other = {name: t for name, t in (toy_tensors() | change).items() if t is not None}
    models = save_model(tmp_path / "one", toy_tensors()), save_model(tmp_path / "other", other)
    with pytest.raises(bw.CheckpointError, match=message):
        bw.merge(models)


def test_a_nan_names_its_model_and_leaves_no_output(capsys, tmp_path):
    broken = toy_tensors()
    broken[UP][2, 3] = ml_dtypes.bfloat16("nan")
    models = save_model(tmp_path / "good", toy_tensors()), save_model(tmp_path / "bad", broken)
    message = error_line(capsys, "merge", *models, "-o", tmp_path / "out")
    assert message == f"{UP}: {models[1]} has NaN at position (2, 3)"
    assert {path.name for path in tmp_path.iterdir()} == {"good", "bad"}


def test_no_input_can_be_replaced(folders):
    shard = next(folders[2].glob("*.safetensors"))
    with pytest.raises(bw.CheckpointError, match="would replace an input"):
        bw.merge(folders[:2], "ties", base=folders[2], output=shard)


def test_merged_straight_to_gguf_without_torch_it_runs_in_llama_cpp(tmp_path):
    base = tiny.save_model(tmp_path / "base")
    weights, config = dict(bw.load(base)), json.loads((base / "config.json").read_text())
    models = [save_model(tmp_path / str(seed), tuned(weights, seed), config) for seed in (1, 2)]
    (models[0] / "tokenizer.json").write_bytes((base / "tokenizer.json").read_bytes())
    script = (
        "import sys, bitwright as bw; *models, base, out = sys.argv[1:]; "
        "bw.merge(models, 'ties', base=base, output=out); assert 'torch' not in sys.modules"
    )
    run_python("-c", script, *models, base, tmp_path / "m.gguf")
    tokens, logits = llama_logits(tmp_path / "m.gguf", "wrap the text")

    bw.merge(models, "ties", base=base, output=tmp_path / "folder")
    expected = tiny.logits(tiny.load_network(tmp_path / "folder"), tokens)[0, -1]
    np.testing.assert_allclose(logits, expected, atol=2e-3)


def test_names_match_across_a_class_prefix_and_computed_buffers(tmp_path):
    """As between the published GPT-2 or BERT and a copy that transformers tuned and saved."""
    old = {"h.0.c_fc.weight": random(8, 32), "h.0.LayerNorm.gamma": random(8)}
    new = {"transformer.h.0.c_fc.weight": random(8, 32, seed=1)}
    new["transformer.h.0.LayerNorm.weight"] = random(8, seed=1)
    mask = {"h.0.attn.bias": np.ones((1, 1, 4, 4), np.float32)}
    folders = save_model(tmp_path / "old", old | mask), save_model(tmp_path / "new", new)
    for models, names in (folders, old | mask), (folders[::-1], new):
        merged = bw.load(bw.merge(models))
        assert set(merged) == set(names)
        for name, a, b in zip(names, old.values(), new.values(), strict=False):
            np.testing.assert_allclose(merged[name], (a + b) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "weights", "expected"),
    [("dare", None, 0.2), ("task-arithmetic", [1, 3], 0.25), ("task-arithmetic", [-1, 0], 1)],
)
def test_running_variances_are_averaged_and_stay_positive(tmp_path, method, weights, expected):
    *models, base = (
        save_model(tmp_path / str(value), {"bn.running_var": np.full(64, value, np.float32)})
        for value in (0.1, 0.3, 1)
    )
    merged = bw.load(bw.merge(models, method, base=base, weights=weights))
    np.testing.assert_allclose(merged["bn.running_var"], expected, rtol=1e-6)


def test_adapters_and_absurd_weights_are_refused(tmp_path):
    adapter = save_model(tmp_path, {"base_model.model.fc.lora_A.weight": random(2, 8)})
    with pytest.raises(bw.CheckpointError, match="is an adapter"):
        bw.merge([adapter, adapter])
    with pytest.raises(bw.BitwrightError, match="at most 1e"):
        bw.merge([random(2), random(2)], weights=[1e308, 1e308])


def test_one_quantized_model_merges_to_its_decoded_values(folders, tmp_path):
    bw.compress(folders[0], packed := tmp_path / "packed.safetensors", "int4-g32")
    bw.merge([packed], output=tmp_path / "out.safetensors")
    assert_identical(bw.load(tmp_path / "out.safetensors")[UP], bw.load(packed)[UP].dequantize())
