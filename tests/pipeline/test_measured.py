import numpy as np
import pytest
from ml_dtypes import bfloat16

from bitwright.pipeline.measured import output_error


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize("shape", [(1, 1), (7, 33), (5000, 24)])
def test_output_error_is_that_of_the_outputs(shape, dtype):
    random = np.random.default_rng(0)
    weights = random.standard_normal(shape).astype(dtype)
    rounded = (weights + 0.1 * random.standard_normal(shape)).astype(np.float32)
    inputs = random.standard_normal((shape[1], 50)) + 3
    exact = weights.astype(np.float64)
    expected = np.linalg.norm((exact - rounded) @ inputs) / np.linalg.norm(exact @ inputs)
    gram = (inputs @ inputs.T).astype(np.float32)
    assert output_error(weights, rounded, gram) == pytest.approx(expected, rel=1e-4)
