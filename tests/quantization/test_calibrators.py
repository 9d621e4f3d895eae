import pickle
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import bitwright as bw
from tests.peers import require_module

VALUES = (np.random.default_rng(0).standard_t(4, (20, 30_000)) + 0.5).astype(np.float32)
MAKERS = {
    "minmax": bw.MinMaxCalibrator,
    "average": partial(bw.MovingAverageCalibrator, 0.3),
    "percentile": partial(bw.PercentileCalibrator, 99.9, capacity=1000),
    "mse": bw.HistogramCalibrator,
    "entropy": partial(bw.HistogramCalibrator, "entropy"),
    "binned percentile": partial(bw.HistogramCalibrator, "percentile"),
}
every_calibrator = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def fed(calibrator, batches):
    for batch in batches:
        calibrator.update(batch)
    return calibrator


def ends(calibrator, format="int8-asym"):
    parameters = calibrator.parameters(format)
    return parameters.low, parameters.high


def test_minmax_gives_the_scale_and_zero_point_of_the_range():
    parameters = fed(bw.MinMaxCalibrator(), [[-1, -0.3], [0.2, 0.7]]).parameters("int4-asym")
    assert (parameters.scale, parameters.zero_point) == (pytest.approx(1.7 / 15), 9)
    assert bw.QuantizationParameters(**parameters.to_dict()) == parameters


def test_a_range_is_widened_to_zero():
    parameters = bw.MinMaxCalibrator().update([10, 11]).parameters("int8-asym")
    np.testing.assert_allclose(parameters.fake_quantize([10, 11]), [10, 11], atol=11 / 510)


def test_moving_average_starts_from_the_first_batch():
    calibrator = fed(bw.MovingAverageCalibrator(0.25), [[-1, 2], [-5, 10], [0, 0]])
    assert ends(calibrator) == pytest.approx((-1.5, 3))


@pytest.mark.parametrize("values", [VALUES, np.sort(VALUES, None).reshape(20, -1), VALUES.round()])
def test_streamed_percentiles_equal_numpys(values):
    calibrator = fed(MAKERS["percentile"](), values)
    assert calibrator.is_exact
    assert ends(calibrator) == (np.percentile(values, 100 - 99.9), np.percentile(values, 99.9))
    assert ends(calibrator, "int8")[1] == np.percentile(np.abs(values), 99.9)


@pytest.mark.parametrize("count", [1, 2, 7, 999, 1000, 1001, 2400])
def test_percentiles_of_streams_near_the_capacity(count):
    values = VALUES[0, :count]
    calibrator = bw.PercentileCalibrator(60, capacity=1000).update(values)
    assert ends(calibrator) == (np.percentile(values, 40), np.percentile(values, 60))
    assert ends(calibrator, "int8")[1] == np.percentile(np.abs(values), 60)


@pytest.mark.parametrize(
    "change",
    [np.positive, np.sort, np.round, np.sign, lambda x: x.clip(0), lambda x: -1 - np.abs(x)],
)
@pytest.mark.parametrize("batches", [1, 7])
def test_batches_beyond_the_capacity_lose_none_of_the_tails(change, batches):
    values = change(np.random.default_rng(0).standard_normal(20_001, np.float32))
    calibrator = fed(bw.PercentileCalibrator(99, capacity=203), np.array_split(values, batches))
    assert calibrator.is_exact
    assert ends(calibrator) == tuple(np.percentile(values, [1, 99]))
    assert ends(calibrator, "int8")[1] == np.percentile(np.abs(values), 99)


def test_past_its_capacity_the_percentile_is_close():
    calibrator = fed(bw.PercentileCalibrator(99, capacity=100), VALUES)
    assert not calibrator.is_exact
    assert ends(calibrator) == pytest.approx(np.percentile(VALUES, [1, 99]), rel=1e-3)
    assert ends(calibrator, "int8")[1] == pytest.approx(np.percentile(abs(VALUES), 99), rel=1e-3)


def test_17_million_values_are_all_counted():
    values = np.random.default_rng(1).random(17_000_000, np.float32)
    calibrator = bw.PercentileCalibrator().update(values)
    assert calibrator.histogram()[0].sum() == calibrator.count == values.size
    assert ends(calibrator, "int8")[1] == np.percentile(values, 99.99)


def test_a_bin_counts_past_two_to_the_32():
    calibrator = bw.HistogramCalibrator().update(np.ones(3))
    for _ in range(32):
        calibrator.merge(calibrator)
    assert calibrator.update([1.0]).histogram()[0].tolist() == [3 * 2**32 + 1]


def test_histogram_matches_numpy():
    values = np.abs(VALUES) * (VALUES > -1)
    counts, edges = fed(bw.HistogramCalibrator(), values).histogram()
    assert counts[0] == np.count_nonzero(values == 0)
    np.testing.assert_array_equal(counts[1:], np.histogram(values[values > 0], edges[1:])[0])


@pytest.mark.parametrize("format", ["int4", "int4-asym", "int8", "fp4-tensor", "nf4-tensor"])
@pytest.mark.parametrize("values", [VALUES[:4], VALUES[:4].clip(0)])
def test_histogram_finds_the_range_of_least_error(values, format):
    parameters = bw.HistogramCalibrator().update(values).parameters(format)
    shares = np.geomspace(0.02, 1, 24)
    pairs = [(a, b) for a in shares for b in shares if a == b or "asym" in format]
    least = min(
        bw.measure(values, format, clip=(a * values.min(), b * values.max())).mse for a, b in pairs
    )
    assert bw.compare(values, parameters.quantize(values)).mse < 1.01 * least


def test_streamed_entropy_agrees_with_the_method():
    streamed = fed(MAKERS["entropy"](), VALUES).parameters("int4").scale
    assert streamed == pytest.approx(bw.quantize(VALUES, "int4", "entropy").scales.item(), rel=0.05)


@every_calibrator
def test_merging_equals_one_stream(make):
    whole, later = fed(make(), VALUES), fed(make(), VALUES[7:])
    merged = make().merge(fed(make(), VALUES[:7])).merge(make())
    merged.merge(pickle.loads(pickle.dumps(later)))
    assert (merged.count, merged.batches) == (VALUES.size, 20)
    assert ends(merged) == pytest.approx(ends(whole), rel=1e-12)
    assert ends(later) == ends(fed(make(), VALUES[7:]))


@every_calibrator
def test_dtype_and_layout_do_not_matter(make):
    for batch in VALUES.astype(ml_dtypes.bfloat16).T, VALUES.astype(np.float64)[:, ::2] / 3:
        assert ends(make().update(batch)) == ends(make().update(batch.astype(np.float32, "C")))


@every_calibrator
@pytest.mark.parametrize("format", ["int8", "int8-asym"])
@pytest.mark.parametrize(
    "batches", [[[0.0] * 4] * 2, [[-3.4, 0], [-3.4e38, 0]], [[5.0]], [[], [1e-42, 2e-42]]]
)
def test_degenerate_streams(batches, format, make):
    calibrator = fed(make(), batches)
    parameters = calibrator.parameters(format)
    assert calibrator.count == sum(map(len, batches))
    assert 0 < parameters.scale < np.inf
    assert parameters.fake_quantize([0.0]) == 0
    assert len(pickle.dumps(calibrator)) < 1 << 20
    if batches == [[5.0]]:
        assert parameters.fake_quantize([5.0]) == pytest.approx(5)


@every_calibrator
def test_a_bad_batch_is_located_and_changes_nothing(make):
    calibrator = make().update(VALUES[0])
    before = pickle.dumps(calibrator)
    with pytest.raises(bw.TensorError, match=r"inf at position \(1, 0\)"):
        calibrator.update([[1e9, 2], [np.inf, 3]])
    assert pickle.dumps(calibrator) == before


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: bw.MinMaxCalibrator().parameters(), "no values"),
        (lambda: bw.MinMaxCalibrator().update([1]).parameters("q4_0"), "one scale"),
        (lambda: bw.MinMaxCalibrator().merge(bw.HistogramCalibrator()), "cannot merge"),
        (lambda: MAKERS["average"]().merge(bw.MovingAverageCalibrator().update([1])), "momentum"),
        (lambda: bw.MovingAverageCalibrator(0), "momentum"),
        (lambda: bw.HistogramCalibrator("kl"), "unknown method"),
        (lambda: bw.HistogramCalibrator(percentile=99), "needs method percentile"),
        (lambda: bw.QuantizationParameters("lloyd3-tensor", 0, 1), "Format.codebook"),
        (
            lambda: bw.fake_quantize([1], bw.QuantizationParameters("int8", 0, 1), "mse"),
            "no method",
        ),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(bw.BitwrightError, match=message):
        misuse()


def test_parameters_apply_to_other_data_as_in_torch():
    torch = require_module("torch")
    parameters = bw.MinMaxCalibrator().update(VALUES[0, :100]).parameters("int8-asym")
    other = torch.from_numpy(VALUES[1, :2000].reshape(4, 5, 100))
    expected = torch.fake_quantize_per_tensor_affine(
        other, parameters.scale, parameters.zero_point, 0, 255
    )
    assert other.max() > parameters.high
    assert torch.equal(bw.fake_quantize(other, parameters), expected)
    assert bw.fake_quantize(other.bfloat16().requires_grad_()).dtype == torch.bfloat16


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_fake_quantize_is_the_round_trip(dtype):
    values = VALUES[:3, :64].astype(dtype)
    expected = bw.quantize(values, "q4_0").dequantize(dtype)
    np.testing.assert_array_equal(bw.fake_quantize(values, "q4_0"), expected, strict=True)


def test_fake_quantize_saturates_at_the_largest_float16():
    values = np.float16([65504, -60000, 3])
    assert bw.quantize(values, "int4-asym").dequantize()[0] > 65520
    rounded = bw.fake_quantize(values, "int4-asym")
    assert (rounded.dtype, rounded[0]) == (np.float16, 65504)
