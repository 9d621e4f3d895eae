import errno
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import bitwright as bw
from bitwright.checkpoints.container import Request
from bitwright.checkpoints.opening import open_checkpoint
from bitwright.pipeline import plan_output, ready_slabs, write_output
from tests.arrays import assert_identical, random
from tests.gguf_files import write_skeleton
from tests.processes import run_python
from tests.toy_models import save_model, toy_tensors


def formats_of(source, out, rules):
    report = bw.compress(source, out, "int4", rules=rules, dry_run=True)
    return {t.name.removeprefix("model."): t.format for t in report.tensors}


def test_a_rule_for_layer_1_spares_layer_10_and_the_bias(source, out):
    formats = formats_of(source, out, {"layers.1": "int8"})
    changed = [name for name in formats if formats[name] == "int8"]
    assert changed == ["layers.1.down_proj.weight", "layers.1.up_proj.weight"]


def test_the_last_rule_wins_and_a_norm_can_be_named(source, out):
    formats = formats_of(source, out, {"*_proj": "int8", "10.up_proj": "keep", "norm": "f32"})
    assert formats["layers.10.down_proj.weight"] == "int8"
    assert formats["layers.10.up_proj.weight"] == "bf16"
    assert formats["norm.weight"] == "f32"
    assert formats["embed_tokens.weight"] == "int4"


@pytest.mark.parametrize("pattern", ["layers.2", "proj", "position_ids"])
def test_a_rule_that_matches_nothing_is_an_error(source, out, pattern):
    with pytest.raises(bw.FormatError, match=f"'{pattern}' matches no"):
        formats_of(source, out, {pattern: "int8"})


@pytest.mark.parametrize(("value", "format"), [(np.nan, "int4"), (1e6, "q4_0"), (7e4, "f16")])
def test_bad_values_name_the_tensor_and_leave_the_old_output(tmp_path, out, value, format):
    weights = random(4, 32)
    weights[2, 5] = value
    source = save_model(tmp_path / "m", {"a.weight": random(4, 32), "b.weight": weights})
    out.write_text("earlier")
    with pytest.raises(bw.TensorError, match=r"^b\.weight: "):
        bw.compress(source, out, format)
    assert out.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {source, out}


def test_a_copied_parameter_must_be_finite_but_a_mask_need_not(tmp_path, out):
    mask = np.triu(np.full((4, 4), -np.inf, np.float32))
    bw.compress(save_model(tmp_path / "m", {"attn.bias": mask}), out)
    assert_identical(bw.load(out)["attn.bias"], mask)
    with pytest.raises(bw.TensorError, match=r"^norm\.weight: found -inf at position 1"):
        bw.compress(save_model(tmp_path / "m", {"norm.weight": mask[1]}), out)


def test_an_input_is_never_replaced(source, tmp_path):
    weights = source / "model.safetensors"
    before = weights.read_bytes()
    (tmp_path / "link").symlink_to(source)
    for output in (weights, tmp_path / "link" / weights.name, source):
        with pytest.raises((bw.CheckpointError, FileExistsError), match="output"):
            bw.compress(source, output)
    assert weights.read_bytes() == before


@pytest.mark.parametrize("name", ["out.safetensors", "folder"])
def test_an_interruption_leaves_nothing(source, tmp_path, name):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bw.compress(source, tmp_path / name, progress=interrupt)
    assert list(tmp_path.iterdir()) == [source]


def test_a_kill_leaves_nothing_under_the_outputs_name(source, out):
    script = (
        "import os, sys, bitwright as bw;"
        "bw.compress(*sys.argv[1:], 'bf16', progress=lambda done, _: done and os._exit(9))"
    )
    run_python("-c", script, source, out, status=9)
    assert not out.exists()


def test_a_write_that_fails_names_the_output(source, out, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            bw.compress(source, out, "bf16")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(out))
    assert list(tmp_path.iterdir()) == [source]


def test_progress_rises_to_the_total(source, out):
    calls = []
    report = bw.compress(source, out, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[-1] == (report.num_parameters, report.num_parameters)


def test_an_encoder_can_supply_ready_tensors(source, out):
    def halving(planned):
        return ready_slabs(planned, bw.quantize(planned.weights() / 2, planned.format))

    checkpoint = open_checkpoint(source)
    report = write_output(checkpoint, plan_output(checkpoint, out, Request("q8_0")), halving)
    assert report.sqnr_db == pytest.approx(6.02, abs=0.05)


@pytest.mark.parametrize("format", ["int4-g32-asym", "int8"])
def test_a_tensor_of_several_slabs(tmp_path, out, format):
    weights = np.tile(random(41, 4096, dtype=np.float16), (103, 1))
    source = save_model(tmp_path / "m", {"a.weight": weights}, {"model_type": "toy"})
    for output in (out, tmp_path / "folder"):
        bw.compress(source, output, f"{format}-f16", method="minmax")
        loaded = bw.load(output)["a.weight"]
        for name, expected in bw.quantize(weights, f"{format}-f16").parts.items():
            assert_identical(loaded.parts[name], expected)


def test_the_output_type_reaches_an_embedding_that_serves_as_the_head(source, out):
    def embedding(**options):
        report = bw.compress(source, out, "q4_0", output_type="q8_0", dry_run=True, **options)
        return next(tensor.format for tensor in report.tensors if "embed" in tensor.name)

    assert (embedding(), embedding(embedding_type="q5_0")) == ("q8_0", "q5_0")


def test_the_current_folder_is_filled_and_not_replaced(source, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    bw.compress(source, ".", "f32")
    assert sorted(path.name for path in Path().iterdir()) == ["config.json", "model.safetensors"]


def test_a_file_with_nothing_to_quantize_says_so(tmp_path, out):
    np.save(tmp_path / "codes.npy", np.ones((4, 32), np.int8))
    assert "Nothing was quantized" in str(bw.compress(tmp_path / "codes.npy", out))


def test_gguf_options_take_the_forms_that_the_others_do(tmp_path):
    source = write_skeleton(tmp_path / "m.gguf", layers=1)
    options = {"tensor_types": {"attn_q": "f16"}, "split_max_size": "10kB"}
    report = bw.compress(source, tmp_path / "q.gguf", "f32", **options)
    assert [t.name for t in report.tensors if t.format == "f16"] == ["blk.0.attn_q.weight"]
    assert max(path.stat().st_size for path in report.paths) <= 10_000


def test_a_nan_in_a_conv1d_layer_is_placed_as_the_file_stores_it(tmp_path, out):
    weights = random(32, 64)
    weights[[3, 9], [7, 1]] = np.nan
    source = save_model(tmp_path / "m", {"h.0.c_proj.weight": weights}, {"model_type": "gpt2"})
    for work in partial(bw.compress, source, out), partial(bw.analyze, source):
        with pytest.raises(bw.TensorError, match=r"^h.0.c_proj.weight: found NaN .* \(3, 7\)"):
            work("q4_0")


def test_an_array_called_normal_is_no_norm(tmp_path):
    np.savez(tmp_path / "w.npz", normal=random(4, 32), normalization=random(4, 32))
    tensors = bw.inspect(tmp_path / "w.npz").checkpoint.tensors
    assert [tensor.role for tensor in tensors.values()] == ["linear", "other"]


@pytest.mark.parametrize(
    ("format", "method", "message"),
    [("int4-g32", "entropy", "entropy needs even steps"), ("codebook4", None, "needs its levels")],
)
def test_a_dry_run_refuses_what_the_real_one_would(tmp_path, format, method, message):
    source = save_model(tmp_path / "m", toy_tensors())
    with pytest.raises(bw.FormatError, match=message):
        bw.compress(source, tmp_path / "q.safetensors", format, method=method, dry_run=True)
