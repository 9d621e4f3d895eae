import json

import numpy as np
import pytest

import bitwright as bw
from tests.processes import error_line, run_command

# The ratio of each case at 1,024 weights, and an SQNR typical of its distribution.
CASES = {
    "gaussian_4bit_tensor": (7.938, 15.9),
    "gaussian_4bit_channel": (6.4, 20.2),
    "gaussian_4bit_group": (6.4, 20.2),
    "gaussian_8bit_tensor": (3.984, 41.1),
    "gaussian_8bit_channel": (3.556, 45.4),
    "gaussian_8bit_group": (3.556, 45.4),
    "uniform_8bit_tensor": (3.984, 47.9),
    "outliers_8bit_tensor": (3.984, 35.8),
    "outliers_8bit_group32": (3.556, 40.6),
    "multi_channel_8bit_tensor": (3.984, 38.2),
    "multi_channel_8bit_channel": (3.765, 43.2),
}


def test_the_suite_and_its_queries():
    suite = bw.run_full_benchmark_suite(1024)
    assert [result.name for result in suite.results] == list(CASES)
    for name, (ratio, sqnr_db) in CASES.items():
        assert suite[name].compression_ratio == pytest.approx(ratio, abs=1e-3)
        assert suite[name].sqnr_db == pytest.approx(sqnr_db, abs=2)
    assert suite.best_by_sqnr() == suite.best_by_mse() == suite["uniform_8bit_tensor"]
    front = [result.name for result in suite.pareto_front()]
    assert front == [*list(CASES)[:3], "uniform_8bit_tensor"]
    assert suite == bw.run_full_benchmark_suite(1024)
    assert bw.BenchmarkSuite().best_by_sqnr() is bw.BenchmarkSuite().best_by_mse() is None


@pytest.mark.parametrize("size", [16, 997, 1000])
def test_uneven_sizes_leave_no_weight_without_a_scale(size):
    suite = bw.run_full_benchmark_suite(size)
    assert suite["gaussian_8bit_channel"].num_elements == size
    assert suite["gaussian_8bit_channel"].sqnr_db >= suite["gaussian_8bit_tensor"].sqnr_db


def test_one_benchmark_reports_what_is_stored():
    weights = bw.generate_gaussian_weights((6, 50))
    result = bw.run_benchmark("mine", weights, "int4-ch-asym")
    error = bw.fake_quantize(weights, "int4-ch-asym") - weights
    assert (result.bits, result.granularity, result.mode) == (4, "channel", "asymmetric")
    assert (result.mse, result.max_error) == pytest.approx(((error**2).mean(), abs(error).max()))
    assert result.compression_ratio == 1200 / (150 + 6 * 5)
    with pytest.raises(bw.TensorError, match="mine: found NaN"):
        bw.run_benchmark("mine", [np.nan], "int8")


def test_generators():
    gaussian = bw.generate_gaussian_weights(50_000, 2, 3, seed=1)
    assert (gaussian.mean(), gaussian.std()) == pytest.approx((2, 3), abs=0.05)
    uniform = bw.generate_uniform_weights(50_000, 2, 3)
    assert (uniform.min(), uniform.max()) == pytest.approx((2, 3), abs=1e-3)
    outliers = bw.generate_weights_with_outliers(100, 0.29, 50)
    assert np.count_nonzero(abs(outliers) == 50) == 29
    assert outliers.min() == -outliers.max()
    rows = bw.generate_multi_channel_weights(4, 20_000, 4)
    assert rows.std(axis=1) == pytest.approx([1, 2, 3, 4], rel=0.03)
    assert np.corrcoef(rows) == pytest.approx(np.eye(4), abs=0.03)


def test_bit_widths_count_the_scale():
    weights = bw.generate_gaussian_weights(1024)
    assert bw.compare_bit_width_degradation(weights) == [
        (4, bw.measure(weights, "int4").mse, 4096 / 516),
        (8, bw.measure(weights, "int8").mse, 4096 / 1028),
    ]


def test_accuracy_retention():
    pairs = [(0.01, 0.02), (0.02, 0.01), (0.5, 0), (0, 0), (0, 1e-12)]
    assert [bw.accuracy_retention(*pair) for pair in pairs] == [50, 100, 100, 100, 0]
    with pytest.raises(bw.BitwrightError):
        bw.accuracy_retention(0.1, np.nan)


def test_the_command(capsys):
    results = json.loads(run_command(capsys, "bench", "--size", 1024, "--json")[1])["results"]
    assert [result["name"] for result in results] == list(CASES)
    assert all(result["weights_per_second"] > 0 for result in results)
    assert "7.938x" in run_command(capsys, "bench", "--size", 1024)[1]
    assert error_line(capsys, "bench", "--size", 3) == "size must be from 16 to 268435456, not 3"
