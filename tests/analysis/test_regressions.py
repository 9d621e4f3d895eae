import json
import math
from dataclasses import replace

import numpy as np
import pytest

import bitwright as bw
from bitwright.analysis import benchmark, timing
from bitwright.analysis.timing import ROUNDS, Timing
from tests.arrays import random
from tests.processes import error_line, run_command
from tests.toy_models import save_model, toy_tensors


class Clock:
    """Each reading takes about 0.2 ms, whatever the machine is doing."""

    def __init__(self):
        self.now, self._jitter = 0.0, np.random.default_rng(0)

    def perf_counter(self):
        self.now += 2e-4 * self._jitter.lognormal(0, 0.05)
        return self.now


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(timing, "time", clock := Clock())
    return clock


@pytest.fixture(scope="module")
def suite():
    return bw.run_full_benchmark_suite(1024)


def retimed(suite, seed, slower=1.0, machine=1.0, threads=2):
    """Timings with the noise of a shared machine: each process's luck, jitter, and stalls."""
    random = np.random.default_rng(seed)

    def noise():
        stalls = np.where(random.random(ROUNDS) < 0.05, 3, 1)
        return random.lognormal(0, 0.05) * random.lognormal(0, 0.05, ROUNDS) * stalls

    def samples():
        return Timing(1024, threads, tuple(noise() * slower / machine), tuple(machine / noise()))

    return bw.BenchmarkSuite(tuple(replace(result, timing=samples()) for result in suite))


def test_noise_raises_no_alarm_and_half_the_speed_does(suite):
    for seed in range(0, 60, 3):
        old = retimed(suite, seed)
        assert bw.check_baseline(retimed(suite, seed + 1), old).passed
        slow = bw.check_baseline(retimed(suite, seed + 2, slower=2), old)
        assert [change.regressed for change in slow.regressions].count(("speed",)) >= 8


def test_a_busy_machine_is_noted_and_not_blamed_on_the_code(suite):
    check = bw.check_baseline(retimed(suite, 1, machine=0.4), retimed(suite, 2))
    assert check.passed
    assert "machine's own slowdown" in str(check)
    assert bw.check_baseline(retimed(suite, 1), retimed(suite, 2, machine=0.4)).passed


def test_other_threads_are_refused_unless_speed_is_left_out(suite):
    new, old = retimed(suite, 1, slower=3, threads=1), retimed(suite, 2)
    with pytest.raises(bw.BitwrightError, match="--threads 2"):
        bw.check_baseline(new, old)
    assert bw.check_baseline(new, old, max_slowdown=math.inf).passed


def test_bench_catches_a_planted_slowdown(capsys, tmp_path, monkeypatch, clock):
    old = tmp_path / "old.json"
    old.write_text(run_command(capsys, "bench", "-n", 1024, "--json")[1])

    def slow(weights, format, *arguments):
        if format.name == "int4-ch":
            clock.now += 2e-4
        return bw.quantize(weights, format, *arguments)

    monkeypatch.setattr(benchmark, "quantize", slow)
    checked = "bench", "-n", 1024, "--baseline", old
    assert run_command(capsys, *checked, "--max-slowdown", 3)[0] == 0
    status, text, _ = run_command(capsys, *checked)
    assert status == 3
    assert text.splitlines()[-1] == "Worse than the baseline: gaussian_4bit_channel (speed)"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_analyze_catches_a_rise_in_error(capsys, tmp_path, encoding):
    analyze = "analyze", save_model(tmp_path / "m", toy_tensors()), "-f", "q4_0,f32"
    old = tmp_path / "old.json"
    old.write_text(run_command(capsys, *analyze, "--json")[1], encoding)
    checked = *analyze, "--baseline", old
    status, text, _ = run_command(capsys, *checked, "--json")
    changes = json.loads(text)["baseline"]["results"]
    assert status == 0
    assert [(each["error_ratio"], each["p_value"] > 0.5) for each in changes] == [(1, True)] * 2

    status, text, errors = run_command(capsys, *checked, "--method", "minmax", "--json")
    assert (status, errors) == (3, "Worse than the baseline: q4_0 (error)\n")
    assert not json.loads(text)["baseline"]["passed"]
    assert run_command(capsys, *checked, "--method", "minmax", "--max-error-ratio", 2)[0] == 0


def test_what_was_not_compared_is_said():
    weights = random(8, 64)
    check = bw.check_baseline(
        bw.analyze(weights, ["int8", "nf4"], timed=True), bw.analyze(weights, ["int8", "int4"])
    )
    assert check.passed
    assert [note.rpartition(": ")[2] for note in check.notes] == ["nf4.", "int4.", "int8."]
    with pytest.raises(bw.BitwrightError, match="none of nf4"):
        bw.check_baseline(bw.analyze(weights, "nf4"), bw.analyze(weights, "int8"))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[:500], "not valid JSON"),
        (lambda text: text.replace('"bench"', '"analyze"'), "bitwright bench --json"),
        (lambda text: text.replace('"seconds": [', '"seconds": [0,'), "must pair up"),
        (lambda text: text.replace('"num_elements"', '"n"'), "is missing"),
        (lambda text: text.replace('"sqnr_db":', '"sqnr_db": NaN, "was":'), "must be numbers"),
        (lambda text: text.replace('per_weight":', 'per_weight": null, "was":'), "must be numbers"),
        (lambda text: text.replace('"num_elements": 1024', '"num_elements": 64'), "--size"),
    ],
)
def test_a_bad_baseline_is_one_line(capsys, tmp_path, suite, edit, cause):
    (old := tmp_path / "old.json").write_text(edit(suite.to_json()))
    assert cause in error_line(capsys, "bench", "-n", 1024, "--baseline", old)
