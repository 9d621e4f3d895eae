import json
import math

import numpy as np
import pytest

import bitwright as bw
from bitwright.planning.planner import Planner
from tests import tiny
from tests.arrays import random
from tests.gguf_files import write_gguf
from tests.llama_cpp import llama_logits
from tests.peers import require_module
from tests.processes import error_line, run_command
from tests.toy_models import save_model


def bytes_on_disk(path):
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))


@pytest.mark.parametrize("name", ["m.gguf", "m.safetensors", "folder"])
@pytest.mark.parametrize("share", [0.55, 0.7, 0.93])
def test_a_size_is_met_and_used(llama, tmp_path, name, share):
    path = tmp_path / name
    size = int(share * bw.compress(llama, path, "bf16", dry_run=True).file_nbytes)
    report = bw.compress(llama, path, size=size)
    assert 0.99 * size <= bytes_on_disk(path) == report.plan.file_nbytes <= size
    assert not report.fallbacks or name == "folder"


def test_more_room_never_predicts_more_loss_and_ends_at_the_largest_format(llama):
    plans = [bw.plan(llama, bits_per_weight=bits) for bits in (4.2, 5, 6.5, 9, 32)]
    losses = [plan.predicted_loss for plan in plans]
    assert losses == sorted(losses, reverse=True)
    assert 0.99 * 4.2 <= plans[0].bits_per_weight <= 4.2
    assert set(plans[-1].formats.values()) == {"f16"}
    assert plans[0].formats["lm_head.weight"] != "f16"


def test_at_a_presets_size_a_doubtful_gain_takes_bits_from_no_tensor(llama):
    preset = bw.compress(llama, "m.gguf", "q8_0", dry_run=True)
    plan = bw.plan(llama, size=preset.file_nbytes)
    assert set(plan.formats.values()) == {"q8_0"}


def test_llama_cpp_runs_the_mix(llama, llama_gguf, tmp_path):
    bw.compress(llama, tmp_path / "m.gguf", bits_per_weight=6.5)
    ours, theirs = (llama_logits(path, "wrap")[1] for path in (tmp_path / "m.gguf", llama_gguf))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.97


def test_transformers_loads_the_mix(llama, tmp_path):
    require_module("compressed_tensors")
    report = bw.compress(llama, tmp_path / "mix", bits_per_weight=9)
    assert len(set(report.plan.formats.values())) > 2
    bw.compress(tmp_path / "mix", tmp_path / "decoded", "bf16")
    mix, decoded = (
        tiny.logits(tiny.load_network(tmp_path / name), range(9)) for name in ("mix", "decoded")
    )
    require_module("torch").testing.assert_close(mix, decoded, atol=0.1, rtol=0.02)


def test_memory_and_budgets_bound_what_their_own_checks_report(llama, tmp_path):
    path, workload = tmp_path / "m.gguf", {"context": 1024, "cache_type": "q8_0"}
    memory = bw.estimate_memory(llama, "q5_0", **workload).total
    bw.compress(llama, path, memory=memory, **workload)
    assert memory - 3000 < bw.estimate_memory(path, **workload).total <= memory

    download = bw.check_budget(llama, format="q5_0").figures["binary size"].value
    budget = bw.WasmBudget(download, None, "200MB")
    bw.compress(llama, path, budget=budget)
    report = bw.check_budget(path, budget)
    assert report.passed
    assert report.figures["binary size"].value > download - 3000


def test_formats_that_the_user_set_stay(llama):
    options = {"rules": {"layers.1": "q8_0"}, "embedding_type": "q4_1"}
    plan = bw.plan(llama, bits_per_weight=6, tensor_types=[("blk.2.attn_q", "f16")], **options)
    assert {f for name, f in plan.formats.items() if ".layers.1." in name} == {"q8_0"}
    assert plan.formats["model.embed_tokens.weight"] == "q4_1"
    assert plan.formats["model.layers.2.self_attn.q_proj.weight"] == "f16"
    assert 5.94 <= plan.bits_per_weight <= 6


def test_a_plan_is_saved_edited_and_applied(llama, tmp_path, capsys):
    first, second, saved = (tmp_path / name for name in ("a.gguf", "b.gguf", "plan.json"))
    run_command(capsys, "quantize", llama, "-o", first, "--size", "250kB", "--save-plan", saved)
    assert run_command(capsys, "quantize", llama, "-o", second, "--plan", saved)[0] == 0
    assert first.read_bytes() == second.read_bytes()
    assert bw.Plan.load(saved) == bw.plan(llama, size="250kB")

    values = json.loads(saved.read_text())
    values["formats"]["lm_head.weight"] = "F32"
    saved.write_text(json.dumps(values), encoding="utf-8-sig")
    bw.compress(llama, second, plan=saved)
    assert bw.load(second)["output.weight"].dtype == np.float32

    values["formats"]["layers.1"] = "q8_0"
    saved.write_text(json.dumps(values))
    with pytest.raises(bw.FormatError, match=r"the plan names layers\.1"):
        bw.compress(llama, second, plan=saved)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--size", "1kB", "--calibrate"], "a size of 0.001 MB: its smallest formats need"),
        (["--bits-per-weight", "2"], "its smallest formats take 3.9"),
        (["--bits-per-weight", "nan"], "positive number"),
        (["--memory", "20MB"], "is for running one sequence of 256 tokens"),
        (["--budget", "embedded"], "is for wllama 3.13.0; nor 64 MiB of memory"),
        (["--budget", "mobile", "-o", "m.safetensors"], "needs a .gguf output"),
        (["--size", "1GB", "-f", "q4_0"], "excludes --format"),
        (["--size", "big"], "is not a size"),
        (["--context", "512"], "need --memory or --budget"),
        (["--save-plan", "p.json"], "needs --size"),
        (["--size", "1GB", "--save-plan", "kept.json"], "is no plan"),
        (["--plan", "kept.json"], "a plan has"),
    ],
)
def test_refusals_come_before_any_work(llama, tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(Planner, "plan")
    monkeypatch.delattr("bitwright.pipeline.limited.measured_sensitivities")
    (tmp_path / "kept.json").write_text("{}")
    assert cause in error_line(capsys, "quantize", llama, "-o", "m.gguf", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["kept.json"]


def test_odd_tensors_of_any_checkpoint(tmp_path):
    pruned = random(64, 256) * (np.arange(256) % 2)
    tensors = {"a.weight": random(16, 8, 3, 3), "b.weight": random(33, 65), "b.bias": random(33)}
    tensors |= {"c.weight": np.zeros((8, 64), np.float32), "d.weight": pruned.astype(np.float32)}
    report = bw.compress(
        save_model(tmp_path / "m", tensors), tmp_path / "q.safetensors", size=16_000
    )
    assert 15_840 <= report.file_nbytes <= 16_000
    assert bw.Format.parse(report.plan.formats["d.weight"]).has_exact_zero


def test_a_nan_is_named(tmp_path):
    folder = save_model(tmp_path, {"a.weight": np.full((4, 64), np.nan, np.float32)})
    with pytest.raises(bw.TensorError, match=r"a\.weight"):
        bw.plan(folder, bits_per_weight=5)


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_calibration_spends_nothing_on_layers_with_no_effect(tmp_path, model_type):
    with tiny.editing_weights(model := tiny.save_model(tmp_path / "m", model_type)) as tensors:
        ends = "0.mlp.down_proj.weight", "0.mlp.c_proj.weight"
        silenced = next(name for name in tensors if name.endswith(ends))
        tensors[silenced] *= 1e-3
    feeding = silenced.replace("down_proj", "up_proj").replace("c_proj", "c_fc")

    ids = np.random.default_rng(0).integers(600, size=(8, 64))
    report = bw.compress(model, tmp_path / "m.gguf", bits_per_weight=11, calibrate=ids)
    assert report.plan.calibrated
    assert report.calibration.num_tokens == ids.size
    assert (tmp_path / "m.gguf").stat().st_size == report.plan.file_nbytes
    guessed = bw.plan(model, bits_per_weight=11)
    bits = [bw.Format.parse(plan.formats[feeding]).bits for plan in (report.plan, guessed)]
    assert bits[0] < 6 <= bits[1]


def test_a_format_that_a_tensor_overflows_is_not_chosen(tmp_path):
    tensors = {"a.weight": random(8, 256), "b.weight": random(8, 256, seed=1)}
    tensors["a.weight"][0, 0] = 1e5
    source = write_gguf(tmp_path / "m.gguf", tensors)
    report = bw.compress(source, tmp_path / "out.gguf", bits_per_weight=17)
    assert report.plan.formats["a.weight"] != "f16"
    assert math.isfinite(report.plan.predicted_loss)


def test_experts_whose_rows_do_not_divide_into_blocks(tmp_path):
    source = save_model(tmp_path / "m", {"experts.down_proj": random(3, 64, 260)})
    report = bw.compress(source, tmp_path / "out.safetensors", bits_per_weight=4.5)
    assert 4 < report.bits_per_weight <= 4.5


@pytest.mark.parametrize(("output", "plan"), [("out.gguf", "out.gguf"), ("out", "out/plan.json")])
def test_a_plan_is_not_saved_where_the_output_goes(llama, tmp_path, output, plan):
    with pytest.raises(bw.FormatError, match="outside the output"):
        bw.compress(llama, tmp_path / output, size="1MB", save_plan=tmp_path / plan)
    assert not any(tmp_path.iterdir())


def test_huge_gains_keep_long_blocks_out_of_the_head(tmp_path):
    folder = tiny.save_model(tmp_path / "m", "gpt2", hidden_size=256)
    with tiny.editing_weights(folder) as weights:
        weights["transformer.ln_f.weight"][5] = 60
    preset = bw.compress(folder, tmp_path / "m.gguf", "q4_k_m", dry_run=True)
    assert "--output-type q8_0" in preset.remarks[0]
    planned = bw.compress(folder, tmp_path / "m.gguf", size=preset.file_nbytes, dry_run=True)
    assert bw.Format.parse(planned.plan.formats["transformer.wte.weight"]).block_size == 32
    assert not planned.remarks
