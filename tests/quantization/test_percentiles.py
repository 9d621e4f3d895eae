import ml_dtypes
import numpy as np
import pytest

import bitwright as bw

VALUES = np.random.default_rng(0).standard_t(4, (30, 41, 52))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int32])
@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("q", [0, 50, 99.99, 100, 0.37, [1, 75.5], [[10], [20]], np.float64(33.3)])
def test_equals_numpy(q, axis, dtype):
    values = (VALUES * 9).astype(dtype)
    np.testing.assert_array_equal(
        bw.percentile(values, q, axis), np.percentile(values, q, axis), strict=True
    )


@pytest.mark.parametrize(
    "values",
    [VALUES.T, VALUES[::2, :, ::-3], VALUES[:, :1, 0], np.float32(3), [1, 2, 4], VALUES[0, :1, :1]],
)
def test_any_shape_and_stride(values):
    assert bw.percentile(values, 90, magnitudes=True) == np.percentile(np.abs(values), 90)


def test_bfloat16_gives_float32():
    values = VALUES.astype(ml_dtypes.bfloat16)
    assert bw.percentile(values, 99.9) == np.percentile(values.astype(np.float32), 99.9)


def test_17_million_values():
    values = np.random.default_rng(1).random(17_000_000, np.float32)
    assert list(bw.percentile(values, [50, 99.99])) == list(np.percentile(values, [50, 99.99]))


def test_neighbours_whose_gap_overflows():
    assert bw.percentile(np.array([-3e38, 3e38], np.float32), 50) == 0


@pytest.mark.parametrize(
    ("values", "q", "message"),
    [
        ([[1.0, 2.0], [np.nan, 0.0]], 50, r"NaN at position \(1, 0\)"),
        (np.empty(0), 50, "empty"),
        ([1.0], 101, "from 0 to 100"),
        ([1.0], np.nan, "from 0 to 100"),
    ],
)
def test_bad_input(values, q, message):
    with pytest.raises(bw.BitwrightError, match=message):
        bw.percentile(values, q)
