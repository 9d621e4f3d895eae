import json
import math

import pytest

import bitwright as bw
from tests.processes import run_command
from tests.toy_models import save_model, toy_tensors

MIB = 1 << 20


def test_presets():
    budgets = bw.WasmBudget(), bw.WasmBudget.mobile(), bw.WasmBudget.desktop()
    assert [(*b.sizes_mb, b.max_startup_ms) for b in (*budgets, bw.WasmBudget.embedded())] == [
        (5, 256, 500),
        (2, 128, 200),
        (10, 512, 1000),
        (1, 64, 100),
    ]
    assert bw.WasmBudget.mobile().max_binary_size == 2 * MIB


def test_every_violation_comes_in_order_with_its_figures():
    size, memory = bw.WasmBudget().check(13 * MIB // 2, 500, 300 * MIB)
    assert size == bw.Violation("binary size", 13 * MIB // 2, 5 * MIB)
    assert str(size) == "binary size 6.5 MiB exceeds the limit of 5 MiB"
    assert str(memory) == "memory footprint 300 MiB exceeds the limit of 256 MiB"
    assert list(map(str, bw.WasmBudget("80MB", 100, None).check(80_000_001, 100.5, "9TB"))) == [
        "binary size 80.000001 MB exceeds the limit of 80 MB",
        "startup latency 100.5 ms exceeds the limit of 100 ms",
    ]


@pytest.mark.parametrize("unknown", [None, math.nan])
def test_an_unknown_value_is_no_pass(unknown):
    with pytest.raises(bw.BitwrightError, match="startup"):
        bw.WasmBudget().check(1, unknown, 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.toml", b'max_binary_size = "1.5 GiB"\nmax_memory_bytes = "4g"\n'),
        ("b.toml", b'\xef\xbb\xbfmax_binary_size = "1.5GiB"\r\nmax_memory_bytes = 4e9\r\n'),
        ("b.JSON", b'\xef\xbb\xbf{"max_binary_size": 1610612736, "max_memory_bytes": "4 GB"}'),
    ],
)
def test_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert bw.WasmBudget.load(tmp_path / name) == bw.WasmBudget(3 << 29, None, 4 * 10**9)


def test_a_file_may_change_a_preset(tmp_path):
    (tmp_path / "b.toml").write_text('preset = "mobile"\nmax_binary_size = "90MB"')
    assert bw.WasmBudget.load(tmp_path / "b.toml") == bw.WasmBudget("90MB", 200, "128MiB")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("max_size = 5", "unknown key 'max_size'"),
        ("", "sets no limit"),
        ("max_binary_size = 80MB", "not valid TOML"),
        ("max_binary_size = 6.5", "in bytes"),
        ("max_startup_ms = nan", "finite"),
        ("max_memory_bytes = true", "finite"),
        ('preset = "phone"', "unknown budget"),
    ],
)
def test_bad_files(tmp_path, content, cause):
    (tmp_path / "b.toml").write_text(content)
    with pytest.raises(bw.BitwrightError, match=f"b.toml: .*{cause}"):
        bw.WasmBudget.load(tmp_path / "b.toml")


def test_a_preset_fails_with_the_smallest_size(llama, tmp_path, capsys):
    status, text, _ = run_command(capsys, "budget", llama, "--budget", "mobile")
    assert status == 1
    assert "Violation: binary size" in text
    assert "far smaller than any language model" in text
    report = bw.check_budget(llama, "mobile")
    assert report.model_size == (bw.compress(llama, "m.gguf", dry_run=True).file_nbytes, "exact")
    smallest = report.smallest_model_size
    assert bw.compress(llama, tmp_path / "m.gguf", size=smallest).file_nbytes == smallest
    with pytest.raises(bw.BitwrightError, match="cannot fit"):
        bw.plan(llama, size=smallest - 1)


def test_startup_is_unknown_until_measured(llama_gguf, tmp_path, capsys):
    def result(**limits):
        (tmp_path / "b.json").write_text(json.dumps(limits))
        arguments = "budget", llama_gguf, "--budget", tmp_path / "b.json", "--json"
        status, text, _ = run_command(capsys, *arguments)
        return status, json.loads(text)

    status, report = result(max_binary_size="20MB", max_memory_bytes="1GB")
    assert (status, report["passed"]) == (0, True)
    values = {kind: figure["value"] for kind, figure in report["figures"].items()}
    assert values["binary_size"] == values["runtime_size"] + llama_gguf.stat().st_size
    assert report["figures"]["memory_footprint"]["basis"] == "estimated"
    status, report = result(max_binary_size="20MB", max_startup_ms=1e9)
    assert (status, report["violations"], report["unknown"]) == (1, [], ["startup latency"])


def test_a_model_with_no_known_runtime_can_fail_but_not_pass(tmp_path):
    folder = save_model(tmp_path, toy_tensors())
    roomy = bw.check_budget(folder, bw.WasmBudget("1GB", None, "1GB"))
    assert (roomy.passed, roomy.unknown) == (False, ["binary size", "memory footprint"])
    (violation,) = bw.check_budget(folder, bw.WasmBudget("1kB", None, None)).violations
    assert violation.actual == (folder / "model.safetensors").stat().st_size


def test_a_quantized_model_or_a_config_has_the_float_models_size(llama, llama_gguf):
    sources = llama, llama_gguf, llama / "config.json"
    exact, *others = (bw.check_budget(each, format="q4_0").model_size.value for each in sources)
    assert others == pytest.approx([exact, exact], abs=32)  # Their headers name the model.
