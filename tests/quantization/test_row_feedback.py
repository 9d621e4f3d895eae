import numpy as np
import pytest
from scipy.linalg import block_diag

from bitwright.formats import as_format
from bitwright.quantization.error_feedback import Curvature
from bitwright.quantization.row_feedback import sweep_rows


def gram_of(size, seed):
    random = np.random.default_rng(seed)
    vectors = random.standard_normal((size, size)) / np.arange(1, size + 1) ** 0.7
    return (vectors @ vectors.T).astype(np.float32)


@pytest.mark.parametrize(("name", "ratio"), [("q4_0", 0.6), ("int4-g32-asym", 0.6), ("int4", 1)])
def test_rows_cancel_what_the_outputs_fisher_matrix_sees(name, ratio):
    weights = np.random.default_rng(0).standard_normal((199, 64)).astype(np.float32)
    inputs, bands = gram_of(64, 1), [gram_of(100, 2), gram_of(99, 3)]

    def cost(factored):
        quantized = sweep_rows(weights, as_format(name), Curvature(inputs, 0), factored)
        error = weights - quantized.dequantize()
        return np.trace(block_diag(*bands) @ error @ inputs @ error.T)

    assert cost([Curvature(band, 0) for band in bands]) <= ratio * cost([])
