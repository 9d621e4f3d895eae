import ml_dtypes
import numpy as np
import pytest

import bitwright as bw
from bitwright.kernels.copies import transposer
from bitwright.kernels.floats import raw
from tests.arrays import stored_bytes, student_t


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("shape", [(1, 40), (15, 33), (16, 16), (17, 47), (70, 3)])
@pytest.mark.parametrize("step", [1, 2, -1])
def test_the_transposer_fills_the_top_left_alone(dtype, shape, step):
    source = student_t((shape[0], shape[1] * abs(step))).astype(dtype)[::step, ::step]
    target = np.full((source.shape[1] + 2, len(source) + 19), 7, np.float32)
    expected = target.copy()
    expected[: source.shape[1], : len(source)] = source.T
    transposer()(*raw(source), target)
    assert np.array_equal(target, expected)


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "int8-ch", "int4-g32-asym"])
@pytest.mark.parametrize(
    "shape", [(333, 2304), (35, 9472), (3001, 256), (19, 150_016), (2, 300_032)]
)
def test_bands_of_a_column_major_matrix_give_the_same_bytes_and_error(name, shape):
    weights = student_t(shape).astype(np.float32)
    importance = np.arange(1.0, shape[1] + 1) if name == "q4_k" else None
    expected, actual = (
        bw.quantize(each, name, importance=importance)
        for each in (weights, np.asfortranarray(weights))
    )
    assert stored_bytes(actual) == stored_bytes(expected)
    error = bw.compare(np.asfortranarray(weights), expected).mse
    assert error == pytest.approx(bw.compare(weights, expected).mse, rel=1e-5)
