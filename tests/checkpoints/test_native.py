import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import bitwright as bw
from tests.arrays import assert_identical, random
from tests.toy_models import save_model, toy_tensors


@pytest.mark.parametrize(
    "format", ["int4-g32-asym", "int8", "int3-ch-f16", "q4_0", "nf4-dq", "lloyd3"]
)
def test_the_file_holds_what_quantize_gives_and_the_report_is_its_error(tmp_path, out, format):
    tensors = toy_tensors()
    source = save_model(tmp_path / "m", tensors, shards=2)
    predicted = bw.compress(source, out, format, dry_run=True)
    assert not out.exists()
    report = bw.compress(source, out, format, method="mse")
    loaded = bw.load(out)
    assert loaded.keys() == tensors.keys()
    assert predicted.file_nbytes == report.file_nbytes == out.stat().st_size
    assert report.nbytes == sum(tensor.nbytes for tensor in loaded.values())
    error = bw.ErrorStats()
    for name, original in tensors.items():
        if name.endswith(("proj.weight", "tokens.weight")):
            expected = bw.quantize(original, format, method="mse")
            assert_identical(loaded[name].dequantize(), expected.dequantize())
            error += bw.compare(original, loaded[name])
        else:
            assert_identical(loaded[name], original)
    assert report.sqnr_db == pytest.approx(error.sqnr_db, abs=1e-3)


def test_the_way_back_restores_config_and_tokenizer(tmp_path, out):
    source = save_model(tmp_path / "m", toy_tensors(), {"model_type": "toy", "dtype": "bfloat16"})
    (source / "tokenizer.json").write_text('{"é": 1}')
    bw.compress(source, out, "int4-g32")
    bw.compress(out, tmp_path / "back", "f32")
    name = "model.layers.1.up_proj.weight"
    plain = load_file(tmp_path / "back" / "model.safetensors")
    assert plain.keys() == toy_tensors().keys()
    assert_identical(plain[name], bw.load(out)[name].dequantize())
    assert (tmp_path / "back" / "tokenizer.json").read_text() == '{"é": 1}'
    config = json.loads((tmp_path / "back" / "config.json").read_text())
    assert config == {"model_type": "toy", "dtype": "float32"}


@pytest.mark.parametrize("format", ["int4-g32-asym", "int8-ch", "q4_0"])
def test_conv1d_equals_the_transposed_linear_layer(tmp_path, out, format):
    tensors = {"h.0.attn.c_proj.weight": random(64, 64), "h.0.mlp.c_fc.weight": random(64, 128)}
    bw.compress(save_model(tmp_path / "m", tensors), out, format, method="minmax")
    bw.compress(out, tmp_path / "again.safetensors", format)
    bw.compress(tmp_path / "again.safetensors", tmp_path / "back.safetensors", "bf16")
    for name, weights in tensors.items():
        expected = bw.quantize(weights.T, format).dequantize().T
        assert_identical(bw.load(out)[name].dequantize(), expected)
        back = load_file(tmp_path / "back.safetensors")[name]
        assert_identical(back, expected.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("format", ["int8-ch", "int4-g32", "q4_0"])
@pytest.mark.parametrize("model_type", ["qwen3_moe", "llama4"])
def test_each_expert_is_quantized_as_a_linear_layer(tmp_path, out, format, model_type):
    experts = random(3, 32, 64)
    stored = np.ascontiguousarray(experts.swapaxes(1, 2)) if model_type == "llama4" else experts
    source = save_model(
        tmp_path / "m", {"mlp.experts.down_proj": stored}, {"model_type": model_type}
    )
    bw.compress(source, out, format, method="minmax")
    bw.compress(out, tmp_path / "back.safetensors", "f32")
    expected = np.stack([bw.quantize(expert, format).dequantize() for expert in experts])
    expected = expected.swapaxes(1, 2) if model_type == "llama4" else expected
    assert_identical(bw.load(out)["mlp.experts.down_proj"].dequantize(), expected)
    assert_identical(load_file(tmp_path / "back.safetensors")["mlp.experts.down_proj"], expected)


def test_a_convolution_has_a_scale_for_each_filter(tmp_path, out):
    bw.compress(save_model(tmp_path / "m", {"conv.weight": random(8, 3, 7, 7)}), out, "int8-ch")
    packed = bw.load(out)["conv.weight"]
    assert (packed.shape, packed.scales.size) == ((8, 3, 7, 7), 8)


def test_rows_that_do_not_divide_fall_back_and_the_report_says_so(tmp_path, out):
    tensors = {"a.weight": random(256, 288), "b.weight": random(4, 256)}
    report = bw.compress(save_model(tmp_path / "m", tensors), out, "q4_k")
    (fallback,) = report.fallbacks
    assert fallback.name == "a.weight"
    assert fallback.bits_per_weight == bw.load(out)["a.weight"].bits_per_weight == 4.75
    assert "rows of 288 do not divide into q4_k blocks" in str(report)
    assert bw.load(out)["b.weight"].format.name == "q4_k"


@pytest.mark.parametrize(
    ("head_seed", "config", "stored"),
    [(0, {"tie_word_embeddings": True}, 1), (0, None, 1), (1, None, 2),
     (0, {"tie_word_embeddings": False}, 2)],
)  # fmt: skip
def test_tied_weights_are_counted_and_stored_once(tmp_path, out, head_seed, config, stored):
    tensors = {"wte.weight": random(40, 64), "lm_head.weight": random(40, 64, seed=head_seed)}
    report = bw.compress(save_model(tmp_path / "m", tensors, config), out, "q8_0")
    assert report.num_parameters == stored * 40 * 64
    assert len(load_file(out)) == stored
    assert bw.compare(tensors["lm_head.weight"], bw.load(out)["lm_head.weight"]).sqnr_db > 40


def test_a_plain_checkpoint_keeps_a_head_that_no_config_ties(tmp_path, out):
    tensors = {"wte.weight": random(40, 64), "lm_head.weight": random(40, 64)}
    bw.compress(save_model(tmp_path / "m", tensors), out, "f16")
    assert load_file(out).keys() == tensors.keys()


def test_by_default_the_tied_head_gets_eight_bits_and_groups_are_searched(tmp_path, out):
    tensors = toy_tensors()
    bw.compress(save_model(tmp_path / "m", tensors), out, rules={"up_proj": "int4-ch"})
    for name, format, method in [
        ("model.embed_tokens.weight", "int8-g32-f16", "mse"),
        ("model.layers.0.down_proj.weight", "int4-g32-asym-f16", "mse"),
        ("model.layers.0.up_proj.weight", "int4-ch", "minmax"),
    ]:
        assert_identical(bw.load(out)[name].data, bw.quantize(tensors[name], format, method).data)


def test_quantizing_twice_needs_permission(tmp_path, out):
    bw.compress(save_model(tmp_path / "m", toy_tensors()), out, "q8_0")
    with pytest.raises(bw.FormatError, match=r"already q8_0.*--allow-requantize"):
        bw.compress(out, tmp_path / "twice.safetensors", "q4_0")
    bw.compress(out, tmp_path / "twice.safetensors", "q4_0", method="mse", allow_requantize=True)
    name = "model.embed_tokens.weight"
    expected = bw.quantize(bw.load(out)[name].dequantize(), "q4_0", method="mse")
    assert_identical(bw.load(tmp_path / "twice.safetensors")[name].data, expected.data)


def test_a_later_version_is_refused(tmp_path, out):
    bw.compress(save_model(tmp_path / "m", toy_tensors()), out)
    with safe_open(out, "np") as file:
        metadata = file.metadata() | {"bitwright.version": "2"}
    save_file(load_file(out), tmp_path / "later.safetensors", metadata)
    with pytest.raises(bw.CheckpointError, match="version '2'"):
        bw.load(tmp_path / "later.safetensors")


def test_a_part_never_takes_another_tensors_name(tmp_path, out):
    source = save_model(tmp_path / "m", {"w": random(4, 32), "w.scales": random(4)})
    with pytest.raises(bw.CheckpointError, match=r"under the name w\.scales"):
        bw.compress(source, out)


def test_additional_chat_templates_travel_with_the_model(tmp_path, out):
    source = save_model(tmp_path / "m", toy_tensors(), {"model_type": "toy"})
    template = "additional_chat_templates/tool use.jinja"
    (source / template).parent.mkdir()
    (source / template).write_text("tools")
    bw.compress(source, out, "f32")
    report = bw.compress(out, tmp_path / "folder", "f32")
    assert (tmp_path / "folder" / template).read_text() == "tools"
    files = filter(Path.is_file, (tmp_path / "folder").rglob("*"))
    assert report.file_nbytes == sum(file.stat().st_size for file in files)


def test_a_carried_file_stays_inside_its_folder(tmp_path, out):
    bw.compress(save_model(tmp_path / "m", toy_tensors(), {"model_type": "toy"}), out, "f32")
    with safe_open(out, "np") as file:
        metadata = file.metadata()
    key = "bitwright.file.additional_chat_templates/../../x.jinja"
    metadata[key] = metadata["bitwright.file.config.json"]
    save_file({"w": random(2, 2)}, tmp_path / "odd.safetensors", metadata)
    assert list(bw.load(tmp_path / "odd.safetensors").checkpoint.carried_files) == ["config.json"]


def test_long_expert_rows_that_end_inside_a_byte_fall_back(tmp_path, out):
    tensors = {"experts.up_proj": random(2, 4, 260)}
    (fallback,) = bw.compress(save_model(tmp_path / "m", tensors), out, "int3-ch").fallbacks
    assert fallback.format == "int3-g256"
    assert bw.compare(tensors["experts.up_proj"], bw.load(out)["experts.up_proj"]).sqnr_db > 8
