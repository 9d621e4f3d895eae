import numpy as np
import pytest
from ml_dtypes import bfloat16

from bitwright.kernels.filters import count_zeros, differing, outside

SIZES = [1, 15, 16, 17, 513, 600_011]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("limits", [(-1, 0.5), (0, 0), (1, 2), (np.inf, -np.inf)])
def test_outside_keeps_the_order(size, dtype, limits):
    values = np.random.default_rng(size).standard_normal((1, size)).round(1).astype(dtype)
    single = values.astype(np.float32)
    expected = single[(single < limits[0]) | (single > limits[1])]
    np.testing.assert_array_equal(np.concatenate(outside(values, *limits)), expected)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
@pytest.mark.parametrize("has_usual", [False, True])
def test_differing_elements_and_their_mask(size, dtype, has_usual):
    choices = np.array([0, 1, np.iinfo(dtype).max], dtype)
    elements, usual = np.random.default_rng(size).choice(choices, (2, size))
    mask, pieces = differing(elements, usual if has_usual else None)
    expected = elements != (usual if has_usual else 0)
    np.testing.assert_array_equal(mask, np.packbits(expected, bitorder="little"))
    np.testing.assert_array_equal(np.concatenate(pieces), elements[expected])


@pytest.mark.parametrize("size", [0, *SIZES])
@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_zeros_of_both_signs_are_counted(size, dtype):
    values = np.random.default_rng(size).choice([0.0, -0.0, 2.0, -1e-4], (size, 3)).astype(dtype)
    for view in values, values.T, values[:, ::2]:
        assert count_zeros(view) == np.count_nonzero(view == 0)
