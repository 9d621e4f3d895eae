import json

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import bitwright as bw
from tests.arrays import assert_identical, correlated_inputs, random
from tests.processes import error_line, run_command
from tests.pruning import reference
from tests.toy_models import save_model, toy_tensors

TENSORS = toy_tensors()
LAYERS = [name for name in TENSORS if name.endswith("proj.weight")]


@pytest.mark.parametrize("output", ["out.safetensors", "folder"])
@pytest.mark.parametrize("sparsity", [0.5, "2:4"])
def test_layers_are_pruned_and_everything_else_is_copied(source, tmp_path, output, sparsity):
    report = bw.prune_model(source, tmp_path / output, sparsity)
    loaded = bw.load(tmp_path / output)
    assert set(loaded) == set(TENSORS)
    for name, weights in TENSORS.items():
        expected = bw.prune(weights, sparsity).weights if name in LAYERS else weights
        assert_identical(np.asarray(loaded[name]), expected)
    assert {tensor.name: tensor.sparsity for tensor in report.tensors} == dict.fromkeys(LAYERS, 0.5)
    assert report.stored_nbytes == bw.inspect(tmp_path / output).checkpoint.nbytes
    assert report.dense_nbytes == sum(tensor.nbytes for tensor in TENSORS.values())


def test_half_of_a_bfloat16_tensor_takes_under_57_percent(tmp_path):
    weights = random(512, 1030, dtype=ml_dtypes.bfloat16)
    save_file({"fc.weight": weights}, tmp_path / "in.safetensors")
    out = tmp_path / "out.safetensors"
    report = bw.prune_model(tmp_path / "in.safetensors", out, 0.5)
    assert report.output.file_nbytes == out.stat().st_size < 0.57 * weights.nbytes
    pruned = bw.prune(weights, 0.5)
    assert_identical(bw.load(out)["fc.weight"], pruned.weights)
    stored = load_file(out)
    assert_identical(stored["fc.weight.mask"], np.packbits(pruned.mask, bitorder="little"))
    assert_identical(stored["fc.weight.values"], weights[pruned.mask])
    assert bw.inspect(out).to_dict()["tensors"][0]["sparse"]
    dense = bw.compress(out, tmp_path / "dense.safetensors", "bf16")
    assert dense.nbytes == weights.nbytes
    assert_identical(load_file(tmp_path / "dense.safetensors")["fc.weight"], pruned.weights)


def test_zeros_that_are_already_there_are_left_out_but_a_few_are_not_worth_a_mask(tmp_path):
    sparse, dense = bw.prune(random(9, 37), 0.9).weights, random(9, 37)
    sparse[0, :2], dense[0, 0] = -0.0, 0
    save_file({"a.weight": sparse, "b.weight": dense}, tmp_path / "in.safetensors")
    report = bw.prune_model(tmp_path / "in.safetensors", tmp_path / "out.safetensors", 0)
    assert [t.zero_count for t in report.tensors] == [(sparse == 0).sum(), 1]
    assert [t.stored_nbytes < t.dense_nbytes for t in report.tensors] == [True, False]
    assert_identical(bw.load(tmp_path / "out.safetensors")["a.weight"], sparse)


@pytest.mark.parametrize("format", ["int4-g32-asym", "int3-g32", "fp8-ch", "nf4", "q4_0"])
def test_a_format_stores_the_kept_codes_exactly(tmp_path, format):
    weights = random(96, 37)  # (in, out), as in GPT-2
    source = save_model(tmp_path / "m", {"h.0.c_proj.weight": weights}, {"model_type": "gpt2"})
    report = bw.prune_model(source, tmp_path / "out.safetensors", "2:4", format=format)
    pruned = bw.prune(weights.T, "2:4")
    expected = bw.quantize(pruned.weights, format, "minmax" if "ch" in format else "mse")
    loaded = bw.load(tmp_path / "out.safetensors")["h.0.c_proj.weight"]
    assert_identical(loaded.data, expected.data)
    assert not loaded.dequantize().T[~pruned.mask].any()
    assert (report.stored_nbytes < expected.nbytes) == (format != "q4_0")


def test_one_threshold_runs_over_the_checkpoint(tmp_path):
    tensors = {f"{n}.weight": (n + 1) * random(40, 64, dtype=ml_dtypes.bfloat16) for n in range(3)}
    bw.prune_model(
        save_model(tmp_path / "m", tensors, shards=2), tmp_path / "out", 0.7, scope="global"
    )
    expected = reference.mask_for(np.abs(np.stack(list(tensors.values())).astype(float)), 0.7)
    np.testing.assert_array_equal(np.stack(list(bw.load(tmp_path / "out").values())) != 0, expected)


def test_statistics_serve_any_network(source, tmp_path):
    stats = bw.ActivationStats.from_activations(correlated_inputs(300, 64))
    out, name = tmp_path / "out.safetensors", "model.layers.1.up_proj.weight"
    report = bw.prune_model(source, out, 0.6, "sparsegpt", stats={"layers.1.up_proj": stats})
    expected = bw.prune(TENSORS[name], 0.6, "sparsegpt", stats=stats)
    assert_identical(bw.load(out)[name], expected.weights)
    assert [t.name for t in report.tensors if not t.notes] == [name]
    with pytest.raises(bw.TensorError, match=r"down_proj\.weight: the statistics cover 64"):
        bw.prune_model(source, out, stats={"layers.1.down_proj": stats})


def test_rounding_with_statistics_keeps_even_a_few_zeros(source, tmp_path):
    stats = bw.ActivationStats.from_activations(correlated_inputs(300, 64))
    out, name = tmp_path / "out.safetensors", "model.layers.1.up_proj.weight"
    bw.prune_model(source, out, 0.04, "wanda", scope="tensor", stats={name: stats}, format="q8_0")
    mask = bw.prune(TENSORS[name], 0.04, "wanda", scope="tensor", stats=stats).mask
    assert not np.asarray(bw.load(out)[name])[~mask].any()


def test_the_command_selects_tensors_and_reports_json(source, tmp_path, capsys):
    options = "--sparsity", "75%", "--exclude", "layers.1", "--embeddings"
    status, out, _ = run_command(capsys, "prune", source, "-o", tmp_path / "a", *options, "--json")
    tensors = {tensor["name"]: tensor["sparsity"] for tensor in json.loads(out)["tensors"]}
    names = ["model.embed_tokens.weight", *(name for name in LAYERS if ".1." not in name)]
    assert (status, tensors) == (0, dict.fromkeys(names, 0.75))
    assert "75.00%" in run_command(capsys, "prune", source, "-o", tmp_path / "b", *options)[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sparsity", "50"], "from 0 to 1"),
        (["--method", "lottery"], "unknown pruning method"),
        (["--exclude", "layers.7"], "matches no"),
        (["--exclude", "layers"], "no weights to prune"),
        (["-f", "q4_1"], "exactly 0"),
        (["--method", "depth", "--sparsity", "2:4"], "takes a share"),
    ],
)
def test_a_bad_request_is_one_line_and_writes_nothing(source, tmp_path, capsys, options, message):
    assert message in error_line(
        capsys, "prune", source, "-o", tmp_path / "o.safetensors", *options
    )
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("scope", ["tensor", "global"])
@pytest.mark.parametrize("output", ["out.safetensors", "folder"])
def test_nan_names_its_tensor_once(tmp_path, scope, output):
    tensors = {"a.weight": random(8, 32), "b.weight": random(8, 32)}
    tensors["b.weight"][2, 5] = np.nan
    with pytest.raises(bw.TensorError, match=r"^b\.weight: found NaN at position \(2, 5\)"):
        bw.prune_model(save_model(tmp_path / "m", tensors), tmp_path / output, scope=scope)


@pytest.mark.parametrize("damage", ["mask", "padding", "count", "format"])
def test_a_damaged_sparse_tensor_is_refused(tmp_path, damage):
    path = tmp_path / "out.safetensors"
    bw.prune_model(save_model(tmp_path / "m", {"a.weight": np.ones((5, 7), np.float32)}), path)
    arrays, metadata = load_file(path), safe_open(path, "np").metadata()
    mask, records = arrays["a.weight.mask"].copy(), metadata["bitwright.tensors"]
    mask[0] ^= damage == "mask"
    mask[-1] ^= 0b1001 * (damage == "padding")
    changes = {"count": ('"kept":17', '"kept":-1'), "format": ("f32", "q4_1")}
    metadata["bitwright.tensors"] = records.replace(*changes.get(damage, ("", "")))
    save_file({**arrays, "a.weight.mask": mask}, path, metadata)
    with pytest.raises(bw.CheckpointError, match=r"a\.weight"):
        bw.load(path)["a.weight"]
