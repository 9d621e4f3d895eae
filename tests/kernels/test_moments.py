import numpy as np
import pytest

from bitwright.kernels.moments import fourth_power_sums
from tests.arrays import student_t


@pytest.mark.parametrize("order", ["C", "F"])
def test_fourth_power_sums(order):
    matrix = np.asarray(student_t((700, 531)), order=order)
    for axis, sums in zip((1, 0), fourth_power_sums(matrix), strict=True):
        np.testing.assert_allclose(sums, np.sum(matrix.astype(np.float64) ** 4, axis=axis))
