import json
import math

import ml_dtypes
import numpy as np
import pytest

import bitwright as bw
from tests import reference
from tests.arrays import student_t

ORIGINAL = 50 * student_t((301, 1003))
OTHER = ORIGINAL + 3 * student_t((301, 1003), seed=1)


def assert_matches_reference(original, other):
    expected, error = reference.error_stats(original, other), bw.compare(original, other)
    found = {key: getattr(error, key) for key in expected}
    assert found == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize("scale", [1, 1e-25, 1e25, 1e-40, 5e36])
def test_any_magnitude(scale):
    assert_matches_reference(ORIGINAL * np.float32(scale), OTHER * np.float32(scale))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_mixed_dtypes(dtype):
    assert_matches_reference(ORIGINAL, OTHER.astype(dtype))


def test_float64_differences_below_float32s_precision():
    wide = ORIGINAL.astype(np.float64)
    assert_matches_reference(np.asfortranarray(wide), wide * (1 + 1e-12))


def test_any_strides():
    assert_matches_reference(np.asfortranarray(ORIGINAL), OTHER)
    assert_matches_reference(ORIGINAL[::-1, ::3], np.asfortranarray(OTHER)[::-1, ::3])


def test_sums_combine():
    parts = sum(bw.compare(ORIGINAL[rows], OTHER[rows]) for rows in np.s_[:7, 7:])
    assert parts.to_dict() == pytest.approx(bw.compare(ORIGINAL, OTHER).to_dict())


def test_more_than_two_billion_values():
    shape = (2**15 + 1, 2**16)
    original, other = (np.broadcast_to(np.full(shape[1], v, np.float32), shape) for v in (1, 0.7))
    error = bw.compare(original, other)
    assert error.num_samples == error.outliers == math.prod(shape)
    assert error.mse == pytest.approx(0.09, rel=1e-5)


def test_sqnr_is_infinite_only_without_error():
    same = bw.compare(ORIGINAL, ORIGINAL)
    assert same.sqnr_db == math.inf
    json.dumps(same.to_dict(), allow_nan=False)
    assert bw.compare([1e-6], [2e-6]).sqnr_db == pytest.approx(0)
    assert bw.compare([0.0], [1.0]).sqnr_db == -math.inf
    assert set(bw.compare([], []).to_dict().values()) == {0}


def test_bad_input():
    with pytest.raises(bw.TensorError, match=r"shape \(2,\) with shape \(3,\)"):
        bw.compare([1, 2], [1, 2, 3])
    with pytest.raises(bw.TensorError, match="other tensor has NaN at position 1"):
        bw.compare([1, 2], [1, np.nan])
